"""Running a plan on PyTorch: in the compiled loops on a CPU, and otherwise by plain operations."""

import functools

import torch
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.export import pool_for_export, pool_mixed_for_export
from keras_ordinal.ops.backend.torch.looping import InLoops
from keras_ordinal.ops.backend.torch.mixing import ByMaxPooling
from keras_ordinal.ops.fast import networks
from keras_ordinal.ops.fast.base import pool_by_network
from keras_ordinal.ops.fast.by_loops import table_for
from keras_ordinal.ops.fast.by_mixing import ByMixing
from keras_ordinal.ops.fast.by_packing import MAX_PACKED_CELLS
from keras_ordinal.ops.fast.plan import choose
from keras_ordinal.ops.regions import Regions, Window, lowest


def pool(x: Tensor, weights: Tensor, window: Window | None, mask: Tensor, form: str) -> Tensor:
    mask = None if mask is None else mask.clone()  # The gradient reads it again.
    regions, x = Regions(x, window, mask), x.to(weights.dtype)
    if torch.onnx.is_in_onnx_export():
        return (pool_mixed_for_export if form == "mixed" else pool_for_export)(regions, x, weights)
    table, plain = table_for(regions, weights, form), functools.partial(_plainly, regions, form)
    if choose(regions, False, not x.is_cpu, form, calls_python=True).in_loops:
        return InLoops(regions, form).pool(x, table, plain)
    return ByMaxPooling(regions).pool(x, table, plain) if form == "mixed" else plain(x, table)


def _plainly(regions: Regions, form: str, x: Tensor, table: Tensor) -> Tensor:
    if form == "full":
        is_small = regions.length <= MAX_PACKED_CELLS
        return (_by_comparing if is_small else _by_sorting)(regions, x, table)
    method = ByMixing(regions)
    # Keras refuses the max of an empty batch.
    ranks = method.rank(x.detach()) if x.numel() else [x.new_zeros(1)] * 2
    return method.weigh(x, table, ranks)


def _by_sorting(regions: Regions, x: Tensor, table: Tensor) -> Tensor:
    # The filler sorts last, where the weight is 0.
    rows = regions.stack(regions.fill(x, lowest(x))).mT.contiguous()
    ordered = torch.sort(rows, descending=True, stable=True).values
    if not regions.is_full:
        # Or its huge gradient would swamp the weights'. Counted, as a real cell may be as low.
        counts = ops.convert_to_tensor(regions.counts[0])[:, None, None]
        is_real = regions.look_up(torch.arange(regions.length, device=x.device) < counts)
        ordered = torch.where(is_real | ~ordered.isfinite(), ordered, 0)
    return (ordered * regions.look_up(table.mT.contiguous())).sum(-1)


def _by_comparing(regions: Regions, x: Tensor, table: Tensor) -> Tensor:
    """Multiply each cell by its rank's weight. PyTorch's sort is slow on short rows."""
    if not torch.is_grad_enabled() and torch.autograd.forward_ad.unpack_dual(x).tangent is None:
        cells = regions.cells(regions.fill(x, lowest(x)))
        return pool_by_network(regions, cells, table, networks.max_min_exchange)
    ranks = networks.rank(regions.cells(regions.fill(x.detach(), -torch.inf)), "int8")
    table, index = table.flatten(0, 1), regions.counts[1]
    first_row = 0 if index is None else ops.convert_to_tensor(index)[..., None] * regions.length
    return sum(
        cell * table.gather(0, (rank.long() + first_row).flatten(0, -2)).view(cell.shape)
        for cell, rank in zip(regions.cells(regions.fill(x, 0.0)), ranks, strict=True)
    )
