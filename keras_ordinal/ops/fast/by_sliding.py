"""The compiled method for windows in the mixed form."""

import functools
import math
from collections.abc import Callable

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


class BySliding(ByMixing):
    """Take a large window one axis at a time, so that 13 by 13 cells cost 26 steps and not 169.

    The first max of a window is in the first of its rows that holds the max, so ties hold too.
    """

    def statistics(self, x: Tensor) -> list[Tensor]:
        return [
            self._slide(x, pair, filler)[-1]
            for pair, filler in [(ops.maximum, -math.inf), (ops.add, 0.0), (ops.minimum, math.inf)]
        ]

    def rank(self, x: Tensor) -> list[Tensor]:
        return [self._find(x, ops.maximum, -math.inf), self._find(x, ops.minimum, math.inf)]

    def weigh(self, x: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        regions = self.regions
        if math.prod(tiles.reach(regions)) > _MAX_OVERLAP:
            largest, smallest = (self._fetch(x, cell) for cell in ranks)
            return self.mix([largest, self._sum(x), smallest], weights)
        mean = self._per_cell(weights[1])

        def weight_of(cell: np.ndarray, spread: tiles.Spread) -> Tensor:
            own_mean = spread(mean) if regions.is_padded else mean
            return mixed.weight_of_cell(cell, *map(spread, ranks), weights[0], own_mean, weights[2])

        return tiles.weighted_sum(regions, x, weight_of)

    @functools.cached_property
    def _steps(self) -> list[Window]:
        """Windows that one after another make up the whole, the last axis first."""
        window = self.regions.window
        assert window
        if self.regions.length <= _MAX_CELLS_AT_ONCE:
            return [window]
        return [window.along(axis) for axis in reversed(range(len(window.size)))]

    def _cells(self, x: Tensor, step: Window, filler: float) -> list[Tensor]:
        return Regions(x, step).fused_cells(x, filler)

    def _slide(self, x: Tensor, pair: Callable, filler: float) -> list[Tensor]:
        """Return `x`, and then the result of each step."""
        results = [x]
        for step in self._steps:
            result = functools.reduce(pair, self._cells(results[-1], step, filler))
            results.append(result if step is self._steps[-1] else materialize(result))
        return results

    def _find(self, x: Tensor, pair: Callable, filler: float) -> Tensor:
        """Return the number of the first cell that is the max, or of the last that is the min."""
        results, found, spacing = self._slide(x, pair, filler), None, 1
        for step, before, best in zip(self._steps, results, results[1:], strict=False):
            cells = self._cells(before, step, filler)
            inner = [0] * len(cells) if found is None else self._cells(found, step, 0)
            numbers = [number + i * spacing for i, number in enumerate(inner)]
            candidates = list(zip(cells, numbers, strict=True))
            (_, found), *others = candidates[::-1] if filler < 0 else candidates
            for cell, number in others:
                found = ops.where(ops.equal(cell, best), number, found)
            found = materialize(ops.cast(found, "int32") + ops.zeros_like(best, "int32"))
            spacing *= len(cells)
        return found

    def _fetch(self, x: Tensor, cell: Tensor) -> Tensor:
        regions, filled = self.regions, self.regions.fill(x, 0.0)
        places = regions.places_when_filled()
        place = ops.take(places[0], cell) + places[:, 0].reshape(*regions.outputs, 1)
        rows = ops.reshape(filled, (-1, math.prod(filled.shape[1:-1]), regions.channels))
        place = ops.reshape(place, (-1, len(places), regions.channels))
        return ops.reshape(ops.take_along_axis(rows, place, axis=1), (-1, *cell.shape[1:]))

    def _sum(self, x: Tensor) -> Tensor:
        for step in self._steps:
            x = Regions(x, step).fill(x, 0.0)
            x = ops.average_pool(x, step.size, step.strides, "valid", "channels_last")
        return x * self.regions.length
