"""What all ordinal layers share: the kernel."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import keras

from keras_ordinal import _arguments, initializers
from keras_ordinal._types import Shape, Tensor
from keras_ordinal.constraints import NonNegUnitSum
from keras_ordinal.ops import mixed
from keras_ordinal.ops.definition import normalize

# Adam moves every weight by its learning rate, so one step would shift a column of K weights
# by K times that. Longer columns are stored scaled up, to move as one of this length does.
_MAX_UNSCALED_RANKS = 64
# For regions of unknown size. This many train steadily and still have detail.
DEFAULT_NUM_RANKS = 64


def split_shape(shape: Shape, data_format: str) -> tuple[Shape, int | None]:
    """Return a shape's spatial sizes and its channel count."""
    if data_format == "channels_first":
        return tuple(shape[2:]), shape[1]
    return tuple(shape[1:-1]), shape[-1]


def _with_gradient_times(scale: float, kernel: Tensor) -> Tensor:
    """Return `kernel`. Storing it scaled divides its gradient by `scale`, and this undoes that.

    Adam ignores a gradient's size, but under SGD a large kernel would hardly move.
    """
    kernel = keras.ops.convert_to_tensor(kernel)
    if scale == 1:
        return kernel
    fixed = keras.ops.stop_gradient(kernel)
    return fixed + scale * (kernel - fixed)


class _OnRankWeights(keras.regularizers.Regularizer):
    """Shows a regularizer the kernel at sum 1. Colab's Keras would refuse a plain function."""

    def __init__(self, regularizer: keras.regularizers.Regularizer, scale: float) -> None:
        self.regularizer, self.scale = regularizer, scale

    def __call__(self, kernel: Tensor) -> Tensor:
        return self.regularizer(_with_gradient_times(self.scale, kernel) / self.scale)


class OrdinalLayer(keras.layers.Layer):
    """Base class of the six ordinal pooling layers.

    Attributes:
        kernel: The (ranks, channels) variable. Above 64 ranks its columns sum to ranks / 64.
            In the mixed form it is (3, channels): the shares of the max, the mean and the min.
    """

    spatial_axes: ClassVar[int]
    implementation = "auto"

    def __init__(
        self,
        data_format: str | None,
        form: str,
        kernel_initializer: Any,
        kernel_regularizer: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.data_format = _arguments.data_format(data_format)
        self.form = _arguments.one_of("form", form, mixed.FORMS)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self._start()  # It fails now, rather than in `build`, if the form lacks this start.
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.input_spec = keras.InputSpec(ndim=self.spatial_axes + 2)

    @property
    def rank_weights(self) -> Tensor:
        """The (ranks, channels) weights in effect: non-negative, and each column sums to 1.

        In the mixed form this is the equal full kernel, for 64 cells if their number is unknown.
        """
        if not self.built:
            raise AttributeError(f"Build layer '{self.name}' before you read `rank_weights`.")
        weights = self.normalized_kernel()
        return weights if self.form == "full" else mixed.as_rank_weights(weights, self._ranks)

    def normalized_kernel(self) -> Tensor:
        """Return `kernel` as it acts: the rank weights, or in the mixed form the shares."""
        return normalize(_with_gradient_times(self._scale, self.kernel))

    def _start(self) -> Callable[..., Tensor]:
        start = self.kernel_initializer
        return start if self.form == "full" else initializers.for_shares(start)

    @abc.abstractmethod
    def count_ranks(self, sizes: Shape) -> int:
        """Return the number of rows of `rank_weights` for inputs of this spatial size."""

    def build(self, input_shape: Shape) -> None:
        sizes, channels = self._split(input_shape)
        if channels is None:
            raise ValueError(
                f"Layer '{self.name}' has weights for each channel, so the channel count must "
                f"be known. Received: input_shape={input_shape}, data_format={self.data_format!r}"
            )
        self._ranks = self.count_ranks(sizes)
        rows = self._ranks if self.form == "full" else mixed.NUM_SHARES
        self._scale = max(1.0, rows / _MAX_UNSCALED_RANKS)
        constraint = NonNegUnitSum(self._scale)
        regularizer = self.kernel_regularizer
        self.kernel = self.add_weight(
            name="kernel",
            shape=(rows, channels),
            initializer=lambda shape, dtype: constraint(self._start()(shape, dtype=dtype)),
            regularizer=regularizer and _OnRankWeights(regularizer, self._scale),
            constraint=constraint,
            # Half precision can't hold a small step on weights that sum to 1.
            dtype="float64" if self.variable_dtype == "float64" else "float32",
            autocast=False,
        )
        channel_axis = 1 if self.data_format == "channels_first" else -1
        self.input_spec = keras.InputSpec(ndim=len(input_shape), axes={channel_axis: channels})

    def get_config(self) -> dict[str, Any]:
        config = super().get_config() | {
            "data_format": self.data_format,
            "form": self.form,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
        }
        if self.spatial_axes == 2:
            config["implementation"] = self.implementation
        return config

    def _split(self, shape: Shape) -> tuple[Shape, int | None]:
        if len(shape) != self.spatial_axes + 2:
            raise ValueError(
                f"Layer '{self.name}' needs inputs with {self.spatial_axes + 2} axes. "
                f"Received: input_shape={tuple(shape)}"
            )
        return split_shape(shape, self.data_format)

    def _with_sizes(self, shape: Shape, sizes: Shape) -> Shape:
        """Return `shape` with other spatial sizes."""
        if self.data_format == "channels_first":
            return (*shape[:2], *sizes)
        return (shape[0], *sizes, shape[-1])
