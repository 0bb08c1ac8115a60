"""The public functions: they check their arguments and bring the input to one layout."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_ordinal import _arguments
from keras_ordinal._types import Tensor
from keras_ordinal.ops import backend, mixed
from keras_ordinal.ops.regions import Regions, Window

IMPLEMENTATIONS = ("auto", "patches")


def ordinal_pool(
    x: Tensor,
    weights: Tensor,
    pool_size: int | Sequence[int] = 2,
    strides: int | Sequence[int] | None = None,
    padding: str = "valid",
    data_format: str | None = None,
    *,
    form: str = "full",
    implementation: str = "auto",
) -> Tensor:
    """Sort each window of each channel, largest first, and take the weighted sum.

    Args:
        x: Floats with a batch axis, one to three spatial axes and a channel axis.
        weights: (cells in a window, channels), used as given. Row 0 multiplies the largest
            cell. Windows at a `"same"` border use them resampled to their real cells.
        pool_size: The window, as an integer or one integer a spatial axis.
        strides: The step between windows. Defaults to `pool_size`.
        padding: `"valid"` or `"same"`.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to Keras's setting.
        form: With `"mixed"`, the three rows of `weights` multiply the max, the mean and the min.
        implementation: `"auto"`, or `"patches"` for the slow reference (2D only).

    Example:
        >>> x = np.array([[1.0, 4.0], [3.0, 2.0]], "float32").reshape(1, 2, 2, 1)
        >>> y = ko.ops.ordinal_pool(x, [[0.5], [0.25], [0.25], [0.0]])
        >>> keras.ops.convert_to_numpy(y).item()
        3.25
    """
    channels_first = _arguments.data_format(data_format) == "channels_first"
    x, weights, dtype = _prepare(x, weights, channels_first, form, implementation)
    window = make_window(len(x.shape) - 2, pool_size, strides, padding)
    x = require_fit(x, window, ops.shape(x)[1:-1])
    if form == "full" and weights.shape[0] != math.prod(window.size):
        raise ValueError(
            f"`weights` must have one row for each of the {math.prod(window.size)} cells of "
            f"pool_size={window.size}. Received: weights.shape={tuple(weights.shape)}"
        )
    y = ops.cast(_pool(x, weights, window, None, form, implementation), dtype)
    return ops.moveaxis(y, -1, 1) if channels_first else y


def global_ordinal_pool(
    x: Tensor,
    weights: Tensor,
    data_format: str | None = None,
    keepdims: bool = False,
    *,
    mask: Tensor | None = None,
    form: str = "full",
    implementation: str = "auto",
) -> Tensor:
    """Sort all cells of each channel, largest first, and take the weighted sum.

    Args:
        x: Floats with a batch axis, one to three spatial axes and a channel axis.
        weights: (ranks, channels), used as given. Row 0 multiplies the largest cell. They are
            resampled where the number of real cells differs from the number of ranks.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to Keras's setting.
        keepdims: Whether to keep the spatial axes, with size 1.
        mask: For one spatial axis, (batch, steps) booleans. False steps don't count.
        form: With `"mixed"`, the three rows of `weights` multiply the max, the mean and the min.
        implementation: `"auto"`, or `"patches"` for the slow reference (2D only).

    Example:
        >>> x = np.array([1.0, 2.0, 100.0], "float32").reshape(1, 3, 1)
        >>> y = ko.ops.global_ordinal_pool(x, [[0.5], [0.5]], mask=[[True, True, False]])
        >>> keras.ops.convert_to_numpy(y).item()
        1.5
    """
    channels_first = _arguments.data_format(data_format) == "channels_first"
    x, weights, dtype = _prepare(x, weights, channels_first, form, implementation)
    axes, channels = len(x.shape) - 2, x.shape[-1]
    if mask is not None:
        mask = ops.cast(mask, "bool")
        if axes != 1 or len(mask.shape) != 2 or _differ(mask.shape[1], x.shape[1]):
            raise ValueError(
                "`mask` must be (batch, steps), for an input with one spatial axis. "
                f"Received: mask.shape={tuple(mask.shape)}, spatial size {tuple(x.shape[1:-1])}"
            )
    if axes > 1:
        # Beside a size that may be 0, a batch of -1 would come out as 0 too.
        batch = -1 if all(x.shape[1:-1]) else ops.shape(x)[0]
        x = ops.reshape(x, (batch, math.prod(ops.shape(x)[1:-1]), channels))
    y = ops.cast(_pool(x, weights, None, mask, form, implementation), dtype)
    kept = (1,) * axes if keepdims else ()
    return ops.reshape(y, (-1, channels, *kept) if channels_first else (-1, *kept, channels))


def make_window(
    axes: int, pool_size: int | Sequence[int], strides: int | Sequence[int] | None, padding: str
) -> Window:
    size = _arguments.positive_ints("pool_size", pool_size, axes)
    steps = size if strides is None else _arguments.positive_ints("strides", strides, axes)
    return Window(size, steps, _arguments.padding(padding))


def check_implementation(implementation: str, axes: int, form: str) -> str:
    if form == "mixed" and implementation == "patches":
        raise ValueError('implementation="patches" sorts, so it needs form="full".')
    allowed = IMPLEMENTATIONS if axes == 2 else ["auto"]
    return _arguments.one_of("implementation", implementation, allowed)


def require(x: Tensor, slack: Any, message: str, sizes: Sequence[Any]) -> Tensor:
    """Return `x` if `slack` is not negative, or fail with `message` and the `sizes` at fault."""
    if isinstance(slack, int):
        if slack < 0:
            raise ValueError(f"{message} {' x '.join(map(str, sizes))}")
        return x
    if keras.backend.backend() != "tensorflow":
        return x  # An exporter is tracing, and the file has no way to refuse an input.
    import tensorflow as tf

    with tf.control_dependencies([tf.debugging.Assert(slack >= 0, [message, tf.stack(sizes)])]):
        return tf.identity(x)


def require_fit(x: Tensor, window: Window, sizes: Sequence[Any]) -> Tensor:
    """Return `x` if at least one window fits in it. A size of None passes."""
    message = (
        f'With padding="valid", pool_size={window.size} must fit in the input. '
        'Use a smaller window or padding="same". Received an input of size'
    )
    for size, pool in zip(sizes, window.size, strict=True):
        if window.padding == "valid" and size is not None:
            x = require(x, size - pool, message, sizes)
    return x


def _prepare(
    x: Tensor, weights: Tensor, channels_first: bool, form: str, implementation: str
) -> tuple[Tensor, Tensor, str]:
    """Return `x` with channels last, `weights` in the precision of the sums, and `x`'s dtype."""
    x = ops.convert_to_tensor(x)
    dtype = keras.backend.standardize_dtype(x.dtype)
    if "float" not in dtype:
        raise ValueError(f"Ordinal pooling needs floats: cast the input. Received: dtype={dtype}")
    if len(x.shape) not in (3, 4, 5):
        raise ValueError(
            "`x` must have a batch axis, one to three spatial axes and a channel axis. "
            f"Received: x.shape={tuple(x.shape)}"
        )
    _arguments.one_of("form", form, mixed.FORMS)
    check_implementation(implementation, len(x.shape) - 2, form)
    x = ops.moveaxis(x, 1, -1) if channels_first else x
    weights = ops.convert_to_tensor(weights, "float64" if dtype == "float64" else "float32")
    if len(weights.shape) != 2 or weights.shape[1] != x.shape[-1]:
        raise ValueError(
            f"`weights` must be (ranks, channels) for an input with {x.shape[-1]} channels. "
            f"Received: weights.shape={tuple(weights.shape)}"
        )
    if form == "mixed" and weights.shape[0] != mixed.NUM_SHARES:
        raise ValueError(
            'With form="mixed", `weights` must have three rows: the shares of the max, the mean '
            f"and the min. Received: weights.shape={tuple(weights.shape)}"
        )
    return x, weights, dtype


def _pool(
    x: Tensor, weights: Tensor, window: Window | None, mask: Tensor, form: str, implementation: str
) -> Tensor:
    if 0 in tuple(x.shape[1:-1]):
        return _pool_no_cells(ops.cast(x, weights.dtype), weights, window)
    if implementation == "patches" and keras.backend.backend() == "tensorflow":
        from keras_ordinal.ops.backend.tensorflow import patches

        return patches.pool(ops.cast(x, weights.dtype), weights, window)
    return backend.pool(x, weights, window, mask, form)


def _pool_no_cells(x: Tensor, weights: Tensor, window: Window | None) -> Tensor:
    """An empty axis has no windows, and a global pooling of 0. Both keep their gradients."""
    weighted = x * weights[0]
    if window is None:
        return ops.sum(weighted, axis=1, keepdims=True)
    return ops.reshape(weighted, (ops.shape(x)[0], *Regions(x, window).outputs, x.shape[-1]))


def _differ(a: int | None, b: int | None) -> bool:
    return None not in (a, b) and a != b
