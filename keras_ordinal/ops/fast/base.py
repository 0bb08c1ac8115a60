"""What every way of computing ordinal pooling provides."""

import abc

from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.fast import networks
from keras_ordinal.ops.regions import Regions

# A longer unrolled network takes XLA more than a second to compile.
MAX_NETWORK_CELLS = 64


class Method(abc.ABC):
    """Pooling in two steps: rank the cells, then weigh them.

    Ranks have no gradient, and given the ranks the output is linear in the input and in the
    weights. So derivatives of every order follow from `weigh`, with no gradient formula.
    """

    def __init__(self, regions: Regions) -> None:
        self.regions = regions

    def cells(self, x: Tensor, filler: float) -> list[Tensor]:
        """Return a (batch, *outputs, channels) tensor for each cell, with `filler` for none."""
        return self.regions.cells(self.regions.fill(x, filler))

    @abc.abstractmethod
    def rank(self, x: Tensor) -> list[Tensor]:
        """Return integer tensors that record the order of each region's cells."""

    @abc.abstractmethod
    def weigh(self, x: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        """Pool `x` as if its cells were in the order that `ranks` records."""

    def weigh_for_kernel(self, x: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        """As `weigh`, laid out so that its transpose in the weights is quick."""
        return self.weigh(x, weights, ranks)


def has_network(regions: Regions) -> bool:
    return regions.is_static and regions.length <= MAX_NETWORK_CELLS


def pool_by_network(
    regions: Regions, cells: list[Tensor], table: Tensor, exchange: networks.Exchange
) -> Tensor:
    """Return the output without ranks, in what XLA fuses into one pass. Not for differentiating."""
    by_rank = ops.unstack(regions.look_up(table), axis=-2)
    return sum(cell * w for cell, w in zip(networks.sort(cells, exchange), by_rank, strict=True))
