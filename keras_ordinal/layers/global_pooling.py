"""Ordinal pooling over whole feature maps."""

import math
from typing import Any

import keras

from keras_ordinal import _arguments
from keras_ordinal._types import Shape, Tensor
from keras_ordinal.layers.base import DEFAULT_NUM_RANKS, OrdinalLayer
from keras_ordinal.ops.pooling import check_implementation, global_ordinal_pool, require


class GlobalPooling(OrdinalLayer):
    """The shell that the 1D, 2D and 3D layers share."""

    def __init__(
        self,
        data_format: str | None = None,
        keepdims: bool = False,
        *,
        num_ranks: int | None = None,
        form: str = "full",
        kernel_initializer: Any = "average",
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, form, kernel_initializer, kernel_regularizer, **kwargs)
        self.keepdims = _arguments.one_of("keepdims", keepdims, (False, True))
        self.num_ranks = (
            None if num_ranks is None else _arguments.positive_int("num_ranks", num_ranks)
        )
        if form == "mixed" and num_ranks is not None:
            raise ValueError(
                'With form="mixed" a layer takes any size, so leave `num_ranks` out. '
                f"Received: num_ranks={num_ranks}"
            )

    def count_ranks(self, sizes: Shape) -> int:
        if self.num_ranks is not None:
            return self.num_ranks
        known = [size for size in sizes if size is not None]
        if len(known) < len(sizes):
            if self.form == "mixed":
                return DEFAULT_NUM_RANKS
            raise ValueError(
                f"Layer '{self.name}' has one rank a cell, so the input's size must be known. "
                f'Pass `num_ranks`, such as 64, or form="mixed" to pool any size. '
                f"Received: size {sizes}"
            )
        return math.prod(known)

    def call(self, inputs: Tensor) -> Tensor:
        return self._pool(inputs, None)

    def _pool(self, inputs: Tensor, mask: Tensor) -> Tensor:
        if self.form == "full" and self.num_ranks is None:
            inputs = self._with_at_most_one_cell_a_rank(inputs)
        return global_ordinal_pool(
            inputs,
            self.normalized_kernel(),
            self.data_format,
            self.keepdims,
            mask=mask,
            form=self.form,
            implementation=self.implementation,
        )

    def _with_at_most_one_cell_a_rank(self, inputs: Tensor) -> Tensor:
        """Refuse more cells than ranks, on which max would silently stop being max."""
        num_ranks = self.kernel.shape[0]
        cells = math.prod(self._split(keras.ops.shape(inputs))[0])  # type: ignore[arg-type]
        message = (
            f"Layer '{self.name}' was built for {num_ranks} cells. Pass `num_ranks` to pool "
            "larger inputs too. Received this many cells:"
        )
        return require(inputs, num_ranks - cells, message, [cells])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._with_sizes(input_shape, (1,) * self.spatial_axes if self.keepdims else ())

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"keepdims": self.keepdims, "num_ranks": self.num_ranks}


@keras.saving.register_keras_serializable("keras_ordinal")
class GlobalOrdinalPooling1D(GlobalPooling):
    """Learned global pooling over sequences, for `GlobalAveragePooling1D` or its max twin.

    Sorts all cells of each channel from largest to smallest and takes the weighted sum.
    Masked steps don't count.

    Takes the arguments of `GlobalOrdinalPooling2D`, except `implementation`.

    Input shape:
        `(batch, steps, channels)`, or `(batch, channels, steps)`.

    Output shape:
        `(batch, channels)`, plus spatial axes of size 1 with `keepdims=True`.

    Example:
        >>> x = np.arange(4.0).reshape(1, 4, 1)
        >>> y = ko.GlobalOrdinalPooling1D(kernel_initializer=ko.initializers.TopK(2))(x)
        >>> keras.ops.convert_to_numpy(y).ravel().tolist()
        [2.5]
    """

    spatial_axes = 1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.supports_masking = True

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self._pool(inputs, mask)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None


@keras.saving.register_keras_serializable("keras_ordinal")
class GlobalOrdinalPooling2D(GlobalPooling):
    """Learned global pooling over images, for `GlobalAveragePooling2D` or its max twin.

    Sorts all cells of each channel from largest to smallest and takes the weighted sum.

    Args:
        data_format: `"channels_last"` or `"channels_first"`. Defaults to Keras's setting.
        keepdims: Whether to keep the spatial axes, with size 1.
        num_ranks: The number of weights a channel, resampled to the input's number of cells.
            Defaults to one a cell, so inputs of unknown size need it in the full form.
        form: `"full"` learns a weight for each rank. `"mixed"` learns three a channel, the shares
            of the max, the mean and the min. It sorts nothing and takes any size.
        kernel_initializer: `"average"`, `"max"`, `"min"`, `"median"`, `"mixed"` (half max and half
            average), `"uniform"`, or an initializer such as `ko.initializers.TopK(2)`.
        kernel_regularizer: A Keras regularizer for the rank weights.
        implementation: `"auto"`, or `"patches"` for the slow reference.

    Input shape:
        `(batch, height, width, channels)`, or `(batch, channels, height, width)`.

    Output shape:
        `(batch, channels)`, plus spatial axes of size 1 with `keepdims=True`.

    Example:
        >>> x = np.arange(8.0).reshape(1, 2, 2, 2)
        >>> y = ko.GlobalOrdinalPooling2D()(x)
        >>> keras.ops.convert_to_numpy(y).ravel().tolist()
        [3.0, 4.0]
    """

    spatial_axes = 2

    def __init__(self, *args: Any, implementation: str = "auto", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.implementation = check_implementation(implementation, self.spatial_axes, self.form)


@keras.saving.register_keras_serializable("keras_ordinal")
class GlobalOrdinalPooling3D(GlobalPooling):
    """Learned global pooling over volumes, for `GlobalAveragePooling3D` or its max twin.

    Sorts all cells of each channel from largest to smallest and takes the weighted sum.

    Takes the arguments of `GlobalOrdinalPooling2D`, except `implementation`.

    Input shape:
        `(batch, depth, height, width, channels)`, or `(batch, channels, depth, height, width)`.

    Output shape:
        `(batch, channels)`, plus spatial axes of size 1 with `keepdims=True`.

    Example:
        >>> x = np.arange(8.0).reshape(1, 2, 2, 2, 1)
        >>> y = ko.GlobalOrdinalPooling3D(kernel_initializer="max")(x)
        >>> keras.ops.convert_to_numpy(y).ravel().tolist()
        [7.0]
    """

    spatial_axes = 3
