"""A weighted sum over windows whose transpose, the input's gradient, is a single pass.

The input is cut into tiles one stride wide. A window covers a few tiles along each axis, so the
output is a sum over those few offsets. With a window of 3 and a stride of 2, the cells a b c d e
are the tiles (a b) (c d) (e 0). The first window is all of the first tile and the start of the
second, and the second window is the same one tile on.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.regions import Regions

# Lays a (batch, *outputs, channels) tensor over the tiles that its windows reach at one offset.
type Spread = Callable[[Tensor], Tensor]


def reach(regions: Regions) -> list[int]:
    """Return how many tiles a window covers along each axis."""
    return [math.ceil(k / s) for k, s in zip(regions.pool_size, regions.strides, strict=True)]


def weighted_sum(
    regions: Regions, x: Tensor, weight_of: Callable[[np.ndarray, Spread], Tensor]
) -> Tensor:
    """`weight_of(cell, spread)` gives the weights of a tile's cells, numbered as in a window."""
    spans = reach(regions)
    tiles = _tiles(regions, regions.fill(x, 0.0))
    within_tile = tuple(range(2, 2 * len(spans) + 1, 2))

    def part(offset: Sequence[int]) -> Tensor:
        pads = [(0, 0), *((o, r - 1 - o) for o, r in zip(offset, spans, strict=True)), (0, 0)]
        cell, is_in_window = _cells_of_tile(regions, offset)
        weighted = tiles * weight_of(cell, lambda t: ops.expand_dims(ops.pad(t, pads), within_tile))
        if not is_in_window.all():
            weighted = ops.where(is_in_window, weighted, 0.0)
        windows = [slice(o, o + n) for o, n in zip(offset, regions.outputs, strict=True)]
        return ops.sum(weighted, axis=within_tile)[(slice(None), *windows)]

    return sum(map(part, itertools.product(*map(range, spans))))


def _tiles(regions: Regions, x: Tensor) -> Tensor:
    """Return (batch, tiles, stride, tiles, stride, ..., channels)."""
    layout = zip(regions.outputs, reach(regions), regions.strides, strict=True)
    axes = [(n + r - 1, s) for n, r, s in layout]
    x = x[(slice(None), *(slice(n * s) for n, s in axes))]
    missing = [(0, n * s - size) for (n, s), size in zip(axes, x.shape[1:-1], strict=True)]
    x = ops.pad(x, [(0, 0), *missing, (0, 0)])
    return ops.reshape(x, (-1, *itertools.chain(*axes), regions.channels))


def _cells_of_tile(regions: Regions, offset: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Number a tile's cells as a window does that starts `offset` tiles before it."""
    cell, is_in_window = np.zeros((), "int32"), np.ones((), "bool")
    for tile, pool, stride in zip(offset, regions.pool_size, regions.strides, strict=True):
        along = tile * stride + np.arange(stride, dtype="int32")
        cell = cell[..., None, None] * pool + np.minimum(along, pool - 1)
        is_in_window = is_in_window[..., None, None] & (along < pool)
    return cell[..., None], is_in_window[..., None]
