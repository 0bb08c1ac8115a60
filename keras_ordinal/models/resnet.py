"""Quantized ResNet-14 and -20, which pool where a ResNet would stride."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_ordinal import _arguments
from keras_ordinal.models import _parts, quantizers
from keras_ordinal.models.quantizers import PRECISIONS, Precision

_WIDTHS = (16, 32, 64)
_UNITS_PER_STAGE = {14: 2, 20: 3}


def quantized_resnet(
    depth: int = 14,
    ordinal: bool = False,
    input_shape: Sequence[int] = (32, 32, 3),
    classes: int = 10,
    pooling: str = "max",
    activation: Any = 1,
    precision: Precision = 1,
    requantize: bool = False,
) -> keras.Model:
    """A ResNet whose weights and activations take only a few values. By default both are binary.

    Args:
        depth: 14 or 20.
        ordinal: Whether the four 2x2 poolings learn. The head's global average never does.
        input_shape: The shape of one image.
        classes: The number of softmax outputs.
        pooling: `"max"`, `"average"` or `"min"`.
        activation: The activations' precision: 1 to 16 bits, or `"ternary"`. A Keras activation
            or None leaves them unquantized.
        precision: The weights' precision: 1 to 16 bits, or `"ternary"`.
        requantize: Whether pooled activations are quantized again. Without it, as in the
            paper, an ordinal pooling passes on more levels than max pooling can.

    Example:
        >>> model = ko.models.quantized_resnet(20, True, precision="ternary", activation=4)
        >>> len(ko.ordinal_layers(model))
        4
    """
    units = _UNITS_PER_STAGE[_arguments.one_of("depth", depth, _UNITS_PER_STAGE)]
    is_quantized = isinstance(activation, int) or activation == "ternary"
    if is_quantized:
        _arguments.one_of("activation", activation, PRECISIONS)
    elif requantize:
        raise ValueError(f"`requantize` needs a precision. Received: activation={activation!r}")

    def activate(name: str) -> keras.Layer:
        if is_quantized:
            return quantizers.QuantizedActivation(precision=activation, name=f"{name}_activation")
        return keras.layers.Activation(activation or "linear", name=f"{name}_activation")

    def convolve(filters: int, size: int, name: str) -> keras.Layer:
        options = _latent_weights(precision) | {"padding": "same", "name": f"{name}_conv"}
        return quantizers.QuantizedConv2D(filters, size, **options)

    def convolve_and_norm(filters: int, name: str) -> list[keras.Layer]:
        return [convolve(filters, 3, name), _parts.batch_norm(f"{name}_norm")]

    def pool(name: str) -> keras.Layer:
        return _parts.pooling_layer((pooling, 2), ordinal, f"{name}_pooling")

    image = _parts.image_input(input_shape)
    x = _parts.apply([*convolve_and_norm(_WIDTHS[0], "stem"), activate("stem")], image)
    for stage, width in enumerate(_WIDTHS, 1):
        for unit in range(1, units + 1):
            name = f"stage_{stage}_unit_{unit}"
            main, shortcut = [*convolve_and_norm(width, f"{name}_a"), activate(f"{name}_a")], []
            if stage > 1 and unit == 1:
                main += [pool(name), activate(f"{name}_pooled")] if requantize else [pool(name)]
                shortcut = [convolve(width, 1, f"{name}_shortcut"), pool(f"{name}_shortcut")]
            main += convolve_and_norm(width, f"{name}_b")
            paths = [_parts.apply(layers, x) for layers in (main, shortcut)]
            x = activate(name)(keras.layers.Average(name=f"{name}_half_sum")(paths))
    head = _parts.classifier(classes, quantizers.QuantizedDense, **_latent_weights(precision))
    output = head(_parts.global_average_layer(ordinal=False)(x))
    return keras.Model(image, output, name=f"quantized_resnet{depth}")


def _latent_weights(precision: Precision) -> dict[str, Any]:
    return {
        "precision": precision,
        "use_bias": False,
        # Keras's usual start is so small that ternary weights would all round to 0.
        "kernel_initializer": keras.initializers.RandomUniform(-1, 1),
        "kernel_constraint": quantizers.WithinOne(),
    }
