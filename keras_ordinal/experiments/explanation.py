"""The second paper's two analyses, run and set beside its figures."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from keras_ordinal import initializers, plots
from keras_ordinal.experiments import data, preprocessing, tables
from keras_ordinal.experiments.pooling_order import local_wins_in_vgg8, local_wins_on_noise
from keras_ordinal.experiments.routes import gradient_routes
from keras_ordinal.experiments.store import write_json
from keras_ordinal.experiments.verdict import half_width
from keras_ordinal.layers import OrdinalPooling2D

_TRIALS = 200
_VGG8_TRIALS = 5
_VGG8_IMAGES = 256


def routes(out: Path, trials: int | None, announce: Callable[[float], None]) -> str:
    """Pooling near the output, Figure 3C: the routes of the gradient"""
    announce(1)
    learned = OrdinalPooling2D(3, kernel_initializer=initializers.TopK(2))
    chains: dict[str, tuple[list, str]] = {
        "average 3, max 2": ([("average", 3), ("max", 2)], "9"),
        "max 3, average 2": ([("max", 3), ("average", 2)], "4, scattered"),
        "average 2, max 3": ([("average", 2), ("max", 3)], "4, adjacent"),
        "ordinal 3 (w12), average 2": ([learned, ("average", 2)], ""),
    }
    gradients = {name: gradient_routes(chain) for name, (chain, _) in chains.items()}
    rows = []
    for name, gradient in gradients.items():
        cells = np.argwhere(gradient)
        is_block = np.prod(np.ptp(cells, axis=0) + 1) == len(cells)
        rows.append(
            [name, f"{len(cells)}, {'adjacent' if is_block else 'scattered'}", chains[name][1]]
        )
    table = tables.markdown(["chain", "routes in a 6x6 window", "**the paper's**"], rows)
    write_json(out / "routes.json", {name: g.tolist() for name, g in gradients.items()})
    plots.gradient_routes(gradients).savefig(out / "routes.png", dpi=70)
    return table


def pooling_order(out: Path, trials: int | None, announce: Callable[[float], None]) -> str:
    """Pooling near the output, Figure 2C: poolings along the way against one at the top"""
    trials = trials or _TRIALS
    vgg8_trials, name = min(trials, _VGG8_TRIALS), f"pooling-order-{trials}trials"
    x, _ = next(iter(data.load("cifar10").train.batches(_VGG8_IMAGES, (0, 0))))
    images = preprocessing.scale(x, "signed").numpy()
    noise_seconds = _seconds(lambda: local_wins_on_noise(trials=1))
    image_seconds = _seconds(lambda: local_wins_in_vgg8(images[:8], trials=1)) / 8
    announce(trials * noise_seconds + vgg8_trials * len(images) * image_seconds)
    noise, vgg8 = local_wins_on_noise(trials=trials), local_wins_in_vgg8(images, vgg8_trials)
    shares = {f"1024x1024 noise, n = {n}": values for n, values in noise.items()}
    shares[f"VGG8, {len(images)} CIFAR-10 images"] = vgg8
    papers = ["", "below 0.1", *["falls fast"] * (len(noise) - 2), "of the order of 0.001"]
    rows = [
        [case, len(v), f"{v.mean():.2g}" + (f" ± {half_width(v):.2g}" if len(v) > 1 else ""), paper]
        for (case, v), paper in zip(shares.items(), papers, strict=True)
    ]
    write_json(out / f"{name}.json", {case: v.round(7).tolist() for case, v in shares.items()})
    plots.local_wins(noise).savefig(out / f"{name}.png", dpi=110)
    return tables.markdown(["input", "trials", "P(local > top)", "**the paper's**"], rows)


def _seconds(work: Callable[[], object]) -> float:
    work()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


ANALYSES = {"routes": routes, "pooling-order": pooling_order}
