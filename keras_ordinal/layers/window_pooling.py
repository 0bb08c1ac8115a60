"""Ordinal pooling over windows."""

import math
from collections.abc import Sequence
from typing import Any

import keras

from keras_ordinal._types import Shape, Tensor
from keras_ordinal.layers.base import OrdinalLayer
from keras_ordinal.ops.pooling import check_implementation, make_window, ordinal_pool, require_fit
from keras_ordinal.ops.regions import count_windows


class WindowPooling(OrdinalLayer):
    """The shell that the 1D, 2D and 3D layers share."""

    def __init__(
        self,
        pool_size: int | Sequence[int] = 2,
        strides: int | Sequence[int] | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        *,
        form: str = "full",
        kernel_initializer: Any = "average",
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, form, kernel_initializer, kernel_regularizer, **kwargs)
        self._window = make_window(self.spatial_axes, pool_size, strides, padding)
        self.pool_size = self._window.size
        self.strides = self._window.strides
        self.padding = self._window.padding

    def count_ranks(self, sizes: Shape) -> int:
        require_fit(None, self._window, sizes)
        return math.prod(self.pool_size)

    def call(self, inputs: Tensor) -> Tensor:
        return ordinal_pool(
            inputs,
            self.normalized_kernel(),
            self.pool_size,
            self.strides,
            self.padding,
            self.data_format,
            form=self.form,
            implementation=self.implementation,
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sizes, _ = self._split(input_shape)
        require_fit(None, self._window, sizes)
        axes = zip(sizes, self.pool_size, self.strides, strict=True)
        outputs = (
            size and count_windows(size, pool, step, self.padding) for size, pool, step in axes
        )
        return self._with_sizes(input_shape, tuple(outputs))

    def get_config(self) -> dict[str, Any]:
        window = {"pool_size": self.pool_size, "strides": self.strides, "padding": self.padding}
        return super().get_config() | window


@keras.saving.register_keras_serializable("keras_ordinal")
class OrdinalPooling1D(WindowPooling):
    """Learned pooling over sequences: a drop-in for `MaxPooling1D` and `AveragePooling1D`.

    Sorts each window from largest to smallest and takes the weighted sum. Each channel learns
    its own weights, which are non-negative and sum to 1.

    Takes the arguments of `OrdinalPooling2D`, except `implementation`.

    Input shape:
        `(batch, steps, channels)`, or `(batch, channels, steps)`.

    Output shape:
        That of `MaxPooling1D` with the same arguments.

    Example:
        >>> x = np.arange(6.0).reshape(1, 6, 1)
        >>> y = ko.OrdinalPooling1D(3, kernel_initializer="median")(x)
        >>> keras.ops.convert_to_numpy(y).ravel().tolist()
        [1.0, 4.0]
    """

    spatial_axes = 1


@keras.saving.register_keras_serializable("keras_ordinal")
class OrdinalPooling2D(WindowPooling):
    """Learned pooling over images: a drop-in for `MaxPooling2D` and `AveragePooling2D`.

    Sorts each window from largest to smallest and takes the weighted sum. Each channel learns
    its own weights, which are non-negative and sum to 1.

    Args:
        pool_size: The window, as an integer or one integer a spatial axis.
        strides: The step between windows. Defaults to `pool_size`.
        padding: `"valid"` or `"same"`. Padding never counts as a cell.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to Keras's setting.
        form: `"full"` learns a weight for each rank. `"mixed"` learns three a channel, the shares
            of the max, the mean and the min. It sorts nothing and takes any size.
        kernel_initializer: `"average"`, `"max"`, `"min"`, `"median"`, `"mixed"` (half max and half
            average), `"uniform"`, or an initializer such as `ko.initializers.TopK(2)`.
        kernel_regularizer: A Keras regularizer for the rank weights.
        implementation: `"auto"`, or `"patches"` for the slow reference.

    Input shape:
        `(batch, height, width, channels)`, or `(batch, channels, height, width)`.

    Output shape:
        That of `MaxPooling2D` with the same arguments.

    Example:
        >>> x = np.arange(8.0).reshape(1, 2, 4, 1)
        >>> y = ko.OrdinalPooling2D(2, kernel_initializer="max")(x)
        >>> keras.ops.convert_to_numpy(y).ravel().tolist()
        [5.0, 7.0]
    """

    spatial_axes = 2

    def __init__(self, *args: Any, implementation: str = "auto", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.implementation = check_implementation(implementation, self.spatial_axes, self.form)


@keras.saving.register_keras_serializable("keras_ordinal")
class OrdinalPooling3D(WindowPooling):
    """Learned pooling over volumes: a drop-in for `MaxPooling3D` and `AveragePooling3D`.

    Sorts each window from largest to smallest and takes the weighted sum. Each channel learns
    its own weights, which are non-negative and sum to 1.

    Takes the arguments of `OrdinalPooling2D`, except `implementation`.

    Input shape:
        `(batch, depth, height, width, channels)`, or `(batch, channels, depth, height, width)`.

    Output shape:
        That of `MaxPooling3D` with the same arguments.

    Example:
        >>> x = np.arange(8.0).reshape(1, 2, 2, 2, 1)
        >>> y = ko.OrdinalPooling3D(2)(x)
        >>> keras.ops.convert_to_numpy(y).ravel().tolist()
        [3.5]
    """

    spatial_axes = 3
