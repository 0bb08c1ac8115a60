"""Running the Triton kernels as one differentiable PyTorch operation."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.torch import kernels
from keras_ordinal.ops.regions import Regions, Window

_LANES = 256
# Enough lanes to fill a large GPU. Any more would only lengthen the sum that follows them.
_BUSY_LANES = 2**18


@dataclass(frozen=True)
class _Geometry:
    """The index tensors that `kernels` describes, and each `table` entry's regions as 0 and 1."""

    places: Tensor
    uses: Tensor
    rows: Tensor
    members: Tensor
    outputs: list[int]
    is_padded: bool


@functools.lru_cache(maxsize=64)
def _geometry(window: Window | None, sizes: tuple[int, ...], device: torch.device) -> _Geometry:
    regions = Regions(torch.empty((0, *sizes, 1), device=device), window)
    places = regions.places().to(device).contiguous()
    # Sorted by place, a cell's column in `uses` is its distance from the first of its run.
    place, use = places.flatten().sort(stable=True)
    place, use = place[place >= 0], use[place >= 0]
    column = torch.arange(len(place), device=device) - torch.searchsorted(place, place)
    uses = places.new_full((math.prod(sizes), int(column.max()) + 1), -1)
    uses[place, column] = use.int()
    counts, index = regions.counts
    rows = places.new_zeros(len(places)) if index is None else places.new_tensor(index).flatten()
    members = (rows == torch.arange(len(counts), device=device)[:, None]).double()
    return _Geometry(places, uses, rows, members, regions.outputs, regions.is_padded)


def _block(cells: int, most: int) -> int:
    """Split `cells` evenly into the fewest blocks of at most `most`."""
    return math.ceil(cells / math.ceil(cells / most))


class Pool(torch.autograd.Function):
    """`apply(x, table, window, plain)`, where `plain(x, table)` gives the same by PyTorch's own."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, table: Tensor, window: Window, plain: Callable) -> Tensor:
        ctx.geometry = geometry = _geometry(window, tuple(x.shape[1:-1]), x.device)
        (regions, cells), samples, channels = geometry.places.shape, len(x), x.shape[-1]
        keeps_ranks = any(ctx.needs_input_grad)
        y = x.new_empty((samples, *geometry.outputs, channels))
        dtype = torch.uint8 if cells <= 256 else torch.int16
        ranks = x.new_empty(y.numel() * cells * keeps_ranks, dtype=dtype)
        is_huge = max(x.numel(), y.numel() * cells) >= 2**31 - _LANES
        ctx.sizes, ctx.plain = (len(geometry.uses), regions, channels), plain
        ctx.options = {"CELLS": cells, "LANES": _LANES, "INDEX": tl.int64 if is_huge else tl.int32}
        with torch.cuda.device_of(x):
            kernels.pool[(triton.cdiv(y.numel(), _LANES),)](
                *(x, table, geometry.places, geometry.rows, y, ranks, samples, *ctx.sizes),
                BLOCK=_block(cells, 9),
                PADDED=geometry.is_padded,
                KEEPS_RANKS=keeps_ranks,
                **ctx.options,
            )
        ctx.save_for_backward(x, table, ranks)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
        (x, table, ranks), needs = ctx.saved_tensors, ctx.needs_input_grad
        if torch.is_grad_enabled() or not is_ordinary(dy):
            # A higher derivative, or a batch of gradients at once.
            return *torch.func.vjp(ctx.plain, x, table)[1](dy), None, None
        dy = dy.contiguous()
        dx = _input_gradient(ctx, dy, x, table, ranks) if needs[0] else None
        return dx, _table_gradient(ctx, dy, x, table, ranks) if needs[1] else None, None, None


def _input_gradient(ctx: Any, dy: Tensor, x: Tensor, table: Tensor, ranks: Tensor) -> Tensor:
    geometry, dx = ctx.geometry, torch.empty_like(x)
    kernels.input_gradient[(triton.cdiv(x.numel(), _LANES),)](
        *(dy, table, ranks, geometry.uses, geometry.rows, dx, len(x), *ctx.sizes),
        USES=geometry.uses.shape[1],
        **ctx.options,
    )
    return dx


def _table_gradient(ctx: Any, dy: Tensor, x: Tensor, table: Tensor, ranks: Tensor) -> Tensor:
    geometry, (regions, cells) = ctx.geometry, ctx.geometry.places.shape
    block, lanes = _block(cells, 16), regions * x.shape[-1]
    blocks = triton.cdiv(cells, block)
    groups = min(len(x), triton.cdiv(_BUSY_LANES, lanes * blocks))
    sums = table.new_empty((groups, regions, cells * x.shape[-1]))
    kernels.table_gradient[(triton.cdiv(groups * lanes, _LANES), blocks)](
        *(dy, x, ranks, geometry.places, sums, len(x), groups, *ctx.sizes),
        BLOCK=block,
        PADDED=geometry.is_padded,
        **ctx.options,
    )
    if len(table) == 1:
        return sums.sum((0, 1)).view_as(table)
    # In float64, which no setting for fast matrix products rounds.
    return (geometry.members @ sums.sum(0, dtype=torch.float64)).view_as(table).float()


def try_on(device: torch.device) -> None:
    """Compile and run the smallest kernel. This raises where Triton can't."""
    with torch.cuda.device(device):
        kernels.nothing[(1,)]()


def is_ordinary(tensor: Tensor) -> bool:
    """Whether a kernel can read it: it is no stand-in of `torch.func`, and carries no tangent."""
    try:
        tensor.data_ptr()
    except RuntimeError:
        return False
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is None
