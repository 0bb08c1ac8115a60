"""How often max poolings along the way find a larger output than one pooling at the top."""

import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from keras import ops

from keras_ordinal import _arguments, plots
from keras_ordinal._types import Tensor
from keras_ordinal.experiments.data import Data, preprocessing
from keras_ordinal.experiments.papers import tables
from keras_ordinal.experiments.results.statistics import half_width
from keras_ordinal.experiments.results.store import write_json

_CONVOLUTIONS = 10
_VGG8_FILTERS = (64, 128, 256, 512, 512)
_BATCH_SIZE = 32
_TRIALS, _VGG8_TRIALS, _VGG8_IMAGES = 200, 5, 256


def local_wins_on_noise(
    size: int = 1024, most_poolings: int = 6, trials: int = 200, seed: int = 0
) -> dict[int, np.ndarray]:
    """Return, for each number n of poolings, each trial's share of outputs where local ones win.

    A trial sends Gaussian noise through ten Gaussian 3x3 convolutions of one channel, with ReLU.
    One network has a 2x2 max pooling after each of the first n, and the other a single max
    pooling of 2^n after the last. Equal outputs, such as two zeros, are no win.

    Args:
        size: The side of the noise, a multiple of 2^most_poolings.
        most_poolings: The largest n, up to 10.
        trials: How many times the noise and the filters are drawn.
        seed: Draws them.

    Example:
        >>> shares = ko.experiments.local_wins_on_noise(64, most_poolings=2, trials=3)
        >>> {n: values.shape for n, values in shares.items()}
        {1: (3,), 2: (3,)}
    """
    counts = range(1, _arguments.one_of("most_poolings", most_poolings, range(1, 11)) + 1)
    if _arguments.positive_int("size", size) % 2**most_poolings:
        raise ValueError(f"`size` must be a multiple of {2**most_poolings}. Received: size={size}")
    rng, shares = np.random.default_rng(seed), []
    for _ in range(_arguments.positive_int("trials", trials)):
        noise = rng.standard_normal((1, size, size, 1), "float32")
        shares.append(share_of_local_wins(noise, _filters(rng, [1] * (_CONVOLUTIONS + 1)), counts))
    return dict(zip(counts, np.transpose(shares), strict=True))


def local_wins_in_vgg8(
    images: np.ndarray, trials: int = 5, seed: int = 0, batch_norm: bool = True
) -> np.ndarray:
    """Return each trial's share of VGG8's 512 outputs where five 2x2 poolings beat one of 32x32.

    Args:
        images: (samples, 32, 32, channels), scaled as the network should see them.
        trials: How many times the five Gaussian convolutions are drawn.
        seed: Draws them.
        batch_norm: Whether each convolution's outputs are standardized over 32 images, as in a
            VGG8 at the start of training. Without it, each early pooling raises all later values.
    """
    if np.ndim(images) != 4 or np.shape(images)[1:3] != (32, 32) or not len(images):
        raise ValueError(f"`images` must be (samples, 32, 32, channels). Received: {images.shape}")
    rng, shares = np.random.default_rng(seed), []
    batches = np.split(images, range(_BATCH_SIZE, len(images), _BATCH_SIZE))
    for _ in range(_arguments.positive_int("trials", trials)):
        filters = _filters(rng, [images.shape[-1], *_VGG8_FILTERS])
        found = [
            share_of_local_wins(x.astype("float32"), filters, [5], batch_norm)[0] for x in batches
        ]
        shares.append(np.average(found, weights=list(map(len, batches))))
    return np.array(shares)


def share_of_local_wins(
    x: Tensor, filters: Sequence[Tensor], counts: Sequence[int], batch_norm: bool = False
) -> list[float]:
    """Return the share of outputs that are larger with n local poolings, for n in `counts`."""

    def pool(x: Tensor, side: int) -> Tensor:
        return ops.max_pool(x, side, side, "valid", "channels_last")

    def run(x: Tensor, poolings: int) -> Tensor:
        for i, kernel in enumerate(filters):
            x = ops.conv(x, kernel, 1, "same", "channels_last")
            if batch_norm:
                x = ops.batch_normalization(x, *ops.moments(x, [0, 1, 2]), axis=-1, epsilon=1e-5)
            x = ops.relu(x)
            x = pool(x, 2) if i < poolings else x
        return x

    top = run(x, 0)
    return [float(ops.convert_to_numpy(run(x, n) > pool(top, 2**n)).mean()) for n in counts]


def _filters(rng: np.random.Generator, channels: Sequence[int]) -> list[Tensor]:
    # With no biases, a filter's scale multiplies both outputs alike and changes no comparison.
    shapes = [(3, 3, a, b) for a, b in itertools.pairwise(channels)]
    return [ops.convert_to_tensor(rng.standard_normal(shape, "float32")) for shape in shapes]


def reproduce(
    out: Path, cifar10: Data, trials: int | None, announce: Callable[[float], None]
) -> str:
    trials = trials or _TRIALS
    vgg8_trials, name = min(trials, _VGG8_TRIALS), f"pooling-order-{trials}trials"
    x, _ = cifar10.train.first(_VGG8_IMAGES)
    images = preprocessing.scale(x, "signed")
    noise_seconds = _seconds(lambda: local_wins_on_noise(trials=1))
    image_seconds = _seconds(lambda: local_wins_in_vgg8(images[:8], trials=1)) / 8
    announce(trials * noise_seconds + 2 * vgg8_trials * len(images) * image_seconds)
    noise = local_wins_on_noise(trials=trials)
    shares = {f"1024x1024 noise, n = {n}": values for n, values in noise.items()}
    for words, batch_norm in [("with", True), ("without", False)]:
        case = f"VGG8 {words} batch norm, {len(images)} CIFAR-10 images"
        shares[case] = local_wins_in_vgg8(images, vgg8_trials, batch_norm=batch_norm)
    write_json(out / f"{name}.json", {case: v.round(7).tolist() for case, v in shares.items()})
    plots.local_wins(noise).savefig(out / f"{name}.png", dpi=110)
    return table(shares)


def table(shares: dict[str, np.ndarray]) -> str:
    papers = ["", "below 0.1", *["falls fast"] * (len(shares) - 4), *["of the order of 0.001"] * 2]
    rows = []
    for (case, values), paper in zip(shares.items(), papers, strict=True):
        spread = f" ± {half_width(values):.2g}" if len(values) > 1 else ""
        rows.append([case, len(values), f"{np.mean(values):.2g}{spread}", paper])
    return tables.markdown(["input", "trials", "P(local > top)", "**the paper's**"], rows)


def _seconds(work: Callable[[], object]) -> float:
    work()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
