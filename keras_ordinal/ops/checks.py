"""Checks on sizes: at once where they are known, and otherwise when the graph runs."""

from collections.abc import Sequence
from typing import Any

from keras_ordinal._types import Tensor
from keras_ordinal.ops.regions import Window


def require(x: Tensor, slack: Any, message: str, sizes: Sequence[Any]) -> Tensor:
    """Return `x` if `slack` is not negative, or fail with `message` and the `sizes` at fault."""
    if isinstance(slack, int):
        if slack < 0:
            raise ValueError(f"{message} {' x '.join(map(str, sizes))}")
        return x
    # Only TensorFlow's graphs have sizes that are tensors.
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
