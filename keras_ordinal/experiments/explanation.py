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
_PAPER_ROUTES = ("9", "4, scattered", "4, adjacent", "")


def routes(out: Path, trials: int | None, announce: Callable[[float], None]) -> str:
    """Pooling near the output, Figure 3C: the routes of the gradient"""
    announce(2)
    chains: dict[str, list] = {
        "average 3, max 2": [("average", 3), ("max", 2)],
        "max 3, average 2": [("max", 3), ("average", 2)],
        "average 2, max 3": [("average", 2), ("max", 3)],
        "ordinal 3 (w12), average 2": [
            OrdinalPooling2D(3, kernel_initializer=initializers.TopK(2)),
            ("average", 2),
        ],
    }
    gradients = {name: gradient_routes(chain) for name, chain in chains.items()}
    write_json(out / "routes.json", {name: g.tolist() for name, g in gradients.items()})
    plots.gradient_routes(gradients).savefig(out / "routes.png", dpi=70)
    return routes_table(gradients)


def routes_table(gradients: dict[str, np.ndarray]) -> str:
    rows = []
    for (name, gradient), paper in zip(gradients.items(), _PAPER_ROUTES, strict=True):
        cells = np.argwhere(gradient)
        is_block = np.prod(np.ptp(cells, axis=0) + 1) == len(cells)
        rows.append([name, f"{len(cells)}, {'adjacent' if is_block else 'scattered'}", paper])
    return tables.markdown(["chain", "routes in a 6x6 window", "**the paper's**"], rows)


def pooling_order(out: Path, trials: int | None, announce: Callable[[float], None]) -> str:
    """Pooling near the output, Figure 2C: poolings along the way against one at the top"""
    trials = trials or _TRIALS
    vgg8_trials, name = min(trials, _VGG8_TRIALS), f"pooling-order-{trials}trials"
    x, _ = next(iter(data.load("cifar10").train.batches(_VGG8_IMAGES, (0, 0))))
    images = preprocessing.scale(x, "signed").numpy()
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
    return pooling_order_table(shares)


def pooling_order_table(shares: dict[str, np.ndarray]) -> str:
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


ANALYSES = {"routes": routes, "pooling-order": pooling_order}
