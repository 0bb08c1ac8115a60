"""The compiled method for middling regions, which counts the cells that each cell outranks."""

import math

import numpy as np
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.fast.base import Method
from keras_ordinal.ops.fast.xla import bitcast, materialize

_CHANNEL_BLOCK = 64
# The steps of a turn are one pass over memory. XLA vectorizes no more than this many.
_STEPS_A_TURN = 100


class ByCounting(Method):
    """Compare each cell with all the others: quadratic work, but in one vectorized loop.

    The cells 5, 7, 5 make the ring 5 7 5 6 8 6. One step round it they meet 7, 5, 6, and two steps
    round 5, 6, 8. They are at least as large 1, 2 and 0 times, so their ranks are 1, 0, 2.
    """

    def rank(self, x: Tensor) -> list[Tensor]:
        regions, length = self.regions, self.regions.length
        keys = _as_integers(regions.stack(regions.fill(x, -math.inf)))
        # A region's cells are read many times over. Rows far apart would evict each other.
        block = math.gcd(regions.channels, _CHANNEL_BLOCK)
        blocks, size = regions.channels // block, length * block
        keys = ops.swapaxes(ops.reshape(keys, (-1, length, blocks, block)), 1, 2)
        # The cells twice over, so that each step round the ring is one contiguous slice. Past its
        # seam come the earlier cells, which win ties: for integers, a > b is a >= b + 1.
        ring = keys[:, :, None] + ops.convert_to_tensor([[[0]], [[1]]], keys.dtype)
        # Flattened afterwards, or XLA would work out each element's place by division.
        ring = ops.reshape(materialize(ring), (-1, 2 * size))
        own, turns = ring[:, :size], math.ceil((length - 1) / _STEPS_A_TURN)
        steps, rest = divmod(length - 1, turns)

        def count(others: Tensor, steps: int) -> Tensor:
            slices = (others[:, i * block : i * block + size] for i in range(1, steps + 1))
            return sum(ops.cast(own >= other, "int32") for other in slices)

        def turn(i: Tensor, ranks: Tensor) -> Tensor:
            shape = (ops.shape(ring)[0], size + steps * block)
            return ranks - count(ops.slice(ring, (0, (rest + i * steps) * block), shape), steps)

        ranks = ops.full_like(own, length - 1, "int32") - count(ring, rest)
        ranks = materialize(turn(0, ranks)) if turns == 1 else ops.fori_loop(0, turns, turn, ranks)
        # Put back in place once, rather than in each loop that reads them.
        ranks = materialize(ops.swapaxes(ops.reshape(ranks, (-1, blocks, length, block)), 1, 2))
        return [ops.reshape(ranks, (-1, *regions.outputs, length, regions.channels))]

    def weigh(self, x: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        regions, index = self.regions, self.regions.counts[1]
        index = None if index is None else index[..., None, None]
        own_weight = regions.weights_at(regions.table(weights), ranks[0], index)
        return ops.sum(regions.stack(regions.fill(x, 0.0)) * own_weight, axis=-2)


def _as_integers(x: Tensor) -> Tensor:
    """Map floats to integers in the same order, with -0.0 equal to 0.0.

    The bits of 1.0 are 0x3F800000, and -1.0 becomes minus that.
    """
    dtype = f"int{np.dtype(ops.dtype(x)).itemsize * 8}"
    bits = bitcast(x, dtype)
    return ops.where(bits < 0, np.iinfo(dtype).min - bits, bits)
