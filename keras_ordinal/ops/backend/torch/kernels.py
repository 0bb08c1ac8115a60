"""Ranking by counting, as Triton kernels.

A lane is one channel of one region. It holds `BLOCK` cells in registers at a time, so the code to
compile is as short for 400 cells as for 16. Nothing is scattered, so every run gives the same bits.

| tensor | shape | holds |
|---|---|---|
| `x` | (samples, size, channels) | the input |
| `y` | (samples, regions, channels) | the output |
| `ranks` | (samples, regions, CELLS, channels) | each cell's rank |
| `places` | (regions, CELLS) | each cell's place in `x`, or -1 for padding |
| `uses` | (size, USES) | where each place stands in the flat `places`, or -1 |
| `table` | (counts, CELLS, channels) | the weights for each number of real cells |
| `rows` | (regions,) | each region's entry of `table` |
"""

import triton
import triton.language as tl

# One compilation serves all sizes.
_kernel = triton.jit(do_not_specialize=["samples", "groups", "size", "regions"])


@triton.jit
def nothing():
    """Shows, at little cost, whether Triton can compile and launch."""


@triton.jit
def _lanes(rows, channels, LANES: tl.constexpr, INDEX: tl.constexpr):
    """Return each lane's number, row and channel. Spare lanes repeat the last one's work."""
    lane = tl.program_id(0).to(INDEX) * LANES + tl.arange(0, LANES)
    lane = tl.minimum(lane, rows.to(INDEX) * channels - 1)
    return lane, lane // channels, lane % channels


@triton.jit
def _cell(x, places, i, channels, filler, CELLS: tl.constexpr, PADDED: tl.constexpr):
    """Return cell `i` of each lane's region, or else `filler`, and whether there is such a cell."""
    place = tl.load(places + tl.minimum(i, CELLS - 1))
    is_real = tl.full(place.shape, i, tl.int32) < CELLS
    if PADDED:
        is_real = is_real & (place >= 0)
    value = tl.load(x + tl.maximum(place, 0) * channels).to(tl.float32)
    return tl.where(is_real, value, filler), is_real


@triton.jit
def _count(ranks, own, other, WINS_TIES: tl.constexpr):
    """Return `ranks`, with 1 added for each of the cells `own` that `other` outranks."""
    counted = ()
    for i in tl.static_range(len(own)):
        outranks = other >= own[i] if WINS_TIES else other > own[i]
        counted += (tl.where(outranks, ranks[i] + 1, ranks[i]),)
    return counted


@_kernel
def pool(
    x, table, places, rows, y, ranks, samples, size, regions, channels,
    CELLS: tl.constexpr, BLOCK: tl.constexpr, PADDED: tl.constexpr, KEEPS_RANKS: tl.constexpr,
    LANES: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    lane, row, channel = _lanes(samples * regions, channels, LANES, INDEX)
    x += row // regions * size * channels + channel
    places += row % regions * CELLS
    table += tl.load(rows + row % regions) * CELLS * channels + channel
    ranks += row * CELLS * channels + channel
    total = tl.zeros((LANES,), tl.float32)
    for first in range(0, CELLS, BLOCK):
        own, real, counts = (), (), ()
        for i in tl.static_range(BLOCK):
            value, is_real = _cell(x, places, first + i, channels, -float("inf"), CELLS, PADDED)
            own, real = own + (value,), real + (is_real,)
        for i in tl.static_range(BLOCK):
            count = tl.zeros((LANES,), tl.float32)
            for j in tl.static_range(BLOCK):
                if j != i:
                    count = _count((count,), (own[i],), own[j], j < i)[0]
            counts += (count,)
        if CELLS > BLOCK:
            for j in tl.range(0, first, loop_unroll_factor=2):
                earlier = _cell(x, places, j, channels, -float("inf"), CELLS, PADDED)[0]
                counts = _count(counts, own, earlier, True)
            for j in tl.range(first + BLOCK, CELLS, loop_unroll_factor=2):
                later = _cell(x, places, j, channels, -float("inf"), CELLS, PADDED)[0]
                counts = _count(counts, own, later, False)
        for i in tl.static_range(BLOCK):
            rank = tl.minimum(counts[i].to(tl.int32), CELLS - 1)
            total += tl.where(real[i], own[i], 0.0) * tl.load(table + rank * channels)
            if KEEPS_RANKS:
                exists = tl.full((LANES,), first + i, tl.int32) < CELLS
                tl.store(ranks + (first + i) * channels, rank, exists)
    tl.store(y + lane, total)


@_kernel
def input_gradient(
    dy, table, ranks, uses, rows, dx, samples, size, regions, channels,
    CELLS: tl.constexpr, USES: tl.constexpr, LANES: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Here a lane is one element of `x`, which collects from each region that holds it."""
    lane, row, channel = _lanes(samples * size, channels, LANES, INDEX)
    first_region = row // size * regions
    total = tl.zeros((LANES,), tl.float32)
    for i in tl.range(USES, loop_unroll_factor=min(USES, 9)):
        use = tl.load(uses + row % size * USES + i)
        region, is_used = tl.maximum(use, 0) // CELLS, use >= 0
        rank = tl.load(ranks + (first_region * CELLS + use) * channels + channel, is_used, 0)
        weight = tl.load(table + (tl.load(rows + region) * CELLS + rank) * channels + channel)
        total += weight * tl.load(dy + (first_region + region) * channels + channel, is_used, 0.0)
    tl.store(dx + lane, total)


@_kernel
def table_gradient(
    dy, x, ranks, places, sums, samples, groups, size, regions, channels,
    CELLS: tl.constexpr, BLOCK: tl.constexpr, PADDED: tl.constexpr,
    LANES: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Fill `sums`, (groups, regions, CELLS, channels). A lane adds up a group of samples."""
    _, row, channel = _lanes(groups * regions, channels, LANES, INDEX)
    region, first = row % regions, tl.program_id(1) * BLOCK
    places += region * CELLS
    totals = (tl.zeros((LANES,), tl.float32),) * BLOCK
    for start in range(0, samples, groups):
        exists = start + row // regions < samples
        sample = tl.minimum(start + row // regions, samples - 1)
        output, own_x = sample * regions + region, x + sample * size * channels + channel
        upstream = tl.load(dy + output * channels + channel).to(tl.float32)
        for j in tl.range(CELLS, loop_unroll_factor=min(CELLS, 4)):
            value = _cell(own_x, places, j, channels, 0.0, CELLS, PADDED)[0]
            value = tl.where(exists, value * upstream, 0.0)
            rank = tl.load(ranks + (output * CELLS + j) * channels + channel).to(tl.int32) - first
            added = ()
            for i in tl.static_range(BLOCK):
                added += (tl.where(rank == i, totals[i] + value, totals[i]),)
            totals = added
    for i in tl.static_range(BLOCK):
        is_rank = tl.full((LANES,), first + i, tl.int32) < CELLS
        tl.store(sums + (row * CELLS + first + i) * channels + channel, totals[i], is_rank)
