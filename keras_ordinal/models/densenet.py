"""DenseNet-BC-100-12."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_ordinal.models import _parts

_GROWTH = 12
_BLOCKS = 3
_UNITS_PER_BLOCK = 16


def densenet_bc(
    ordinal: bool = False,
    input_shape: Sequence[int] = (32, 32, 3),
    classes: int = 10,
    pooling: str = "average",
    activation: Any = "relu",
) -> keras.Model:
    """DenseNet-BC-100-12, with a 2x2 pooling in both transitions and a global one.

    The paper's activations are `"relu"`, `"tanh"` and None. See `baseline` for the arguments.
    """

    def activate(name: str) -> list[keras.Layer]:
        function = keras.layers.Activation(activation or "linear", name=f"{name}_activation")
        return [_parts.batch_norm(f"{name}_norm"), function]

    def convolve(filters: int, size: int, name: str) -> list[keras.Layer]:
        return [*activate(name), _convolution(filters, size, name)]

    image = _parts.image_input(input_shape)
    x, channels = _convolution(2 * _GROWTH, 3, "stem")(image), 2 * _GROWTH
    axis = _parts.channel_axis()
    for block in range(1, _BLOCKS + 1):
        for unit in range(1, _UNITS_PER_BLOCK + 1):
            name = f"block_{block}_unit_{unit}"
            layers = convolve(4 * _GROWTH, 1, f"{name}_bottleneck") + convolve(_GROWTH, 3, name)
            x = keras.layers.Concatenate(axis, name=f"{name}_join")([x, _parts.apply(layers, x)])
            channels += _GROWTH
        if block < _BLOCKS:
            channels //= 2
            pool = _parts.pooling_layer((pooling, 2), ordinal, f"pooling_{block}")
            x = _parts.apply([*convolve(channels, 1, f"transition_{block}"), pool], x)
    head = [*activate("head"), _parts.global_average_layer(ordinal), _parts.classifier(classes)]
    return keras.Model(image, _parts.apply(head, x), name="densenet_bc")


def _convolution(filters: int, size: int, name: str) -> keras.Layer:
    start = keras.initializers.VarianceScaling(2, "fan_out", "untruncated_normal")
    return keras.layers.Conv2D(
        filters, size, padding="same", use_bias=False, kernel_initializer=start, name=f"{name}_conv"
    )
