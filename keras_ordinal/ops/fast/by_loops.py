"""The method for a CPU that Python can be called on: each thread loops over some of the regions."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ordinal._types import Tensor
from keras_ordinal.ops.fast import networks
from keras_ordinal.ops.regions import Regions, Window, lay_out

# Less work than this doesn't pay for starting a thread.
MIN_CELLS_A_THREAD = 2**17
# Up to so many cells a region, so many channels are sorted at once. They should stay in a cache.
_LANES = {2**8: 256, 2**14: 32, math.inf: 16}
_AXES = 3


def table_for(regions: Regions, weights: Tensor, form: str) -> Tensor:
    """Return the weights as `ByLoops` takes them, by operations that have a gradient."""
    return regions.table(weights) if form == "full" else weights


def entries_for(regions: Regions, form: str) -> Tensor:
    """Return each region's index into that table."""
    index = regions.counts[1] if form == "full" else None
    return np.zeros((), "int32") if index is None else index


@dataclass(frozen=True)
class ByLoops:
    """Takes and returns NumPy arrays, of any size."""

    window: Window | None
    form: str
    threads: int

    def value(self, x: np.ndarray, table: np.ndarray, entries: Any, mask: Any = None) -> np.ndarray:
        outputs = _bounds(self.window, x.shape[1:-1])[0]
        y = np.zeros((len(x), *outputs, x.shape[-1]), x.dtype)
        self._run(x, table, entries, mask, y, np.zeros(0, x.dtype))
        return y

    def gradients(
        self, dy: np.ndarray, x: np.ndarray, table: np.ndarray, entries: Any, mask: Any = None
    ) -> list[np.ndarray]:
        """Return those of `x` and `table`."""
        dx = np.zeros(x.shape, x.dtype)
        return [dx, self._run(x, table, entries, mask, dy, dx).astype(x.dtype)]

    def _run(self, x: Any, table: Any, entries: Any, mask: Any, y: Any, dx: Any) -> np.ndarray:
        from keras_ordinal.ops.fast import loops  # Numba takes half a second to import.

        dtable = np.zeros(table.shape)  # It may sum millions of terms, so in 64 bits.
        if not x.size or not y.size:
            return dtable
        outputs, bounds, sizes = _bounds(self.window, x.shape[1:-1])
        cells, channels = math.prod(x.shape[1:-1]), x.shape[-1]
        length = math.prod(self.window.size) if self.window else cells
        shape = len(x), *outputs, channels
        entries = np.broadcast_to(entries, shape[:-1]).astype("uint32").ravel()
        # The loops check no index, so a wrong shape must fail here.
        mask = np.zeros(0, bool) if mask is None else np.broadcast_to(mask, x.shape[:2])
        y = y if y.shape == shape else np.broadcast_to(y, shape)
        layout = bounds, sizes, _plain(mask, -1, cells)
        x, dx = (_plain(array, -1, cells, channels) for array in (x, dx))
        y, table = _plain(y, -1, channels), _plain(table, *table.shape)
        # Windows that overlap add to the same cells of `dx`, so a thread takes whole samples.
        unit = len(bounds) if dx.size else 1
        jobs = min(self.threads, len(y) // unit, math.ceil(y.size * length / MIN_CELLS_A_THREAD))

        def run(job: int) -> tuple[slice, np.ndarray]:
            rows = tuple(len(y) // unit * n // jobs * unit for n in (job, job + 1))
            if self.form == "mixed":
                loops.mixed(x, layout, rows, y, dx, own := np.zeros(table.shape), table, length)
                return slice(None), own
            # With a mask the table has an entry for each sample, and a thread needs only its own.
            used = entries[slice(*rows)]
            part = slice(used.min(), used.max() + 1)
            own = np.zeros(table[part].shape)
            lanes = next(lanes for most, lanes in _LANES.items() if length <= most)
            stages = np.array([*networks.stages(length)], "int64").reshape(-1, 3)
            loops.full(
                x, layout, rows, y, dx, own, table[part], entries - part.start, stages, lanes
            )
            return part, own

        with ThreadPoolExecutor(jobs) as pool:
            others = pool.map(run, range(1, jobs))
            for part, own in [run(0), *others]:
                if dx.size:
                    dtable[part] += own
        return dtable


def _plain(array: np.ndarray, *shape: int) -> np.ndarray:
    """Numba would compile again for an array that is strided or read-only."""
    return np.require(array, requirements=["C", "W", "A"]).reshape(shape)


@functools.lru_cache(maxsize=64)
def _bounds(window: Window | None, sizes: tuple[int, ...]) -> tuple[list[int], Any, Any]:
    """Return the output's sizes, and the `bounds` and `sizes` that the loops take."""
    spans = [np.array([[0, size]]) for size in sizes]
    if window:
        for axis, (size, pool, stride) in enumerate(
            zip(sizes, window.size, window.strides, strict=True)
        ):
            windows, (pad, _) = lay_out(size, pool, stride, window.padding)
            spans[axis] = np.clip(np.arange(windows)[:, None] * stride - pad + [0, pool], 0, size)
    missing = _AXES - len(sizes)
    first, second, third = [np.array([[0, 1]])] * missing + spans
    grid = np.stack(np.broadcast_arrays(first[:, None, None], second[:, None], third), axis=-2)
    bounds = grid.reshape(-1, _AXES, 2).astype("int32", order="C")
    return [len(span) for span in spans], bounds, np.array((1,) * missing + sizes)
