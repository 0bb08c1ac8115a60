"""Other poolings that learn or sample, as arms for `compare`. Their weights are per channel."""

import math
from typing import Any

import keras
from keras import ops

from keras_ordinal._types import Shape, Tensor
from keras_ordinal.layers.base import split_shape
from keras_ordinal.ops.pooling import make_window
from keras_ordinal.ops.regions import Regions

_GEOMETRY = ("pool_size", "strides", "padding", "data_format", "keepdims")


class Rival(keras.layers.Layer):
    """Lays out the regions of a window pooling or, with no `pool_size`, a global one."""

    def __init__(
        self,
        pool_size: Any = None,
        strides: Any = None,
        padding: str = "valid",
        data_format: str = "channels_last",
        keepdims: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.pool_size, self.strides, self.padding = pool_size, strides, padding
        self.data_format, self.keepdims = data_format, keepdims

    def add_state(self, cells: int | None, channels: int | None) -> None:
        """Create the weights, for regions of this many cells."""

    def reduce(self, cells: Tensor, share: Tensor, training: bool) -> Tensor:
        """Pool axis -2 of `cells`. `share` is 1 / n for the n real cells, and 0 for padding."""
        raise NotImplementedError

    def build(self, input_shape: Shape) -> None:
        sizes, channels = split_shape(input_shape, self.data_format)
        window: Any = self.pool_size or sizes
        self.add_state(None if None in window else math.prod(window), channels)

    def compute_mask(self, x: Tensor, mask: Tensor = None) -> None:
        return None

    def call(self, x: Tensor, mask: Tensor = None, training: bool = False) -> Tensor:
        channels_first, axes = self.data_format == "channels_first", len(x.shape) - 2
        x = ops.moveaxis(x, 1, -1) if channels_first else x
        if self.pool_size is None:
            cells = ops.reshape(x, (-1, math.prod(ops.shape(x)[1:-1]), x.shape[-1]))
            share = ops.ones_like(cells[:1, :, :1])
            # Of Keras's poolings, only a global one over a sequence honours a mask.
            if mask is not None and axes == 1:
                is_real = ops.cast(mask, "bool")[..., None]
                cells = ops.where(is_real, cells, 0.0)
                is_empty = ops.logical_not(ops.any(is_real, axis=1, keepdims=True))
                share = ops.cast(ops.logical_or(is_real, is_empty), "float32")
        else:
            regions = Regions(x, make_window(axes, self.pool_size, self.strides, self.padding))
            cells = regions.stack(regions.fill(x, 0.0))
            share = ops.cast(regions.stack(regions.real_cells()), "float32")
        y = self.reduce(cells, share / ops.sum(share, axis=-2, keepdims=True), training)
        if self.keepdims:
            y = ops.reshape(y, (-1, *[1] * axes, x.shape[-1]))
        return ops.moveaxis(y, -1, 1) if channels_first else y

    def _weight(self, shape: Shape, start: float, *bounds: float) -> keras.Variable:
        constraint = _Between(*bounds) if bounds else None
        return self.add_weight(shape, keras.initializers.Constant(start), constraint=constraint)


class _Between(keras.constraints.Constraint):
    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def __call__(self, w: Tensor) -> Tensor:
        return ops.clip(w, self.low, self.high)


def _largest(cells: Tensor, share: Tensor) -> Tensor:
    return ops.max(ops.where(share > 0, cells, -math.inf), axis=-2)


class Max(Rival):
    def reduce(self, cells: Tensor, share: Tensor, training: bool) -> Tensor:
        return _largest(cells, share)


class Gated(Rival):
    """a max + (1 - a) mean, with a = sigmoid(w . region) and w learned from 0 (Lee et al. 2016)."""

    def add_state(self, cells: int | None, channels: int | None) -> None:
        if cells is None:
            raise ValueError("Gated global pooling needs inputs of one size.")
        self.w = self._weight((cells, channels), 0.0)

    def reduce(self, cells: Tensor, share: Tensor, training: bool) -> Tensor:
        a = ops.sigmoid(ops.sum(cells * self.w, axis=-2))
        return a * _largest(cells, share) + (1 - a) * ops.sum(cells * share, axis=-2)


class GeM(Rival):
    """mean(max(x, 1e-6)^p)^(1/p), with p learned from 3 (Radenovic et al. 2018)."""

    def add_state(self, cells: int | None, channels: int | None) -> None:
        self.p = self._weight((channels,), 3.0, 0.1, 100)

    def reduce(self, cells: Tensor, share: Tensor, training: bool) -> Tensor:
        # Through logarithms, where the powers can't overflow or vanish.
        return ops.exp(_soft_max(ops.log(ops.maximum(cells, 1e-6)), share, self.p))


class LogSumExp(Rival):
    """log(mean(exp(r x))) / r, with r learned from 1 (Pinheiro and Collobert 2015)."""

    def add_state(self, cells: int | None, channels: int | None) -> None:
        self.r = self._weight((channels,), 1.0, 0.1, 100)

    def reduce(self, cells: Tensor, share: Tensor, training: bool) -> Tensor:
        return _soft_max(cells, share, self.r)


def _soft_max(cells: Tensor, share: Tensor, sharpness: Tensor) -> Tensor:
    return ops.logsumexp(sharpness * cells + ops.log(share), axis=-2) / sharpness


class Stochastic(Rival):
    """One cell, drawn in proportion to its value; in tests, the mean draw (Zeiler, Fergus 2013)."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.seed_generator = keras.random.SeedGenerator()

    def reduce(self, cells: Tensor, share: Tensor, training: bool) -> Tensor:
        cells = ops.relu(cells)
        total = ops.sum(cells, axis=-2, keepdims=True)
        if not training:
            return ops.sum(cells * ops.divide_no_nan(cells, total), axis=-2)
        point = total * keras.random.uniform(ops.shape(total), seed=self.seed_generator)
        drawn = ops.argmax(ops.cast(ops.cumsum(cells, axis=-2) > point, "int32"), axis=-2)
        return ops.squeeze(ops.take_along_axis(cells, drawn[..., None, :], axis=-2), -2)


RIVALS = {"max": Max, "gated": Gated, "gem": GeM, "lse": LogSumExp, "stochastic": Stochastic}
# "mixed" is ordinal pooling in its mixed form.
RIVAL_ARMS = ("max", "mixed", *[*RIVALS][1:])


def stand_in(rival: str, pooling: keras.Layer, x: keras.KerasTensor) -> keras.Layer:
    """Return a rival over the same regions as the classic `pooling`."""
    options = pooling.get_config()
    if rival == "max" and "pool_size" in options:  # Keras's own is faster.
        return getattr(keras.layers, f"MaxPooling{len(x.shape) - 2}D").from_config(options)
    return RIVALS[rival](**{key: options[key] for key in _GEOMETRY if key in options})
