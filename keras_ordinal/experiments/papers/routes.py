"""The routes that a gradient takes back through a chain of poolings."""

import math
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from keras_ordinal import initializers, plots
from keras_ordinal._types import Tensor
from keras_ordinal.experiments.papers import tables
from keras_ordinal.experiments.results.store import write_json
from keras_ordinal.layers import OrdinalPooling2D
from keras_ordinal.models import _parts

_PAPER_ROUTES = ("9", "4, scattered", "4, adjacent", "")


def gradient_routes(chain: Sequence[_parts.Pooling | keras.Layer], seed: int = 0) -> np.ndarray:
    """Return the gradient of one output with respect to the random window that it pools.

    The cells that aren't 0 are the routes. For a layer with several channels, this is the first's.

    Args:
        chain: 2D poolings that don't overlap, in order of application: layers, or pairs like
            `("max", 2)`.
        seed: Draws the window.

    Example:
        >>> int(np.count_nonzero(ko.experiments.gradient_routes([("average", 3), ("max", 2)])))
        9
    """
    layers = [
        step if isinstance(step, keras.Layer) else _parts.pooling_layer(step, False, f"pooling_{i}")
        for i, step in enumerate(chain)
    ]
    windows = [getattr(layer, "pool_size", ()) for layer in layers]
    tiles = (len(w) == 2 and w == layer.strides for w, layer in zip(windows, layers, strict=True))
    if not layers or not all(tiles):
        raise ValueError(
            f"`chain` must hold 2D poolings whose strides equal their windows. Received: {chain}"
        )
    shape = [1, *map(math.prod, zip(*windows, strict=True))]
    channels = max(weight.shape[-1] for weight in [np.zeros(1), *keras.Sequential(layers).weights])
    axis = 1 if layers[0].data_format == "channels_first" else 3
    shape.insert(axis, channels)
    x = np.random.default_rng(seed).standard_normal(shape, "float32")
    return _gradient(layers, x).take(0, axis)[0]


def _gradient(layers: Sequence[keras.Layer], x: np.ndarray) -> np.ndarray:
    def total(cells: Tensor) -> Tensor:
        return keras.ops.sum(_parts.apply(layers, cells))

    cells = keras.ops.convert_to_tensor(x)
    total(cells)  # Builds the layers, which JAX can't do while it traces.
    if keras.backend.backend() == "jax":
        import jax

        return np.asarray(jax.grad(total)(cells))
    if keras.backend.backend() == "torch":
        import torch

        (gradient,) = torch.autograd.grad(total(cells.requires_grad_()), cells)
        return keras.ops.convert_to_numpy(gradient)
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(cells)
        y = total(cells)
    return tape.gradient(y, cells).numpy()


def reproduce(out: Path) -> str:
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
    return table(gradients)


def table(gradients: dict[str, np.ndarray]) -> str:
    rows = []
    for (name, gradient), paper in zip(gradients.items(), _PAPER_ROUTES, strict=True):
        cells = np.argwhere(gradient)
        is_block = np.prod(np.ptp(cells, axis=0) + 1) == len(cells)
        rows.append([name, f"{len(cells)}, {'adjacent' if is_block else 'scattered'}", paper])
    return tables.markdown(["chain", "routes in a 6x6 window", "**the paper's**"], rows)
