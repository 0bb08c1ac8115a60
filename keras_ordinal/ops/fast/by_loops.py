"""The method for a CPU that Python can be called on: each thread loops over some of the regions."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ordinal._types import Tensor
from keras_ordinal.ops.fast import networks
from keras_ordinal.ops.mixed import NUM_SHARES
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
    """Takes and returns NumPy arrays, of any size. The loops check no index, so this does."""

    window: Window | None
    form: str
    threads: int

    def value(self, x: np.ndarray, table: np.ndarray, entries: Any, mask: Any = None) -> np.ndarray:
        spans = _spans(self.window, x.shape[1:-1])
        y = np.zeros((len(x), *map(len, spans), x.shape[-1]), x.dtype)
        self._run(spans, x, table, entries, mask, y, np.zeros(0, x.dtype))
        return y

    def gradients(
        self, dy: np.ndarray, x: np.ndarray, table: np.ndarray, entries: Any, mask: Any = None
    ) -> list[np.ndarray]:
        """Return those of `x` and `table`."""
        spans, dx = _spans(self.window, x.shape[1:-1]), np.zeros(x.shape, x.dtype)
        if dy.shape != (shape := (len(x), *map(len, spans), x.shape[-1])):
            dy = np.broadcast_to(dy, shape)
        return [dx, self._run(spans, x, table, entries, mask, dy, dx).astype(x.dtype)]

    def _run(
        self, spans: list, x: Any, table: Any, entries: Any, mask: Any, y: Any, dx: Any
    ) -> np.ndarray:
        from keras_ordinal.ops.fast import loops  # Numba takes half a second to import.

        dtable = np.zeros(table.shape)  # It may sum millions of terms, so in 64 bits.
        if not x.size or not y.size:
            return dtable
        cells, channels = math.prod(x.shape[1:-1]), x.shape[-1]
        length = math.prod(self.window.size) if self.window else cells
        if table.shape[-2:] != (length if self.form == "full" else NUM_SHARES, channels):
            raise ValueError(f"The pooling was traced for another shape. Received: {x.shape}")
        entries = np.broadcast_to(entries, y.shape[:-1]).astype("uint32").ravel()
        mask = np.zeros(0, bool) if mask is None else np.broadcast_to(mask, x.shape[:2])
        bounds, sizes = _on_three_axes(spans, x.shape[1:-1])
        layout = bounds, sizes, _plain(mask, -1, cells)
        # Windows that overlap add to the same cells of `dx`, so a thread takes whole samples.
        units = len(x) if dx.size else len(entries)
        jobs = min(self.threads, units, math.ceil(y.size * length / MIN_CELLS_A_THREAD))
        x, dx = (_plain(array, -1, cells, channels) for array in (x, dx))
        y, table = _plain(y, -1, channels), _plain(table, *table.shape)

        def run(job: int) -> tuple[slice, np.ndarray]:
            rows = tuple(units * n // jobs * (len(y) // units) for n in (job, job + 1))
            if self.form == "mixed":
                loops.mixed(x, layout, rows, y, dx, own := np.zeros(table.shape), table, length)
                return slice(None), own
            # With a mask the table has an entry for each sample, and a thread needs only its own.
            used = entries[slice(*rows)]
            part = slice(used.min(), used.max() + 1)
            own, weights = np.zeros(table[part].shape), (table[part], entries - part.start)
            lanes = next(lanes for most, lanes in _LANES.items() if length <= most)
            stages = np.array([*networks.stages(length)], "int64").reshape(-1, 3)
            loops.full(x, layout, rows, y, dx, own, *weights, stages, lanes)
            return part, own

        for part, own in _in_threads(run, jobs):
            if dx.size:
                dtable[part] += own
        return dtable


def _in_threads(run: Callable[[int], Any], jobs: int) -> list:
    """Return each job's result. No thread outlives the call, so a process can fork."""
    with ThreadPoolExecutor(jobs) as pool:
        results: list[Callable] = [functools.partial(run, job) for job in range(jobs)]
        try:
            for job in range(1, jobs):
                results[job] = pool.submit(run, job).result
        except RuntimeError as error:
            if "shutdown" not in str(error):  # Once the main thread has ended, no pool takes work.
                raise
        return [result() for result in results]


def _plain(array: np.ndarray, *shape: int) -> np.ndarray:
    """Numba would compile again for an array that is strided or read-only."""
    return np.require(array, requirements=["C", "W", "A"]).reshape(shape)


def _spans(window: Window | None, sizes: tuple[int, ...]) -> list[np.ndarray]:
    """Return, for each axis, where each window's real cells start and end."""
    if window is None:
        return [np.array([[0, size]]) for size in sizes]
    spans = []
    for size, pool, stride in zip(sizes, window.size, window.strides, strict=True):
        windows, (pad, _) = lay_out(size, pool, stride, window.padding)
        spans.append((np.arange(windows)[:, None] * stride - pad + [0, pool]).clip(0, size))
    return spans


def _on_three_axes(spans: list[np.ndarray], sizes: tuple[int, ...]) -> list[np.ndarray]:
    """Return the `bounds` and `sizes` that the loops take."""
    missing = _AXES - len(sizes)
    spans = [np.array([[0, 1]])] * missing + spans
    bounds = np.empty((*map(len, spans), _AXES, 2), "int32")
    for axis, span in enumerate(spans):
        bounds[..., axis, :] = span.reshape(-1, *[1] * (_AXES - 1 - axis), 2)
    return [bounds.reshape(-1, _AXES, 2), np.array((1,) * missing + sizes, "int64")]
