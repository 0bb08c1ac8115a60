"""The compiled method for middling regions, which counts the cells that each cell outranks."""

import math

import numpy as np
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.methods.base import Method
from keras_ordinal.ops.xla import bitcast, materialize

_CHANNEL_BLOCK = 32
# A loop over more cells than this is no longer vectorized.
_CELLS_PER_LOOP = 100


class ByCounting(Method):
    """Compare all cells with each cell in turn: quadratic work, but in one vectorized loop."""

    def rank(self, x: Tensor) -> list[Tensor]:
        regions, length = self.regions, self.regions.length
        keys = _as_integers(regions.stack(regions.fill(x, -math.inf)))
        # A region's cells are read many times over. Rows far apart would evict each other.
        block = _CHANNEL_BLOCK if regions.channels % _CHANNEL_BLOCK == 0 else regions.channels
        blocks = regions.channels // block
        keys = ops.swapaxes(ops.reshape(keys, (-1, length, blocks, block)), 1, 2)
        keys = materialize(ops.reshape(keys, (-1, length, block)))
        # For integers, a >= b is a + 1 > b: one kind of comparison also settles ties.
        bonus = ops.convert_to_tensor(-np.tri(length, k=-1).T, keys.dtype)
        ranks = length - 1
        for start in range(0, length, _CELLS_PER_LOOP):
            beaten = sum(
                ops.cast(keys - bonus[:, j : j + 1] > keys[:, j : j + 1], "int32")
                for j in range(start, min(start + _CELLS_PER_LOOP, length))
            )
            ranks = materialize(ranks - beaten)
        ranks = ops.swapaxes(ops.reshape(ranks, (-1, blocks, length, block)), 1, 2)
        return [ops.reshape(ranks, (-1, *regions.outputs, length, regions.channels))]

    def weigh(self, x: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        regions, index = self.regions, self.regions.counts[1]
        index = None if index is None else index[..., None, None]
        own_weight = regions.weights_at(regions.table(weights), ranks[0], index)
        return ops.sum(regions.stack(regions.fill(x, 0.0)) * own_weight, axis=-2)


def _as_integers(x: Tensor) -> Tensor:
    """Map floats to integers in the same order, with -0.0 equal to 0.0."""
    dtype = f"int{np.dtype(ops.dtype(x)).itemsize * 8}"
    bits = bitcast(x, dtype)
    return ops.where(bits < 0, np.iinfo(dtype).min - bits, bits)
