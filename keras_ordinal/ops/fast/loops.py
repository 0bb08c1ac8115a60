"""Pooling and its gradients as plain loops, which Numba compiles once for all shapes.

The innermost loops run along the channels, and become vector instructions. Their indices are
unsigned, or Numba would check each for a negative value. Both forms take:

    x: (samples, cells, channels).
    layout: Where each region's real cells lie. See `_find_cells`.
    rows: The first region to pool and the one past the last, counted through all samples.
    y, dx, dweights: With an empty `dx`, the output goes to `y`, which has a row of channels for
        each region and starts at 0. Otherwise `y` holds the output's gradient, and the others are
        added to.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import uintp

type Array = np.ndarray
type Layout = tuple[Array, Array, Array]

_ZERO = np.float32(0)
_FILLER = np.uint32(2**32 - 1)  # the place of a cell that isn't there
_inlined = numba.njit(inline="always")


def _compiled(function: Callable) -> Callable:
    options: Any = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder can be written to, as in some containers.
        return numba.njit(**options)(function)


@_inlined
def _find_cells(row: Any, layout: Layout, places: Array) -> tuple[Any, Any]:
    """List a region's real cells in `places`, in row-major order. Return its sample and count.

    `bounds` has each region's start and end along three axes of these `sizes`. `mask` is empty,
    or the input has the last axis alone.
    """
    bounds, sizes, mask = layout
    sample, count = row // uintp(len(bounds)), 0
    region = row - sample * uintp(len(bounds))
    for i in range(bounds[region, 0, 0], bounds[region, 0, 1]):
        for j in range(bounds[region, 1, 0], bounds[region, 1, 1]):
            for k in range(bounds[region, 2, 0], bounds[region, 2, 1]):
                if not mask.size or mask[sample, k]:
                    places[count] = (i * sizes[1] + j) * sizes[2] + k
                    count += 1
    return sample, uintp(count)


@_compiled
def full(
    x: Array, layout: Layout, rows: tuple[int, int], y: Array, dx: Array, dweights: Array,
    weights: Array, entries: Array, stages: Array, lanes: int,
) -> None:  # fmt: skip
    """Copy out the cells of `lanes` channels, of one region or of several, and sort them at once.

    `weights` is (entries, ranks, channels), and each row has one of the `entries`. For the
    gradients a cell takes its place along: 5, 7, 5 sort as (7, 1), (5, 0), (5, 2), so the first
    weight goes to cell 1. Fillers start last, and no comparison moves them, even past a NaN.
    """
    length, together = weights.shape[1], max(lanes // x.shape[2], 1)
    cells, origins = np.empty(length * lanes, x.dtype), np.empty(length * lanes, np.uint32)
    places, found = np.empty(length, np.uint32), np.empty(2 * together, uintp)
    for first in range(rows[0], rows[1], together):
        regions = uintp(min(together, rows[1] - first))
        for offset in range(0, x.shape[2], lanes):
            low, width = uintp(offset), uintp(min(lanes, x.shape[2] - offset))
            for region in range(regions):
                sample, count = _find_cells(uintp(first) + region, layout, places)
                found[region], found[regions + region] = sample, count
                for cell in range(uintp(length)):
                    at, place = (cell * regions + region) * width, _FILLER
                    if cell < count:
                        place = places[cell]
                        for c in range(width):
                            cells[at + c] = x[sample, place, low + c]
                    else:
                        for c in range(width):
                            cells[at + c] = -np.inf
                    if dx.size:
                        for c in range(width):
                            origins[at + c] = place
            _sort(cells, origins, dx.size > 0, stages, length, regions * width)
            for region in range(regions):
                row, sample = uintp(first) + region, found[region]
                entry = entries[row]
                for rank in range(found[regions + region]):
                    at = (rank * regions + region) * width
                    if dx.size:
                        for c in range(width):
                            dweights[entry, rank, low + c] += cells[at + c] * y[row, low + c]
                        for c in range(width):
                            share = weights[entry, rank, low + c] * y[row, low + c]
                            dx[sample, origins[at + c], low + c] += share
                    else:
                        for c in range(width):
                            y[row, low + c] += cells[at + c] * weights[entry, rank, low + c]


@_inlined
def _sort(
    cells: Array, origins: Array, with_origins: bool, stages: Array, length: int, lanes: Any
) -> None:
    """Run `networks.stages` over (length, lanes) cells.

    Here and in `_exchange` it adds zeros that the compiler can't remove. Or a value that stays in
    place would be skipped by a masked store, which is several times slower on AMD's CPUs.
    """
    for stage in range(len(stages)):
        start, run, distance = stages[stage, 0], stages[stage, 1], stages[stage, 2]
        zero = np.uint32(distance < 0)
        for cell in range(start, length - distance, 2 * run):
            i, j = uintp(cell) * lanes, uintp(cell + distance) * lanes
            size = uintp(min(run, length - distance - cell)) * lanes
            if with_origins:
                for t in range(size):
                    a, b, p, q = cells[i + t], cells[j + t], origins[i + t], origins[j + t]
                    swap = (a < b) | ((a == b) & (p > q))
                    origins[i + t], origins[j + t] = (
                        (q if swap else p) + zero,
                        (p if swap else q) + zero,
                    )
                    cells[i + t], cells[j + t] = _exchange(a, b)
            else:
                for t in range(size):
                    cells[i + t], cells[j + t] = _exchange(cells[i + t], cells[j + t])


@numba.njit
def _exchange(a: Any, b: Any) -> tuple[Any, Any]:
    return (b if a < b else a) + _ZERO, a if a < b else b


@_compiled
def mixed(
    x: Array, layout: Layout, rows: tuple[int, int], y: Array, dx: Array, dweights: Array,
    shares: Array, length: int,
) -> None:  # fmt: skip
    """Keep each channel's running max, sum and min. `shares` is (3, channels).

    No region has more than `length` cells.
    """
    channels, places = uintp(x.shape[2]), np.empty(length, np.uint32)
    high, low = np.empty(channels, x.dtype), np.empty(channels, x.dtype)
    first, last = np.empty(channels, np.uint32), np.empty(channels, np.uint32)
    total, each = np.empty(channels, np.float64), np.empty(channels, x.dtype)
    for row in range(uintp(rows[0]), uintp(rows[1])):
        sample, count = _find_cells(row, layout, places)
        if not count:
            continue
        for c in range(channels):
            high[c], total[c], low[c], first[c], last[c] = -np.inf, 0, np.inf, places[0], places[0]
        state, inverse = (high, total, low, first, last), 1 / count
        if not dx.size:
            _scan(x, sample, places, np.int64(count), state, False)
            for c in range(channels):
                ends = high[c] * shares[0, c] + low[c] * shares[2, c]
                y[row, c] = ends + total[c] * inverse * shares[1, c]
            continue
        _scan(x, sample, places, np.int64(count), state, True)
        for c in range(channels):
            dweights[0, c] += y[row, c] * high[c]
            dweights[1, c] += y[row, c] * total[c] * inverse
            dweights[2, c] += y[row, c] * low[c]
            each[c] = y[row, c] * shares[1, c] * inverse
        for cell in range(count):
            place = places[cell]
            for c in range(channels):
                dx[sample, place, c] += each[c]
        for c in range(channels):
            dx[sample, first[c], c] += y[row, c] * shares[0, c]
            dx[sample, last[c], c] += y[row, c] * shares[2, c]


@_inlined
def _scan(x: Array, sample: Any, places: Array, count: Any, state: tuple, with_ends: bool) -> None:
    """Take four cells a pass, which saves most of the stores. The last pass may repeat a cell."""
    high, total, low, first, last = state
    for cell in range(0, count, 4):
        end = min(cell + 3, count - 1)
        four = places[cell], places[min(cell + 1, end)], places[min(cell + 2, end)], places[end]
        for c in range(uintp(x.shape[2])):
            largest, part, smallest, early, late = high[c], _ZERO, low[c], first[c], last[c]
            for k in range(4):
                value = x[sample, four[k], c]
                early = four[k] if value > largest else early
                late = four[k] if value <= smallest else late
                largest = value if value > largest else largest
                smallest = value if value < smallest else smallest
                part += value if cell + k <= end else _ZERO
            high[c], total[c], low[c] = largest, total[c] + part, smallest
            if with_ends:
                first[c], last[c] = early, late
