"""Three ways to sort each region. Each returns (batch, ranks, regions, channels), largest first.

An int8 converter gives a chain of gathers, maxima and minima the range of its last tensor. So
each way ends in one tensor that holds all the values, and no filler lies outside their range.
"""

import functools
import itertools
import math

import keras
import numpy as np
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.fast import networks
from keras_ordinal.ops.regions import Regions, take

_MAX_JOINED = 10  # LiteRT Micro's limit
# The int8 converter walks every path through a chain, and each stage has four.
_STAGES_IN_A_CHAIN = 9
_STAGES_IN_FIRST_CHAIN = 6  # Gathering the cells has paths of its own.


def fill_with_lowest(regions: Regions, x: Tensor) -> Tensor:
    """Give padding and masked cells the channel's minimum, which sorts last."""
    if regions.is_full:
        return x
    if regions.mask is not None:
        floor = ops.min(regions.fill(x, 0.0), axis=1, keepdims=True)
        return ops.where(regions.real_steps(), x, floor)
    floor = ops.min(x, axis=tuple(range(1, len(x.shape) - 1)), keepdims=True)
    for axis, size in enumerate(regions.sizes, 1):  # LiteRT can't pad with a value in 16x8.
        before, after = regions.pads[axis - 1]
        edge = ops.minimum(take(x, np.zeros(1, "int32"), axis), floor)  # one row of `floor`
        places = ops.arange(-before, size + after, dtype="int32")
        places = ops.where(ops.logical_and(places >= 0, places < size), places, size)
        x = take(join([x, edge], axis), places, axis)
    return x


def join(parts: list[Tensor], axis: int) -> Tensor:
    """As `ops.concatenate`, for any number of parts."""
    while len(parts) > 1:
        parts = [ops.concatenate(parts[:_MAX_JOINED], axis), *parts[_MAX_JOINED:]]
    return parts[0]


def by_pairs(regions: Regions, filled: Tensor) -> Tensor:
    """A maximum and a minimum for each comparison: the least copying, in the most operations.

    It goes one axis at a time, so that an index table is as long as one side of the output.
    """
    ordered = [filled]
    for axis, pool in enumerate(regions.pool_size):
        places, runs = _places(regions, axis), len(ordered)
        ordered = [take(run, place, axis + 1) for run in ordered for place in places]
        for i, j in _comparisons(runs, pool):
            ordered[i], ordered[j] = networks.max_min_exchange(ordered[i], ordered[j])
    shape = (-1, regions.length, math.prod(regions.outputs), regions.channels)
    return ops.reshape(join(ordered, axis=1), shape)


@functools.cache
def _comparisons(rows: int, columns: int) -> list[tuple[int, int]]:
    """Return the pairs that sort a row-major grid whose columns are sorted already.

    A pair that exchanges nothing in any grid of zeros and ones is not needed (Knuth, 5.3.4).
    """
    in_rows = [
        (row * columns + i, row * columns + j)
        for row in range(rows)
        for i, j in networks.comparators(columns)
    ]
    ones = np.array(list(itertools.product(range(rows + 1), repeat=columns))).T
    cells, needed = list(np.concatenate([ones > row for row in range(rows)])), []
    for i, j in [*in_rows, *networks.comparators(rows * columns)]:
        if np.any(cells[i] < cells[j]):
            cells[i], cells[j] = cells[i] | cells[j], cells[i] & cells[j]
            needed.append((i, j))
    return needed


def by_stages(regions: Regions, filled: Tensor) -> tuple[Tensor, float]:
    """Batcher's bitonic sort, in four operations a stage. Also returns the factor on its values.

    Two axes serve as stacks of the bits of a cell's place: a stage splits on the top bit of one,
    and joins the larger and smaller halves on the other. So a merge leaves its runs on the other
    axis, with the bits of each rank reversed. Runs that wait to merge lie beside the channels.
    """
    count, levels = regions.length, (regions.length - 1).bit_length()
    shape = (math.prod(regions.outputs), regions.channels)
    x = ops.reshape(_cells(regions, filled), (-1, count, math.prod(shape)))
    if spare := 2**levels - count:
        floor = ops.min(x, axis=1, keepdims=True)
        x = join([x, take(floor, np.zeros(spare, "int32"), axis=1)], axis=1)
    x = ops.reshape(x, (-1, 1, 1, 2**levels * math.prod(shape)))
    stages = [(level, step) for level in range(levels) for step in range(level + 1)]
    factor = 1.0
    for stage, (level, step) in enumerate(stages):
        if stage % _STAGES_IN_A_CHAIN == _STAGES_IN_FIRST_CHAIN:
            x, factor = x * 0.5, factor * 0.5  # ends the chain, and is exact in int8 too
        source, target = (1, 2) if level % 2 else (2, 1)
        a, b = ops.split(x, 2, axis=source if step else 3)
        if step == 0:
            ranks = _bits_reversed(level)
            a, b = _reorder(a, ranks, source), _reorder(b, ranks[::-1], source)
        x = join(list(networks.max_min_exchange(a, b)), target)
    x = ops.reshape(x, (-1, 2**levels, *shape))
    return _reorder(x, _bits_reversed(levels)[:count], axis=1), factor


def _bits_reversed(bits: int) -> np.ndarray:
    return np.arange(2**bits, dtype="int32").reshape((2,) * bits).T.ravel()


def _reorder(x: Tensor, order: np.ndarray, axis: int) -> Tensor:
    return x if list(order) == list(range(x.shape[axis])) else take(x, order.copy(), axis)


def by_top_k(regions: Regions, filled: Tensor) -> Tensor:
    """For any size, and quickest in TensorFlow itself. LiteRT Micro lacks it."""
    shape = (-1, math.prod(regions.outputs), regions.length, regions.channels)
    rows = ops.swapaxes(ops.reshape(regions.stack(filled), shape), 2, 3)
    # On PyTorch, Keras's `top_k` is a stable sort, which ONNX lacks.
    top_k = type(rows).topk if keras.backend.backend() == "torch" else ops.top_k
    return ops.transpose(top_k(rows, regions.length)[0], (0, 3, 1, 2))


def _cells(regions: Regions, filled: Tensor) -> Tensor:
    """Return the regions' cells in some order, to be reshaped to (batch, cells, ...).

    `Regions.stack` moves other axes into the batch, which LiteRT Micro takes to be 1.
    """
    if regions.is_global:
        return filled
    x, height = filled, filled.shape[1]
    for axis in range(1, len(regions.sizes)):
        x = join([take(x, places, axis + 1) for places in _places(regions, axis)], axis=1)
    rows = np.add.outer(np.arange(0, x.shape[1], height, dtype="int32"), _places(regions, 0))
    return take(x, rows.ravel(), axis=1)


def _places(regions: Regions, axis: int) -> list[Tensor]:
    """Return where on `axis` the windows' first cells lie, then their second, and so on."""
    places = regions.along(axis)
    return [places[:, i] for i in range(regions.pool_size[axis])]
