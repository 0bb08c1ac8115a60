"""Layers whose weights or outputs take only a few values."""

from typing import Any

import keras
from keras import ops

from keras_ordinal import _arguments
from keras_ordinal._types import Tensor

# A number of bits, or "ternary".
Precision = int | str
PRECISIONS = ("ternary", *range(1, 17))

_serializable = keras.saving.register_keras_serializable("keras_ordinal")


def quantize(x: Tensor, precision: Precision) -> Tensor:
    """Round `x` to the allowed values. The gradient passes straight through where |x| <= 1."""
    if precision == 1:
        rounded = 2 * ops.cast(x >= 0, x.dtype) - 1
    elif precision == "ternary":
        rounded = ops.round(ops.clip(x, -1, 1))
    else:
        half = 2 ** (int(precision) - 1)
        rounded = ops.clip(ops.round(x * half), -half, half - 1) / half
    through = ops.where(ops.abs(x) <= 1, x, ops.zeros_like(x))
    # The difference is exactly 0, so no rounding error reaches the allowed values.
    return ops.stop_gradient(rounded) + (through - ops.stop_gradient(through))


@_serializable
class WithinOne(keras.constraints.Constraint):
    """Keeps latent weights where they have a gradient."""

    def __call__(self, w: Tensor) -> Tensor:
        return ops.clip(w, -1, 1)


class _HasPrecision(keras.layers.Layer):
    def __init__(self, *args: Any, precision: Precision, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.precision = _arguments.one_of("precision", precision, PRECISIONS)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"precision": self.precision}


@_serializable
class QuantizedActivation(_HasPrecision):
    def call(self, inputs: Tensor) -> Tensor:
        return quantize(inputs, self.precision)


@_serializable
class QuantizedConv2D(_HasPrecision, keras.layers.Conv2D):
    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return super().convolution_op(
            inputs, quantize(ops.convert_to_tensor(kernel), self.precision)
        )


@_serializable
class QuantizedDense(_HasPrecision, keras.layers.Dense):
    def call(self, inputs: Tensor) -> Tensor:
        y = ops.matmul(inputs, quantize(ops.convert_to_tensor(self.kernel), self.precision))
        return self.activation(y + self.bias if self.use_bias else y)
