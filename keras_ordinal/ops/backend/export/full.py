"""The forward pass in operations that ONNX and LiteRT have, and that stay right in int8."""

import functools
import math

import keras
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.fast import networks
from keras_ordinal.ops.regions import Regions, take

# Up to here the sort is a network of MAXIMUM and MINIMUM, which LiteRT Micro has too.
MAX_EXPORTED_NETWORK_CELLS = 16
_INT8_LEVELS = 127
_FOLDED_CHANNELS = 64


def pool_for_export(regions: Regions, x: Tensor, weights: Tensor) -> Tensor:
    if isinstance(regions.length, int) and regions.length <= MAX_EXPORTED_NETWORK_CELLS:
        by_rank = _sort_by_network(regions, x)
        if regions.is_static and regions.keeps(weights):
            y = _convolve_folded(by_rank, math.prod(regions.outputs), weights)
        else:
            y = _weigh(regions, ops.stack(by_rank, axis=2), weights)
    else:
        y = _weigh(regions, _sort_by_top_k(regions, x), weights)
    return ops.reshape(y, (-1, *regions.outputs, regions.channels))


def _weigh(regions: Regions, ordered: Tensor, weights: Tensor) -> Tensor:
    """Pool (batch, regions, cells, channels), largest first, with the real cells in front."""
    if regions.keeps(weights):
        return _convolve(ordered, weights)
    if regions.mask is not None or not regions.is_static:
        return _convolve(_stretch(regions, ordered, int(weights.shape[0])), weights)
    counts, index = regions.counts
    table = regions.table(weights)
    y = _convolve(ordered, table[-1])
    for i, count in enumerate(counts[:-1]):
        at_border = _convolve(ordered[:, :, :count], table[i, :count])
        y = ops.where(index.reshape(1, -1, 1, 1) == i, at_border, y)
    return y


def _sort_by_top_k(regions: Regions, x: Tensor) -> Tensor:
    shape = (-1, math.prod(regions.outputs), regions.length)
    stacked = ops.reshape(regions.stack(regions.fill(x, 0.0)), (*shape, regions.channels))
    if not regions.is_full:
        # Other cells take the region's minimum: -inf would ruin the range of int8.
        is_real = ops.reshape(regions.stack(regions.real_cells()), (*shape, 1))
        stacked = ops.where(is_real, stacked, ops.min(stacked, axis=2, keepdims=True))
    rows = ops.swapaxes(stacked, 2, 3)
    # On PyTorch, Keras's `top_k` is a stable sort, which ONNX lacks.
    top_k = type(rows).topk if keras.backend.backend() == "torch" else ops.top_k
    return ops.swapaxes(top_k(rows, regions.length)[0], 2, 3)


def _sort_by_network(regions: Regions, x: Tensor) -> list[Tensor]:
    cells = _cells(regions, regions.fill(x, 0.0))
    if not regions.is_full:
        lowest = functools.reduce(ops.minimum, cells)
        are_real = _cells(regions, regions.real_cells())
        cells = [ops.where(real, cell, lowest) for real, cell in zip(are_real, cells, strict=True)]
    return networks.sort(cells, networks.max_min_exchange)


def _cells(regions: Regions, filled: Tensor) -> list[Tensor]:
    """Return a (batch, regions, channels) tensor for each cell.

    Outside XLA, TensorFlow gathers five times as fast as it takes a strided slice.
    """
    rows = ops.reshape(filled, (-1, math.prod(ops.shape(filled)[1:-1]), filled.shape[-1]))
    places = regions.places_when_filled()
    return [take(rows, places[:, i], axis=1) for i in range(regions.length)]


def _convolve_folded(by_rank: list[Tensor], regions: int, weights: Tensor) -> Tensor:
    """A convolution pays for each position, so regions of few channels share one."""
    channels = weights.shape[1]
    fold = max(n for n in range(1, max(_FOLDED_CHANNELS // channels, 1) + 1) if regions % n == 0)
    shape = (-1, len(by_rank), regions // fold, fold * channels)
    ordered = ops.reshape(ops.stack(by_rank, axis=1), shape)
    return _convolve(ordered, ops.tile(weights, (1, fold)), axis=1)


def _convolve(ordered: Tensor, weights: Tensor, axis: int = 2) -> Tensor:
    """Return the weighted sum over `axis`, which is 1 or 2.

    In int8 only a convolution adds in 32 bits and scales each channel on its own. It would
    still round a long tail of small weights to 0, so the weights are split into a part that
    int8 holds exactly and a remainder, which gets a finer scale.
    """
    step = ops.max(ops.abs(weights), axis=0) / _INT8_LEVELS + 1e-30
    coarse = ops.round(weights / step) * step
    first, second = (
        ops.depthwise_conv(
            ordered, ops.expand_dims(part[..., None], 2 - axis), data_format="channels_last"
        )
        for part in (coarse, weights - coarse)
    )
    return first + second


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
    return ops.matmul(share, ordered)
