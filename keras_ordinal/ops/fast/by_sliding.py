"""The compiled method for windows in the mixed form."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops import mixed
from keras_ordinal.ops.fast import tiles
from keras_ordinal.ops.fast.by_mixing import ByMixing
from keras_ordinal.ops.fast.xla import materialize
from keras_ordinal.ops.regions import Regions, Window

# Each cell along an axis is a slice to compile.
MAX_SLIDING_CELLS = 32
_MAX_CELLS_AT_ONCE = 9
# Past this many windows over a cell, fetching the max and the min beats weighing every cell.
_MAX_OVERLAP = 9


class _Step(NamedTuple):
    regions: Regions
    cells: list[Tensor]
    result: Tensor


class BySliding(ByMixing):
    """Take a large window one axis at a time, so that 13 by 13 cells cost 26 steps and not 169.

    The first max of a window is in the first of its rows that holds the max, so ties hold too.
    """

    def statistics(self, x: Tensor) -> list[Tensor]:
        largest, smallest = (
            self._slide(x, ops.maximum, -math.inf),
            self._slide(x, ops.minimum, math.inf),
        )
        return [largest[-1].result, self._mean(x), smallest[-1].result]

    def rank(self, x: Tensor) -> list[Tensor]:
        largest, smallest = (
            self._slide(x, ops.maximum, -math.inf),
            self._slide(x, ops.minimum, math.inf),
        )
        first, last = _find(largest, first=True), _find(smallest, first=False)
        return [first, last, largest[-1].result, self._mean(x), smallest[-1].result]

    def weigh(self, x: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        regions, ends = self.regions, ranks[:2]
        if math.prod(tiles.reach(regions)) > _MAX_OVERLAP:
            largest, smallest = (self._fetch(x, cell) for cell in ends)
            return mixed.mix([largest, self._mean_by_pooling(x), smallest], weights)
        of_max, each, of_min = ops.unstack(weights)
        each = each / regions.real_counts(x.dtype)

        def weight_of(cell: np.ndarray, spread: tiles.Spread) -> Tensor:
            of_each = spread(each) if regions.is_padded else each
            first, last = map(spread, ends)
            return mixed.weight_of_cell(cell, first, last, of_max, of_each, of_min)

        return tiles.weighted_sum(regions, x, weight_of)

    @property
    def _windows(self) -> list[Window]:
        """Windows that one after another pool the same cells: one an axis, the last first."""
        window = self.regions.window
        assert window
        if self.regions.length <= _MAX_CELLS_AT_ONCE:
            return [window]

        def only(axis: int, numbers: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(n if i == axis else 1 for i, n in enumerate(numbers))

        axes = reversed(range(len(window.size)))
        return [Window(only(i, window.size), only(i, window.strides), window.padding) for i in axes]

    def _slide(self, x: Tensor, pair: Callable, filler: float) -> list[_Step]:
        steps: list[_Step] = []
        for window in self._windows:
            x = materialize(steps[-1].result) if steps else x
            regions = Regions(x, window)
            cells = regions.fused_cells(x, filler)
            steps.append(_Step(regions, cells, functools.reduce(pair, cells)))
        return steps

    def _mean(self, x: Tensor) -> Tensor:
        return self._slide(x, ops.add, 0.0)[-1].result / self.regions.real_counts(x.dtype)

    def _fetch(self, x: Tensor, cell: Tensor) -> Tensor:
        regions, filled = self.regions, self.regions.fill(x, 0.0)
        places = regions.places_when_filled()
        place = ops.take(places[0], cell) + places[:, 0].reshape(*regions.outputs, 1)
        rows = ops.reshape(filled, (-1, math.prod(filled.shape[1:-1]), regions.channels))
        place = ops.reshape(place, (-1, len(places), regions.channels))
        return ops.reshape(ops.take_along_axis(rows, place, axis=1), (-1, *cell.shape[1:]))

    def _mean_by_pooling(self, x: Tensor) -> Tensor:
        """In the transpose of `_mean`, XLA would work out the first step anew for each cell."""
        for window in self._windows:
            x = Regions(x, window).fill(x, 0.0)
            x = ops.average_pool(x, window.size, window.strides, "valid", "channels_last")
        return x * (self.regions.length / self.regions.real_counts(x.dtype))


def _find(steps: list[_Step], first: bool) -> Tensor:
    """Return the number of the first or the last cell that equals its window's result."""
    found, spacing = None, 1
    for regions, cells, result in steps:
        inner = [0] * len(cells) if found is None else regions.fused_cells(found, 0)
        candidates = [(cell, inner[i] + i * spacing) for i, cell in enumerate(cells)]
        (_, found), *others = candidates[::-1] if first else candidates
        for cell, number in others:
            found = ops.where(ops.equal(cell, result), number, found)
        found = materialize(ops.zeros_like(result, "int32") + found)
        spacing *= len(cells)
    return found
