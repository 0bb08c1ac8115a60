"""One pooling, described so that a backend can compile it and cache the result."""

import functools
import math
from dataclasses import dataclass, replace

from keras_ordinal._types import Tensor
from keras_ordinal.ops.fast.base import Method, has_network, pool_by_network
from keras_ordinal.ops.fast.by_counting import ByCounting
from keras_ordinal.ops.fast.by_mixing import ByFolding, ByMixing
from keras_ordinal.ops.fast.by_packing import MAX_PACKED_CELLS, ByPacking
from keras_ordinal.ops.fast.by_reducing import ByReducing
from keras_ordinal.ops.fast.by_sliding import MAX_SLIDING_CELLS, BySliding
from keras_ordinal.ops.fast.by_sorting import BySorting
from keras_ordinal.ops.fast.networks import select_exchange
from keras_ordinal.ops.fast.xla import materialize
from keras_ordinal.ops.regions import Regions, Window, lowest

# Counting is quadratic, and past here it compiles too slowly to be worth it.
MAX_COUNTED_CELLS = 400
# A call from a graph into Python takes about a millisecond, which samples of so few cells feel.
_SMALL_SAMPLE = 2**13


@dataclass(frozen=True)
class Plan:
    """The steps of one pooling, as pure functions of tensors."""

    window: Window | None
    method: type[Method]
    compiled: bool
    on_gpu: bool
    has_network: bool = False  # whether the output needs no ranks
    is_bulky: bool = False  # whether it keeps so much for each cell that a batch is best split
    form: str = "full"
    in_loops: bool = False  # whether `ByLoops` does the work, and `method` only stands by

    @property
    def needs_ranks(self) -> bool:
        """Whether `value` reads its `ranks`. If not, it has no sound gradient."""
        return self.form == "full" and not self.has_network

    def rank(self, x: Tensor, mask: Tensor) -> list[Tensor]:
        return self.method(Regions(x, self.window, mask)).rank(x)

    def value(self, x: Tensor, mask: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        regions = Regions(x, self.window, mask)
        if self.form == "mixed":
            return self.kernel_tangent(x, mask, weights, ranks)
        if self.has_network:
            cells, table = self.method(regions).cells(x, lowest(x)), regions.table(weights)
            # Fused into the caller's own loops, a long network can take XLA minutes to compile.
            return materialize(pool_by_network(regions, cells, table, select_exchange))
        return self.method(regions).weigh(x, weights, ranks)

    def input_tangent(
        self, dx: Tensor, mask: Tensor, weights: Tensor, ranks: list[Tensor]
    ) -> Tensor:
        """Return how the output moves with `dx`. Its transpose is the input's gradient."""
        return self.method(Regions(dx, self.window, mask)).weigh(dx, weights, ranks)

    def kernel_tangent(
        self, x: Tensor, mask: Tensor, dweights: Tensor, ranks: list[Tensor]
    ) -> Tensor:
        """The same for `dweights`."""
        return self.method(Regions(x, self.window, mask)).weigh_for_kernel(x, dweights, ranks)


def choose(
    regions: Regions, compiled: bool, on_gpu: bool, form: str = "full", calls_python: bool = False
) -> Plan:
    """Pick the method, from the number of cells in a region and from what will run it.

    `compiled` says whether XLA may be used, and `calls_python` whether the loops may.
    """
    # Padding of unknown size gives each window weights of its own, which take much memory.
    can_loop = form == "mixed" or regions.is_static or not regions.is_padded
    if calls_python and not on_gpu and can_loop and not (compiled and _suits_xla(regions)):
        return replace(choose(regions, False, on_gpu, form), in_loops=True)
    plan = functools.partial(Plan, regions.window, compiled=compiled, on_gpu=on_gpu)
    if form == "mixed":
        if compiled and not regions.is_global and max(regions.pool_size) <= MAX_SLIDING_CELLS:
            return plan(BySliding, form=form)
        method = ByFolding if compiled and not on_gpu else ByMixing
        return plan(method, form=form, is_bulky=compiled and not regions.is_global)
    if not compiled or regions.length > MAX_COUNTED_CELLS:
        return plan(BySorting, is_bulky=compiled)
    if regions.length <= MAX_PACKED_CELLS:
        return plan(ByPacking, has_network=True)
    # Counted global pooling is too quick to pay for the copies that parts take.
    is_bulky = not regions.is_global
    if on_gpu:
        return plan(ByReducing, is_bulky=is_bulky)
    return plan(ByCounting, has_network=has_network(regions), is_bulky=is_bulky)


def _suits_xla(regions: Regions) -> bool:
    """Whether its steps are enough quicker than the loops' to be worth its time to compile."""
    if regions.is_padded and regions.has_overlap:
        return False
    if regions.length <= MAX_PACKED_CELLS:
        return True
    sample = math.prod(regions.outputs) * regions.length * regions.channels
    return has_network(regions) and sample <= _SMALL_SAMPLE
