"""PyTorch: plain operations with its own gradients, since nothing is compiled by default."""

import torch
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.export import pool_for_export
from keras_ordinal.ops.fast import networks
from keras_ordinal.ops.fast.base import pool_by_network
from keras_ordinal.ops.fast.by_packing import MAX_PACKED_CELLS
from keras_ordinal.ops.regions import Regions, Window, lowest


def pool(x: Tensor, weights: Tensor, window: Window | None, mask: Tensor) -> Tensor:
    regions, x = Regions(x, window, mask), x.to(weights.dtype)
    if torch.onnx.is_in_onnx_export():
        return pool_for_export(regions, x, weights)
    if regions.length > MAX_PACKED_CELLS:
        return _by_sorting(regions, x, weights)
    if torch.is_grad_enabled() or torch.autograd.forward_ad.unpack_dual(x).tangent is not None:
        return _cell_by_cell(regions, x, weights)
    cells = regions.cells(regions.fill(x, lowest(x)))
    return pool_by_network(regions, cells, weights, networks.max_min_exchange)


def _by_sorting(regions: Regions, x: Tensor, weights: Tensor) -> Tensor:
    rows = regions.stack(regions.fill(x, lowest(x))).mT.contiguous()
    ordered = torch.sort(rows, descending=True, stable=True).values
    if not regions.is_full:
        ordered = torch.where(ordered == lowest(x), 0, ordered)
    return (ordered * regions.look_up(regions.table(weights).mT.contiguous())).sum(-1)


def _cell_by_cell(regions: Regions, x: Tensor, weights: Tensor) -> Tensor:
    """Multiply each cell by its rank's weight. PyTorch's sort is slow on short rows."""
    ranks = networks.rank(regions.cells(regions.fill(x.detach(), -torch.inf)), "int8")
    table, index = regions.table(weights).flatten(0, 1), regions.counts[1]
    first_row = 0 if index is None else ops.convert_to_tensor(index)[..., None] * regions.length
    return sum(
        cell * table.gather(0, (rank.long() + first_row).flatten(0, -2)).view(cell.shape)
        for cell, rank in zip(regions.cells(regions.fill(x, 0.0)), ranks, strict=True)
    )
