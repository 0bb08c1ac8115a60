"""The compiled method for small windows, which keeps a window's ranks in one or two integers."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.fast import networks
from keras_ordinal.ops.fast.base import Method
from keras_ordinal.ops.fast.xla import materialize

MAX_PACKED_CELLS = 16
_BITS = 4
_PER_WORD = 32 // _BITS
# Past this many selections an element, gathering its weight is quicker.
_MAX_SELECTIONS = 36
# Each band of the kernel's gradient unrolls a window's cells once more.
_MAX_BANDED_CELLS = 40


class ByPacking(Method):
    """XLA gives each loop one output, so packed ranks cost one pass rather than one a cell.

    `weigh` and `weigh_for_kernel` compute the same thing. Each is laid out so that its
    transpose is a single pass: the first for the input's gradient, the second for the kernel's.
    """

    def cells(self, x: Tensor, filler: float) -> list[Tensor]:
        return self.regions.fused_cells(x, filler)

    def rank(self, x: Tensor) -> list[Tensor]:
        ranks = networks.rank(self.cells(x, -math.inf))
        groups = [ranks[start : start + _PER_WORD] for start in range(0, len(ranks), _PER_WORD)]
        words = [sum(rank * (1 << _BITS * i) for i, rank in enumerate(group)) for group in groups]
        return [materialize(word) for word in words]

    def weigh(self, x: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        """Weigh the cells where they lie.

        The input is cut into tiles one stride wide. A window covers a few tiles along each
        axis, so the output is a sum over those few offsets.
        """
        regions = self.regions
        reach = [math.ceil(k / s) for k, s in zip(regions.pool_size, regions.strides, strict=True)]
        tiles = self._tiles(regions.fill(x, 0.0), reach)
        table, index = materialize(regions.table(weights)), regions.counts[1]
        selects = index is None and regions.length * math.prod(reach) <= _MAX_SELECTIONS
        within_tile = tuple(range(2, 2 * len(reach) + 1, 2))
        total = 0
        for offset in itertools.product(*map(range, reach)):
            pads = [(0, 0), *((o, r - 1 - o) for o, r in zip(offset, reach, strict=True)), (0, 0)]
            cell, is_in_window = self._cells_of_tile(offset)
            rank = _unpack([ops.expand_dims(ops.pad(w, pads), within_tile) for w in ranks], cell)
            if selects:
                weight = networks.choose(rank, ops.unstack(table[0]))
            elif index is None:
                weight = regions.weights_at(table, rank, None)
            else:
                tile_index = ops.expand_dims(ops.pad(index[..., None], pads), within_tile)
                weight = regions.weights_at(table, rank, tile_index)
            weighted = tiles * weight
            if not is_in_window.all():
                weighted = ops.where(is_in_window, weighted, 0.0)
            windows = [slice(o, o + n) for o, n in zip(offset, regions.outputs, strict=True)]
            total += ops.sum(weighted, axis=within_tile)[(slice(None), *windows)]
        return total

    def _tiles(self, x: Tensor, reach: Sequence[int]) -> Tensor:
        """Return (batch, tiles, stride, tiles, stride, ..., channels)."""
        regions = self.regions
        axes = [
            (n + r - 1, s) for n, r, s in zip(regions.outputs, reach, regions.strides, strict=True)
        ]
        x = x[(slice(None), *(slice(n * s) for n, s in axes))]
        missing = [(0, n * s - size) for (n, s), size in zip(axes, x.shape[1:-1], strict=True)]
        x = ops.pad(x, [(0, 0), *missing, (0, 0)])
        return ops.reshape(x, (-1, *itertools.chain(*axes), regions.channels))

    def _cells_of_tile(self, offset: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Number a tile's cells as a window does that starts `offset` tiles before it."""
        cell, is_in_window = np.zeros((), "int32"), np.ones((), "bool")
        for tile, pool, stride in zip(
            offset, self.regions.pool_size, self.regions.strides, strict=True
        ):
            along = tile * stride + np.arange(stride, dtype="int32")
            cell = cell[..., None, None] * pool + np.minimum(along, pool - 1)
            is_in_window = is_in_window[..., None, None] & (along < pool)
        return cell[..., None], is_in_window[..., None]

    def weigh_for_kernel(self, x: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        regions = self.regions
        cells = [cell[..., None, :] for cell in self.cells(x, 0.0)]
        order = [materialize(word)[..., None, :] for word in _invert(ranks, regions.length)]
        cell = _unpack(order, np.arange(regions.length)[:, None])
        # Bands of rows share one copy of the weights, so the transpose adds the bands up as it
        # goes, and writes that much less for the gradient's sum to read.
        rows = regions.outputs[0]
        height = (
            math.ceil(rows / (_MAX_BANDED_CELLS // regions.length)) if regions.is_full else rows
        )
        # The condition always holds. It keeps XLA from moving the product into that sum, where it
        # runs up to 30 times slower.
        always = cell[:, :height] < MAX_PACKED_CELLS
        band = ops.where(always, regions.look_up(regions.table(weights)), 0.0)
        weights = ops.concatenate([band] * math.ceil(rows / height), axis=1)[:, :rows]
        return ops.sum(networks.choose(cell, cells) * weights, axis=-2)


def _unpack(words: Sequence[Tensor], place: Tensor) -> Tensor:
    """Return the entries of `words` at the NumPy indices `place`."""
    word = networks.choose(ops.convert_to_tensor(place // _PER_WORD, "int32"), words)
    shift = ops.convert_to_tensor(place % _PER_WORD * _BITS, "int32")
    return ops.bitwise_and(ops.right_shift(word, shift), MAX_PACKED_CELLS - 1)


def _invert(words: Sequence[Tensor], length: int) -> list[Tensor]:
    """Turn each cell's rank into each rank's cell, packed the same way."""
    inverse = [ops.zeros_like(word) for word in words]
    for cell in range(1, length):
        rank = _unpack([words[cell // _PER_WORD]], np.array(cell % _PER_WORD))
        shift = ops.bitwise_and(rank, _PER_WORD - 1) * _BITS
        entry = ops.left_shift(ops.full_like(rank, cell), shift)
        for i in range(len(words)):
            inverse[i] += ops.where((rank >= _PER_WORD) == bool(i), entry, 0)
    return inverse
