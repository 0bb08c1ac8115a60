"""The full form: sort each region, then weigh its ranks."""

import numpy as np
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.export import sorting
from keras_ordinal.ops.regions import Regions, take

_MAX_PAIRED_CELLS = 16
_MAX_STAGED_CELLS = 256
# LiteRT's depthwise convolution is ten times slower with more taps than this.
MAX_QUICK_TAPS = 25
_INT8_LEVELS = 127


def sorts_in_stages(regions: Regions) -> bool:
    return regions.is_static and _MAX_PAIRED_CELLS < regions.length <= _MAX_STAGED_CELLS


def pool_for_export(regions: Regions, x: Tensor, weights: Tensor, stages: bool = True) -> Tensor:
    """Return (batch, *outputs, channels). Without `stages`, `top_k` sorts in their place."""
    filled = sorting.fill_with_lowest(regions, x)
    if isinstance(regions.length, int) and regions.length <= _MAX_PAIRED_CELLS:
        ordered = sorting.by_pairs(regions, filled)
    elif stages and sorts_in_stages(regions):
        ordered, factor = sorting.by_stages(regions, filled)
        weights = weights / factor
    else:
        ordered = sorting.by_top_k(regions, filled)
    if regions.keeps(weights):
        y = _weigh(ordered, weights)
    elif regions.is_static and regions.mask is None:
        y = _weigh_by_count(regions, ordered, weights)
    else:
        y = _weigh(_stretch(regions, ordered, int(weights.shape[0])), weights)
    return ops.reshape(y, (-1, *regions.outputs, regions.channels))


def _weigh(ordered: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted sum of (batch, ranks, regions, channels) over its ranks.

    In int8 only a convolution adds in 32 bits and scales each channel on its own. It would
    still round a long tail of small weights to 0, so the weights are split into a part that
    int8 holds exactly and a remainder, which gets a finer scale.
    """
    step = ops.max(ops.abs(weights), axis=0) / _INT8_LEVELS + 1e-30
    coarse = ops.round(weights / step) * step
    ranks = int(weights.shape[0])
    if not MAX_QUICK_TAPS < ranks <= _MAX_STAGED_CELLS:
        return _convolve(ordered, coarse) + _convolve(ordered, weights - coarse)
    # A fresh kernel would leave no remainder, and the converter mangles a product with zeros.
    coarse = coarse * (511 / 512)
    # Each product is rounded, which these few and small ones can afford.
    # It is a mean, because LiteRT's sum is wrong in 16x8.
    products = ordered * ((weights - coarse)[:, None] * ranks)
    return _convolve(ordered, coarse) + ops.mean(products, axis=1, keepdims=True)


def _convolve(ordered: Tensor, weights: Tensor) -> Tensor:
    return ops.depthwise_conv(ordered, weights[:, None, :, None], data_format="channels_last")


def _weigh_by_count(regions: Regions, ordered: Tensor, weights: Tensor) -> Tensor:
    """Weigh regions with the same number of real cells together, by weights resampled to it."""
    counts, index = regions.counts
    table = regions.table(weights)
    if len(counts) == 1:
        return _weigh(ordered, table[0])
    groups = [np.flatnonzero(index == i).astype("int32") for i in range(len(counts))]
    parts = [_weigh(take(ordered, group, axis=2), table[i]) for i, group in enumerate(groups)]
    places = np.argsort(np.concatenate(groups)).astype("int32")
    return take(sorting.join(parts, axis=2), places, axis=2)


def _stretch(regions: Regions, ordered: Tensor, num_ranks: int) -> Tensor:
    """Resample the sorted cells to `num_ranks`, for counts that only run time knows.

    This is the transpose of resampling the weights, which int8 needs to be constants. Overlaps
    are counted in integers for the same reason: a converter would quantize float positions.
    """
    counts, index = regions.counts
    count = counts if index is None else take(ops.cast(counts, "int32"), index, axis=0)
    count = ops.reshape(count, (-1, 1, 1, 1) if regions.is_global else (1, -1, 1, 1))
    stored = ops.arange(num_ranks, dtype="int32")[:, None] * count
    real = ops.arange(regions.length, dtype="int32") * num_ranks
    overlap = ops.minimum(stored + count, real + num_ranks) - ops.maximum(stored, real)
    count = ops.maximum(count, 1)
    share = ops.cast(ops.maximum(overlap, 0), ordered.dtype) / ops.cast(count, ordered.dtype)
    return ops.swapaxes(ops.matmul(share, ops.swapaxes(ordered, 1, 2)), 1, 2)
