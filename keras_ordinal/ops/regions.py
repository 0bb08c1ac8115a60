"""Which cells each output pools: windows, padding and masks, for any number of axes.

Inputs are (batch, *sizes, channels). A size is a Python integer where it is known, and a
tensor where a traced graph learns it only at run time.
"""

import functools
import itertools
import math
import operator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.definition import resample

# Up to here, weights for every possible count are cheaper than weights for every sample.
_MAX_TABULATED_CELLS = 32


@dataclass(frozen=True)
class Window:
    size: tuple[int, ...]
    strides: tuple[int, ...]
    padding: str


def count_windows(size: Any, pool: int, stride: int, padding: str) -> Any:
    return (size - (pool if padding == "valid" else 1)) // stride + 1


def lay_out(size: Any, pool: int, stride: int, padding: str) -> tuple[Any, tuple[Any, Any]]:
    """Return one axis's number of windows and its padding, as Keras has them."""
    windows = count_windows(size, pool, stride, padding)
    if padding == "valid":
        return windows, (0, 0)
    missing = (windows - 1) * stride + pool - size
    total = (missing + abs(missing)) // 2  # max(missing, 0), for integers and tensors alike
    return windows, (total // 2, total - total // 2)


def _clip(places: range, size: int) -> tuple[slice, tuple[int, int]]:
    """Return those of `places` that lie on an axis, and how many lie before and after it."""
    before, after = sum(place < 0 for place in places), sum(place >= size for place in places)
    real = places[before : len(places) - after]
    return slice(real.start, real.stop, real.step) if real else slice(0), (before, after)


def _pad(x: Tensor, spatial_pads: Any, value: float) -> Tensor:
    return ops.pad(x, [(0, 0), *spatial_pads, (0, 0)], constant_values=value)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `ops.take`, whose PyTorch form can't be exported to ONNX."""
    if keras.backend.backend() == "torch":
        return ops.convert_to_tensor(x)[(*[slice(None)] * axis, ops.convert_to_tensor(indices))]
    return ops.take(x, indices, axis=axis)


def lowest(x: Tensor) -> float:
    """Return a filler that sorts last, where the weight is 0. Infinity times 0 would be NaN."""
    return float(np.finfo(keras.backend.standardize_dtype(x.dtype)).min)


class Regions:
    """The regions of one input.

    With no `window`, a (batch, cells, channels) input has one region a sample, and a
    boolean (batch, cells) `mask` may say which of its cells are real.
    """

    def __init__(self, x: Tensor, window: Window | None, mask: Tensor | None = None) -> None:
        self.window, self.mask = window, mask
        self.is_global = window is None
        self.sizes = tuple(ops.shape(x)[1:-1])
        self.channels = int(x.shape[-1])
        self.is_static = all(isinstance(size, int) for size in self.sizes)
        # Geometry that is known while tracing stays out of the graph.
        self._math: Any = np if self.is_static else ops
        self.pool_size = window.size if window else self.sizes
        self.strides = window.strides if window else self.sizes
        self.length = math.prod(self.pool_size)
        self.outputs: list[Any] = [1]
        self.pads: list[tuple[Any, Any]] = [(0, 0)]
        if window:
            layouts = [lay_out(*axis, window.padding) for axis in self._axes()]
            self.outputs, self.pads = [n for n, _ in layouts], [pad for _, pad in layouts]
        self.is_padded = any(not isinstance(after, int) or after > 0 for _, after in self.pads)
        self.has_overlap = window is not None and any(map(operator.gt, window.size, window.strides))
        self.is_full = mask is None and not self.is_padded

    def _axes(self) -> list[tuple[Any, Any, Any]]:
        return list(zip(self.sizes, self.pool_size, self.strides, strict=True))

    def real_steps(self) -> Tensor:
        """Return the mask as (batch, cells, 1). LiteRT can't index booleans of unknown size."""
        return ops.expand_dims(self.mask, 2)

    def fill(self, x: Tensor, value: float) -> Tensor:
        """Put `value` in the padding and the masked cells. `cells` and `stack` take the result."""
        if self.mask is not None:
            return ops.where(self.real_steps(), x, ops.convert_to_tensor(value, x.dtype))
        return _pad(x, self.pads, value) if self.is_padded else x

    def cells(self, filled: Tensor) -> list[Tensor]:
        """Return one (batch, *outputs, channels) slice for each cell, in row-major order."""
        per_axis = [
            [slice(i, (i - pool + 1) or None, stride) for i in range(pool)]
            for _, pool, stride in self._axes()
        ]
        return [filled[(slice(None), *cell)] for cell in itertools.product(*per_axis)]

    def fused_cells(self, x: Tensor, value: float) -> list[Tensor]:
        """Return `cells(fill(x, value))` in a form that XLA reads straight from `x`.

        It would keep one padded input in memory, but fuses a padding that each slice has to itself.
        Where windows overlap it doesn't, and takes seconds to compile a copy for each slice.
        Windows of 2 over a b c have the cells (a, c) and (b), and only the second is padded.
        """
        if not self.is_padded or self.has_overlap:
            return self.cells(self.fill(x, value))
        return [
            _pad(x[(slice(None), *slices)], pads, value) for slices, pads in self.clipped_cells()
        ]

    def clipped_cells(self) -> list[tuple]:
        """Return each cell's slices of the input itself, and the windows it misses at each end."""
        per_axis = [
            [_clip(range(i, i + windows * stride, stride), size) for i in range(-pad, pool - pad)]
            for (size, pool, stride), windows, (pad, _) in zip(
                self._axes(), self.outputs, self.pads, strict=True
            )
        ]
        return [tuple(zip(*cell, strict=True)) for cell in itertools.product(*per_axis)]

    def along(self, axis: int) -> Tensor:
        """Return (windows, pool): where each window's cells lie on one axis of the filled input."""
        starts = self._math.arange(self.outputs[axis], dtype="int32") * self.strides[axis]
        return starts[:, None] + self._math.arange(self.pool_size[axis], dtype="int32")

    def stack(self, filled: Tensor) -> Tensor:
        """Return (batch, *outputs, cells, channels), in a few operations for any window."""
        if self.is_global:
            return filled[:, None]
        # One axis at a time, because LiteRT transposes no more than five dimensions.
        sizes, depth = ops.shape(filled)[1:], filled.shape[-1]
        x, gathered = filled, 1
        for axis, (_, pool, stride) in enumerate(self._axes()):
            windows, rest = self.outputs[axis], math.prod(sizes[axis + 1 :])
            x = ops.reshape(x, (-1, gathered, sizes[axis], rest))
            if pool == stride:
                x = x[:, :, : windows * pool]
            else:
                x = take(x, self._math.reshape(self.along(axis), (-1,)), axis=2)
            x = ops.transpose(ops.reshape(x, (-1, gathered, windows, pool * rest)), (0, 2, 1, 3))
            gathered *= pool
        return ops.reshape(x, (-1, *self.outputs, self.length, depth))

    def real_cells(self) -> Tensor:
        """Return which cells of the filled input are real, as (1 or batch, *sizes, 1)."""
        return self.fill(ops.ones((1, *self.sizes, 1), "int32"), 0) > 0

    def places_when_filled(self) -> Tensor:
        """Return (regions, cells): each cell's flat place in a sample of the filled input."""
        places, cells = self._math.zeros((1, 1), "int32"), 1
        for axis, (size, pool, _) in enumerate(self._axes()):
            places = places[:, None, :, None] * (size + sum(self.pads[axis]))
            cells *= pool
            places = self._math.reshape(places + self.along(axis)[:, None], (-1, cells))
        return places

    def places(self) -> Tensor:
        """The same in a sample of the input itself, with -1 for padding."""
        numbers = ops.reshape(ops.arange(math.prod(self.sizes), dtype="int32"), (1, *self.sizes, 1))
        filled = _pad(numbers, self.pads, -1) if self.is_padded else numbers
        return take(ops.reshape(filled, (-1,)), self.places_when_filled(), axis=0)

    @functools.cached_property
    def counts(self) -> tuple[Any, Any]:
        """The numbers of real cells that occur, and each region's index into them.

        The index broadcasts to (batch, *outputs), and is None where all regions are alike.
        Each is a NumPy array if it is known while tracing.
        """
        if self.mask is not None:
            counts = ops.sum(ops.cast(self.mask, "int32"), axis=1)
            if self.is_static and self.length <= _MAX_TABULATED_CELLS:
                return np.arange(self.length + 1), counts[:, None]
            return counts, ops.arange(ops.shape(counts)[0], dtype="int32")[:, None]
        if not self.is_padded:
            return self._math.reshape(self.length, (1,)), None
        counts = 1
        for axis, (size, pool, stride) in enumerate(self._axes()):
            start = self._math.arange(self.outputs[axis], dtype="int32") * stride
            start = start - self.pads[axis][0]
            inside = self._math.minimum(start + pool, size) - self._math.maximum(start, 0)
            counts = self._math.reshape(counts, (-1, 1)) * inside
        counts = self._math.reshape(counts, (-1,))
        if self.is_static:
            counts, index = np.unique(counts, return_inverse=True)
            index = index.astype("int32")
        else:
            index = ops.arange(math.prod(self.outputs), dtype="int32")
        return counts, self._math.reshape(index, (1, *self.outputs))

    def real_counts(self, dtype: str) -> Tensor:
        """Return what divides each region's sum, ready to broadcast over the output."""
        if self.is_full and self.is_static:
            return float(self.length)
        return self.look_up(ops.maximum(ops.cast(self.counts[0], dtype), 1)[:, None])

    def keeps(self, weights: Tensor) -> bool:
        """Whether every region has one real cell for each row of `weights`."""
        return (
            self.is_full and isinstance(self.length, int) and self.length == int(weights.shape[0])
        )

    def table(self, weights: Tensor) -> Tensor:
        """Return the weights for each of `counts`, as (counts, cells, channels)."""
        if self.keeps(weights):
            return weights[None]
        return resample(weights, self.counts[0], self.length)

    def look_up(self, table: Tensor) -> Tensor:
        """Give each region its entry of `table`, ready to broadcast over (batch, *outputs)."""
        index = self.counts[1]
        return table[0] if index is None else take(table, index, axis=0)

    def weights_at(self, table: Tensor, ranks: Tensor, index: Tensor | None) -> Tensor:
        """Return `table[index, ranks, channel]`, for `ranks` with channels last."""
        row = ranks if index is None else ranks + ops.convert_to_tensor(index) * self.length
        place = row * self.channels + ops.arange(self.channels, dtype="int32")
        return ops.take(ops.reshape(table, (-1,)), place, axis=0)
