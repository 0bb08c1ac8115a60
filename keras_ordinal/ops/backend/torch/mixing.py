"""The mixed form by PyTorch's own max pooling, for a GPU."""

import math

import torch
from torch.nn import functional

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.torch.by_hand import ByHand
from keras_ordinal.ops.regions import Regions


class ByMaxPooling(ByHand):
    """Max pooling finds the first max. Of the input negated and mirrored, it finds the last min.

    The cells 5, 7, 5 become -5, -7, -5, whose first max is cell 0. That was cell 2.
    """

    def __init__(self, regions: Regions) -> None:
        super().__init__(regions)
        self.axes = list(range(1, len(regions.sizes) + 1))
        # How far the windows reach into the filled input.
        layout = zip(regions.outputs, regions.pool_size, regions.strides, strict=True)
        self.extent = [(n - 1) * stride + pool for n, pool, stride in layout]

    def forward(self, x: Tensor, shares: Tensor) -> list[Tensor]:
        regions = self.regions
        filled = x.clone() if regions.mask is not None else regions.fill(x, 0.0)
        mean = self._hide(filled, 0.0)
        for axis, pool, stride in zip(self.axes, regions.pool_size, regions.strides, strict=True):
            mean = mean.unfold(axis, pool, stride).sum(-1)
        largest, first = self._max(self._hide(filled, -math.inf))
        mirrored = self._covered(self._hide(filled, math.inf)).flip(self.axes).neg_()
        negated, last = self._max(mirrored)
        negated = negated.flip(self.axes)
        if regions.mask is not None:
            is_empty = ~regions.mask.any(1)[:, None, None]
            largest.masked_fill_(is_empty, 0), negated.masked_fill_(is_empty, 0)
        count = torch.as_tensor(regions.real_counts(x.dtype), dtype=x.dtype)
        y = (largest * shares[0]).addcmul_(mean.div_(count), shares[1])
        y.addcmul_(negated, shares[2], value=-1)
        return [y, count, largest, mean, negated, first, last]

    def backward(self, dy: Tensor, x: Tensor, shares: Tensor, *kept: Tensor) -> list[Tensor]:
        regions, (count, *statistics, first, last) = self.regions, kept
        product = torch.empty_like(dy)
        sums = [torch.mul(dy, value, out=product).flatten(0, -2).sum(0) for value in statistics]
        dshares = torch.stack([sums[0], sums[1], -sums[2]])

        dx = self._spread(dy * (shares[1] / count))
        rows = dx.flatten(1, -2)
        torch.mul(dy, shares[0], out=product)
        rows.scatter_add_(1, first.flatten(1, -2), product.flatten(1, -2))
        mirrored = dy.flip(self.axes).mul_(shares[2])
        rows.scatter_add_(1, rows.shape[1] - 1 - last.flatten(1, -2), mirrored.flatten(1, -2))
        # Padding is cut off, and cells that no window reaches are added.
        layout = list(zip(regions.pads, regions.sizes, self.extent, strict=True))
        pads = [n for (pad, _), size, extent in layout[::-1] for n in (-pad, pad + size - extent)]
        if regions.mask is not None:
            self._hide(dx, 0.0)
        return [functional.pad(dx, [0, 0, *pads]) if any(pads) else dx, dshares]

    def _hide(self, filled: Tensor, value: float) -> Tensor:
        """Put `value` in the padding and the masked cells, in place."""
        if self.regions.mask is not None:
            return filled.masked_fill_(~self.regions.mask[..., None], value)
        for axis, (before, after) in zip(self.axes, self.regions.pads, strict=True):
            if after:
                filled.narrow(axis, 0, before).fill_(value)
                filled.narrow(axis, -after, after).fill_(value)
        return filled

    def _covered(self, filled: Tensor) -> Tensor:
        return filled[(slice(None), *map(slice, self.extent))]

    def _max(self, filled: Tensor) -> list[Tensor]:
        """Return each region's max, and its flat place among the covered cells."""
        size, strides = self.regions.pool_size, self.regions.strides
        x = self._covered(filled)
        if len(size) == 1:  # Only 2D and 3D have kernels for channels last.
            x, size, strides = x[:, None], (1, *size), (1, *strides)
        pool = functional.max_pool2d if len(size) == 2 else functional.max_pool3d
        found = pool(x.movedim(-1, 1), size, strides, return_indices=True)
        return [t.movedim(1, -1).reshape(len(x), *self.regions.outputs, -1) for t in found]

    def _spread(self, dy: Tensor) -> Tensor:
        """Return, for each covered cell, the sum of `dy` over the regions that hold it."""
        regions = self.regions
        for axis in reversed(self.axes):
            pool, stride = regions.pool_size[axis - 1], regions.strides[axis - 1]
            shape = (*dy.shape[:axis], self.extent[axis - 1], *dy.shape[axis + 1 :])
            if pool == stride:
                spread = dy.new_empty(shape)
                spread.unfold(axis, pool, stride).copy_(dy[..., None])
            else:
                spread = dy.new_zeros(shape)
                for cell in spread.unfold(axis, pool, stride).unbind(-1):
                    cell += dy
            dy = spread
        return dy
