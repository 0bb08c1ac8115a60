"""Small windows on PyTorch's CPU, where arithmetic on floats is the only quick operation.

`where`, `gather` and `scatter` take over ten times as long as an addition, and `torch.compile`
takes many seconds to start. So a comparison here gives floats, 0 or 1, to interpolate by.
"""

import functools
import math
from collections.abc import Iterator

import torch

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.torch.by_hand import ByHand
from keras_ordinal.ops.regions import lowest

# The elements that each thread takes in a sweep. So few stay in the cache from one to the next.
ELEMENTS_A_THREAD = 2**17


class BySwapping(ByHand):
    """Sort by swapping neighbours, and send the gradient back through the same swaps.

    The cells 5, 7, 5 take one swap to become 7, 5, 5. Undoing it on the ranks' weights a, b, c
    gives b, a, c, the cells' own. Equal neighbours never swap, so the earlier stays ahead.
    """

    def forward(self, x: Tensor, table: Tensor, for_gradients: bool) -> list[Tensor]:
        y = x.new_empty((len(x), *self.regions.outputs, self.regions.channels))
        by_rank = self._by_rank(table)
        for sorter, own_y, own_x in self._parts(y, x):
            torch.sum(sorter.sort(self._cells(own_x), False).mul_(by_rank), 0, out=own_y)
        return [y]

    def backward(self, dy: Tensor, x: Tensor, table: Tensor, *kept: Tensor) -> list[Tensor]:
        by_rank, dx = self._by_rank(table), x.new_empty(x.shape)
        dweights, spans = torch.zeros_like(by_rank), self._spans()
        for sorter, own_dy, own_x, own_dx in self._parts(dy.contiguous(), x, dx):
            # Sorting again takes less memory than keeping the swaps of a whole batch.
            ordered = sorter.sort(self._cells(own_x), True)
            dweights += ordered.mul_(own_dy).sum_to_size(by_rank.shape)
            torch.mul(by_rank, own_dy, out=ordered)
            own_dx.zero_()
            for cell, (places, windows) in zip(sorter.undo(), spans, strict=True):
                own_dx[:, *places].add_(cell[:, *windows])
        return [dx, self._to_table(dweights)]

    def _parts(self, y: Tensor, *others: Tensor) -> Iterator[tuple]:
        """Yield a sorter and a few samples of each tensor. `y` has the output's shape."""
        cells = self.regions.length
        samples = math.ceil(ELEMENTS_A_THREAD * torch.get_num_threads() / (cells * y[0].numel()))
        sorter = functools.cache(lambda shape: _Sorter(y.new_empty((2, cells, *shape))))
        for part in zip(*(tensor.split(samples) for tensor in (y, *others)), strict=True):
            yield sorter(part[0].shape), *part

    def _cells(self, x: Tensor) -> list[Tensor]:
        return self.regions.cells(self.regions.fill(x, lowest(x)))

    def _spans(self) -> list[tuple]:
        """Return, for each cell, where it lies in the input and the windows in which it is real."""
        outputs = self.regions.outputs
        return [
            (places, [slice(a, n - b) for (a, b), n in zip(missed, outputs, strict=True)])
            for places, missed in self.regions.clipped_cells()
        ]

    def _by_rank(self, table: Tensor) -> Tensor:
        """Return (cells, 1, *outputs, channels). Written out, it makes the inner loops long."""
        regions = self.regions
        shape = (1, *regions.outputs, regions.length, regions.channels)
        return regions.look_up(table).expand(shape).movedim(-2, 0).contiguous()

    def _to_table(self, dweights: Tensor) -> Tensor:
        """The transpose of `_by_rank`."""
        (counts, index), by_window = self.regions.counts, dweights.flatten(1, -2)
        if index is None:
            return by_window.sum(1)[None]
        table = by_window.new_zeros((len(by_window), len(counts), self.regions.channels))
        table.index_add_(1, torch.from_numpy(index).flatten(), by_window)
        for entry, count in enumerate(counts):
            table[count:, entry] = 0  # These ranks held the filler.
        return table.transpose(0, 1)


class _Sorter:
    """Odd-even transposition sort, to and fro between two (cells, ...) buffers.

    Making a view costs as much as a pass over it, so all are made once.
    """

    def __init__(self, buffers: Tensor) -> None:
        length = buffers.shape[1]
        self.unsorted, self.sorted = buffers[0], buffers[length % 2]
        sweeps = [[self._split(buffers[i], odd) for i in (odd, 1 - odd)] for odd in (0, 1)]
        self.sweeps = [sweeps[i % 2] for i in range(length)]

    @staticmethod
    def _split(cells: Tensor, start: int) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the pairs' first cells, their second cells, and the cells in no pair."""
        end = len(cells) - (len(cells) - start) % 2
        return cells[start:end:2], cells[start + 1 : end : 2], [*cells[:start], *cells[end:]]

    @functools.cached_property
    def swaps(self) -> list[Tensor]:
        return [a.new_empty(a.shape) for (a, _, _), _ in self.sweeps]

    def sort(self, cells: list[Tensor], to_undo: bool) -> Tensor:
        torch.stack(cells, out=self.unsorted)
        for i, ((a, b, rest), (larger, smaller, new_rest)) in enumerate(self.sweeps):
            if to_undo:
                torch.lt(a, b, out=self.swaps[i])
            torch.maximum(a, b, out=larger)
            torch.minimum(a, b, out=smaller)
            _copy(new_rest, rest)
        return self.sorted

    def undo(self) -> Tensor:
        """Take what `sorted` holds now back to the order that the cells came in."""
        for swap, (before, after) in zip(self.swaps[::-1], self.sweeps[::-1], strict=True):
            (a, b, rest), (old_a, old_b, old_rest) = after, before
            torch.lerp(a, b, swap, out=old_a)
            torch.lerp(b, a, swap, out=old_b)
            _copy(old_rest, rest)
        return self.unsorted


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
