"""The forward pass in operations that ONNX and LiteRT have, and that stay right in int8."""

import math

import keras
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.fast import networks
from keras_ordinal.ops.regions import Regions, take

# Up to here the sort is a network of MAXIMUM and MINIMUM, which LiteRT Micro has too.
MAX_EXPORTED_NETWORK_CELLS = 16
_INT8_LEVELS = 127


def pool_for_export(regions: Regions, x: Tensor, weights: Tensor) -> Tensor:
    ordered = _sort(regions, x)
    if regions.keeps(weights):
        y = _convolve(ordered, weights)
    elif regions.mask is not None or not regions.is_static:
        y = _convolve(_stretch(regions, ordered, int(weights.shape[0])), weights)
    else:
        counts, index = regions.counts
        table = regions.table(weights)
        y = _convolve(ordered, table[-1])
        for i, count in enumerate(counts[:-1]):
            at_border = _convolve(ordered[:, :, :count], table[i, :count])
            y = ops.where(index.reshape(1, -1, 1, 1) == i, at_border, y)
    return ops.reshape(y, (-1, *regions.outputs, regions.channels))


def _sort(regions: Regions, x: Tensor) -> Tensor:
    """Return (batch, regions, cells, channels), largest first, with the real cells in front."""
    filled = regions.fill(x, 0.0)
    is_real = None if regions.is_full else regions.real_cells()
    flat = (-1, math.prod(regions.outputs))
    if not isinstance(regions.length, int) or regions.length > MAX_EXPORTED_NETWORK_CELLS:
        stacked = ops.reshape(regions.stack(filled), (*flat, regions.length, regions.channels))
        if is_real is not None:
            # Other cells take the region's minimum: -inf would ruin the range of int8.
            is_real = ops.reshape(regions.stack(is_real), (*flat, regions.length, 1))
            stacked = ops.where(is_real, stacked, ops.min(stacked, axis=2, keepdims=True))
        rows = ops.swapaxes(stacked, 2, 3)
        # On PyTorch, Keras's `top_k` is a stable sort, which ONNX lacks.
        top_k = type(rows).topk if keras.backend.backend() == "torch" else ops.top_k
        ordered, _ = top_k(rows, regions.length)
        return ops.swapaxes(ordered, 2, 3)
    cells = [ops.reshape(cell, (*flat, regions.channels)) for cell in _cells(regions, filled)]
    if is_real is not None:
        lowest = cells[0]
        for cell in cells[1:]:
            lowest = ops.minimum(lowest, cell)
        cells = [
            ops.where(ops.reshape(real, (*flat, 1)), cell, lowest)
            for real, cell in zip(_cells(regions, is_real), cells, strict=True)
        ]
    return ops.stack(networks.sort(cells, networks.max_min_exchange), axis=2)


def _cells(regions: Regions, filled: Tensor) -> list[Tensor]:
    """As `Regions.cells`. Outside XLA, TensorFlow gathers five times as fast as it strides."""
    cells = [filled]
    for axis in range(len(regions.sizes)):
        places = regions.along(axis)
        offsets = range(regions.pool_size[axis])
        cells = [take(x, places[:, i], axis=axis + 1) for x in cells for i in offsets]
    return cells


def _convolve(ordered: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted sum over axis 2.

    In int8 only a convolution adds in 32 bits and scales each channel on its own. It would
    still round a long tail of small weights to 0, so the weights are split into a part that
    int8 holds exactly and a remainder, which gets a finer scale.
    """
    step = ops.max(ops.abs(weights), axis=0) / _INT8_LEVELS + 1e-30
    coarse = ops.round(weights / step) * step
    first, second = (
        ops.depthwise_conv(ordered, part[None, :, :, None], data_format="channels_last")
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
