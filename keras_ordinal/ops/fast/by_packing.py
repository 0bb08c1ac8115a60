"""The compiled method for small windows, which keeps a window's ranks in one or two integers."""

import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.fast import networks, tiles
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
    The cells 5, 7, 5, 9 have the ranks 2, 1, 3, 0. Packed from the right, those are 0x0312.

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
        regions = self.regions
        table, index = materialize(regions.table(weights)), regions.counts[1]
        selections = regions.length * math.prod(tiles.reach(regions))

        def weight_of(cell: np.ndarray, spread: tiles.Spread) -> Tensor:
            rank = _unpack(list(map(spread, ranks)), cell)
            if index is not None:
                return regions.weights_at(table, rank, spread(index[..., None]))
            if selections <= _MAX_SELECTIONS:
                return networks.choose(rank, ops.unstack(table[0]))
            return regions.weights_at(table, rank, None)

        return tiles.weighted_sum(regions, x, weight_of)

    def weigh_for_kernel(self, x: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        regions = self.regions
        cells = [cell[..., None, :] for cell in self.cells(x, 0.0)]
        order = [materialize(word)[..., None, :] for word in _invert(ranks, regions.length)]
        cell = _unpack(order, np.arange(regions.length)[:, None])
        # Bands of rows share one copy of the weights, so the transpose adds the bands up as it
        # goes, and writes that much less for the gradient's sum to read: a tenth, for 2x2 windows.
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
    """Turn each cell's rank into each rank's cell, packed the same way: 0x0312 into 0x2013."""
    inverse = [ops.zeros_like(word) for word in words]
    for cell in range(1, length):
        rank = _unpack([words[cell // _PER_WORD]], np.array(cell % _PER_WORD))
        shift = ops.bitwise_and(rank, _PER_WORD - 1) * _BITS
        entry = ops.left_shift(ops.full_like(rank, cell), shift)
        for i in range(len(words)):
            inverse[i] += ops.where((rank >= _PER_WORD) == bool(i), entry, 0)
    return inverse
