"""The mixed form, for any region."""

from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.fast.base import Method
from keras_ordinal.ops.regions import lowest


class ByMixing(Method):
    """Only two ranks matter: `rank` finds the cell that is the max and the cell that is the min."""

    def rank(self, x: Tensor) -> list[Tensor]:
        regions, place = self.regions, self._places()
        # The filler is finite, or a numerics check would report it. No real cell may tie with it.
        bound = -lowest(x) * (1 - 2**-23)
        x = x if regions.is_full else ops.clip(x, -bound, bound)
        high, low = (regions.stack(regions.fill(x, s * lowest(x))) for s in (1, -1))
        is_max = ops.equal(high, ops.max(high, axis=-2, keepdims=True))
        is_min = ops.equal(low, ops.min(low, axis=-2, keepdims=True))
        return [
            ops.min(ops.where(is_max, place, regions.length), axis=-2, keepdims=True),
            ops.max(ops.where(is_min, place, -1), axis=-2, keepdims=True),
        ]

    def weigh(self, x: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        regions = self.regions
        count = ops.maximum(ops.cast(regions.counts[0], weights.dtype), 1)
        weight = weights[1] / regions.look_up(count[:, None, None])
        for share, cell in zip((weights[0], weights[2]), ranks, strict=True):
            weight = weight + ops.cast(ops.equal(self._places(), cell), weights.dtype) * share
        return ops.sum(regions.stack(regions.fill(x, 0.0)) * weight, axis=-2)

    def _places(self) -> Tensor:
        return ops.arange(self.regions.length, dtype="int32")[:, None]
