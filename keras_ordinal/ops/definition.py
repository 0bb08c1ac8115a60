"""What ordinal pooling is. Every faster method gives these values and these gradients."""

import keras
from keras import ops

from keras_ordinal._types import Tensor


def order(cells: Tensor) -> Tensor:
    """Sort the last axis: the largest cell first, and of two equal cells the earlier one."""
    # XLA would sort -0.0 below 0.0, and the two are a tie.
    return ops.argsort(ops.where(ops.equal(cells, 0), 0.0, -cells), axis=-1)


def weigh_and_sum(cells: Tensor, order: Tensor, weights: Tensor) -> Tensor:
    """Pool the last axis: `weights[..., r]` multiplies the cell that is number r in `order`."""
    return ops.sum(ops.take_along_axis(cells, order, axis=-1) * weights, axis=-1)


def normalize(kernel: Tensor) -> Tensor:
    """Clip at 0 and divide each column by its sum; one with nothing positive is the average."""
    # Unlike `relu` and `maximum`, `where` has slope 1 at exactly 0, so zero weights can grow.
    clipped = ops.where(kernel < 0, ops.zeros_like(kernel), kernel)
    is_empty = ops.sum(clipped, axis=0, keepdims=True) <= 0
    kept = ops.where(is_empty, ops.ones_like(kernel), clipped)
    return kept / ops.sum(kept, axis=0, keepdims=True)


def resample(weights: Tensor, counts: Tensor, length: Tensor) -> Tensor:
    """Spread (K, channels) weights over each of `counts` ranks, in proportion to overlap.

    Returns (len(counts), length, channels), exactly 0 past each count. A new rank's weight
    is the rise of the cumulative weight across it, which needs no K-by-length matrix.
    The weights 0.6, 0.4, 0 on two ranks are 0.8, 0.2.
    """
    num_ranks = int(weights.shape[0])
    dtype = keras.backend.standardize_dtype(weights.dtype)
    count = ops.cast(counts, dtype)[:, None]
    edge = ops.cast(ops.arange(length + 1, dtype="int32"), dtype)[None]
    is_inside = edge < count
    position = ops.where(is_inside, edge * (num_ranks / ops.maximum(count, 1)), num_ranks)
    owner = ops.minimum(ops.cast(position, "int32"), num_ranks - 1)
    share = (position - ops.cast(owner, dtype))[:, :, None]
    before = ops.cumsum(weights, axis=0) - weights
    cumulative = ops.take(before, owner, axis=0) + share * ops.take(weights, owner, axis=0)
    return ops.where(is_inside[:, :-1, None], cumulative[:, 1:] - cumulative[:, :-1], 0.0)
