"""The constraint on ordinal kernels."""

from typing import Any

import keras

from keras_ordinal._types import Tensor
from keras_ordinal.ops.definition import normalize


@keras.saving.register_keras_serializable("keras_ordinal")
class NonNegUnitSum(keras.constraints.Constraint):
    """Clips weights at 0 and divides each column by its sum.

    A column with nothing positive becomes the average.

    Args:
        scale: What each column sums to afterwards. Layers store large kernels scaled up.

    Example:
        >>> kernel = ko.constraints.NonNegUnitSum()(np.array([[3.0], [1.0], [-2.0]], "float32"))
        >>> keras.ops.convert_to_numpy(kernel).ravel().tolist()
        [0.75, 0.25, 0.0]
    """

    def __init__(self, scale: float = 1.0) -> None:
        if not scale > 0:
            raise ValueError(f"`scale` must be positive. Received: scale={scale!r}")
        self.scale = scale

    def __call__(self, w: Tensor) -> Tensor:
        return normalize(keras.ops.convert_to_tensor(w)) * self.scale

    def get_config(self) -> dict[str, Any]:
        return {"scale": self.scale}
