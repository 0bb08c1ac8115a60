"""The mixed form for any region, and the compiled method for a global one."""

import functools
from collections.abc import Callable

from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops import mixed
from keras_ordinal.ops.fast.base import Method
from keras_ordinal.ops.regions import lowest

_FOLDS = 8


class ByMixing(Method):
    """Only two ranks matter: `rank` finds the cell that is the max and the cell that is the min.

    For the cells 7, 5, 7, 5, those are the cells 0 and 3. After them it returns the `statistics`,
    which it needed and which the kernel's gradient needs too.
    """

    def statistics(self, x: Tensor) -> list[Tensor]:
        """Return each region's max, mean and min. At a tie they have no sound gradient."""
        largest = self._reduce(ops.max, ops.maximum, self._stack(x, lowest(x)))
        smallest = self._reduce(ops.min, ops.minimum, self._stack(x, -lowest(x)))
        total = self._reduce(ops.sum, ops.add, self._stack(x, 0.0))
        if self.regions.mask is not None:
            has_cells = ops.any(self.regions.mask, axis=1)[:, None, None]
            largest, smallest = (ops.where(has_cells, end, 0.0) for end in (largest, smallest))
        return [largest, total / self.regions.real_counts(x.dtype), smallest]

    def rank(self, x: Tensor) -> list[Tensor]:
        regions, (largest, mean, smallest) = self.regions, self.statistics(x)
        cells = x[:, None] if regions.is_global else self._stack(x, 0.0)
        place, none = self._places(), regions.length
        early, late = place, place
        if not regions.is_full:
            is_real = regions.stack(regions.real_cells())
            early, late = ops.where(is_real, place, none), ops.where(is_real, place, -1)
        early = ops.where(ops.equal(cells, largest[..., None, :]), early, none)
        late = ops.where(ops.equal(cells, smallest[..., None, :]), late, -1)
        first = self._reduce(ops.min, ops.minimum, early)
        return [first, self._reduce(ops.max, ops.maximum, late), largest, mean, smallest]

    def weigh(self, x: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        per_region = [weights[1] / self.regions.real_counts(x.dtype), *ranks[:2]]
        each, first, last = (tensor[..., None, :] for tensor in per_region)
        weight = mixed.weight_of_cell(self._places(), first, last, weights[0], each, weights[2])
        return ops.sum(self._stack(x, 0.0) * weight, axis=-2)

    def weigh_for_kernel(self, x: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
        """This needs no `ranks`, and is not for differentiating in `x`."""
        return mixed.mix(ranks[2:] or self.statistics(x), weights)

    def _stack(self, x: Tensor, filler: float) -> Tensor:
        return self.regions.stack(self.regions.fill(x, filler))

    def _places(self) -> Tensor:
        return ops.arange(self.regions.length, dtype="int32")[:, None]

    def _reduce(self, reduce: Callable, pair: Callable, cells: Tensor) -> Tensor:
        """Reduce (..., cells, channels) over its cells. `pair` does the same to two tensors."""
        return reduce(cells, axis=-2)


class ByFolding(ByMixing):
    """XLA writes out all that a reduction reads, but fuses an operation on slices.

    So 17 cells are first folded as 8 slices of 2, and only those 2 and the last are reduced.
    """

    def _reduce(self, reduce: Callable, pair: Callable, cells: Tensor) -> Tensor:
        folds = min(_FOLDS, self.regions.length)
        size, rest = divmod(self.regions.length, folds)
        slices = (cells[..., i * size : (i + 1) * size, :] for i in range(folds))
        result = reduce(functools.reduce(pair, slices), axis=-2)
        return pair(result, reduce(cells[..., -rest:, :], axis=-2)) if rest else result
