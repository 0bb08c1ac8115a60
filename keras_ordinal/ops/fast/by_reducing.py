"""Counting for a GPU, where XLA takes minutes to compile an unrolled network or loop."""

import math

from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.fast.by_counting import ByCounting
from keras_ordinal.ops.fast.xla import materialize


class ByReducing(ByCounting):
    """Count the cells that outrank each cell as a sum over an axis: a few operations at any size.

    For the cells 5, 7, 5, the first is outranked by the 7 alone, and the last by both the others.
    So the ranks are 1, 0, 2.
    """

    def rank(self, x: Tensor) -> list[Tensor]:
        regions, length = self.regions, self.regions.length
        cells = regions.stack(regions.fill(x, -math.inf))
        own = ops.reshape(cells, (-1, 1, length, regions.channels))
        # XLA shares a sum of 32 terms or more among threads, but runs two short ones in each.
        inner = math.ceil(math.sqrt(length))
        outer = math.ceil(length / inner)
        spare = [(0, 0), (0, inner * outer - length), (0, 0), (0, 0)]
        others = ops.pad(ops.swapaxes(own, 1, 2), spare, constant_values=-math.inf)
        place = ops.arange(inner * outer, dtype="int32")[:, None]
        outranks = ops.where(place[:, None] < place[:length], others >= own, others > own)
        flat = ops.reshape(outranks, (-1, outer, inner, length * regions.channels))
        # The minimum changes no count. It keeps the two sums from being merged into one.
        ranks = ops.sum(ops.minimum(ops.sum(ops.cast(flat, "int32"), axis=2), inner), axis=1)
        ranks = materialize(ops.cast(ranks, "uint8" if length <= 256 else "int32"))
        shape = (-1, *regions.outputs, length, regions.channels)
        return [ops.cast(ops.reshape(ranks, shape), "int32")]
