"""The definition itself, as the method for large regions and wherever nothing is compiled."""

from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops import definition
from keras_ordinal.ops.fast.base import Method
from keras_ordinal.ops.regions import lowest


class BySorting(Method):
    """Sort each region from largest to smallest, and take the weighted sum."""

    def rank(self, x: Tensor) -> list[Tensor]:
        # The filler is finite, or a numerics check would report it. No real cell may tie with it.
        real = x if self.regions.is_full else ops.maximum(x, lowest(x) * (1 - 2**-23))
        return [definition.order(self._rows(real, lowest(x)))]

    def weigh(self, x: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        order = ops.cast(ranks[0], "int32")  # It may have been kept in fewer bits.
        weights = self.regions.look_up(ops.swapaxes(self.regions.table(weights), -1, -2))
        return definition.weigh_and_sum(self._rows(x, 0.0), order, weights)

    def _rows(self, x: Tensor, filler: float) -> Tensor:
        """Return (batch, *outputs, channels, cells)."""
        return ops.swapaxes(self.regions.stack(self.regions.fill(x, filler)), -1, -2)
