"""The routes that a gradient takes back through a chain of poolings."""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from keras_ordinal.models import _parts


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
    x = tf.constant(np.random.default_rng(seed).standard_normal(shape, "float32"))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = _parts.apply(layers, x)
    return tape.gradient(y, x).numpy().take(0, axis)[0]
