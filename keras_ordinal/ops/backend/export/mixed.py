"""The mixed form, by the runtimes' own poolings."""

import math
from collections.abc import Callable

from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.export.full import MAX_QUICK_TAPS
from keras_ordinal.ops.regions import Regions, Window


def pool_mixed_for_export(regions: Regions, x: Tensor, shares: Tensor) -> Tensor:
    """Return (batch, *outputs, channels). The rows of `shares` are for the max, mean and min."""
    shares = shares + 1e-7  # The LiteRT converter mangles a product with a row of zeros.
    if regions.window:
        return _pool_windows(regions, regions.window, x, shares)
    if regions.is_static and regions.mask is None:
        y = ops.max(x, 1) * shares[0] + ops.mean(x, 1) * shares[1] + ops.min(x, 1) * shares[2]
    else:
        y = _pool_real_cells(regions, x, shares)
    return ops.reshape(y, (-1, 1, regions.channels))


def _pool_windows(regions: Regions, window: Window, x: Tensor, shares: Tensor) -> Tensor:
    def pool(pooling: Callable, x: Tensor) -> Tensor:
        return _pool_in_2d(pooling, regions, window, x)

    # No runtime has a min pooling, and in int8 LiteRT Micro has no negation.
    negated = x * -1.0
    y = pool(ops.max_pool, x) * shares[0] + pool(ops.max_pool, negated) * -shares[2]
    is_plain = len(window.size) == 2 and not regions.is_padded and len(set(window.strides)) == 1
    if not is_plain or regions.length > MAX_QUICK_TAPS:
        return y + pool(ops.average_pool, negated) * -shares[1]
    # In int8, LiteRT convolves five times as fast as it averages.
    kernel = ops.tile(ops.reshape(-shares[1] / regions.length, (1, 1, -1, 1)), (*window.size, 1, 1))
    return y + ops.depthwise_conv(negated, kernel, window.strides, data_format="channels_last")


def _pool_in_2d(pooling: Callable, regions: Regions, window: Window, x: Tensor) -> Tensor:
    """LiteRT pools only images, so other inputs go one axis at a time."""
    options = {"padding": window.padding, "data_format": "channels_last"}
    if len(window.size) == 2:
        return pooling(x, window.size, window.strides, **options)
    for axis, size in enumerate(regions.sizes):
        before, after = math.prod(regions.outputs[:axis]), math.prod(regions.sizes[axis + 1 :])
        x = ops.reshape(x, (-1, before, size, after * regions.channels))
        x = pooling(x, (1, window.size[axis]), (1, window.strides[axis]), **options)
    return ops.reshape(x, (-1, *regions.outputs, regions.channels))


def _pool_real_cells(regions: Regions, x: Tensor, shares: Tensor) -> Tensor:
    """For a mask or an unknown size. Fillers come from `x`: an infinity would ruin int8's range."""
    x = regions.fill(x, 0.0)
    highest, lowest = ops.max(x, 1, keepdims=True), ops.min(x, 1, keepdims=True)
    if regions.mask is None:
        y = highest * shares[0] + ops.mean(x, 1, keepdims=True) * shares[1] + lowest * shares[2]
        return ops.where(regions.length > 0, y, 0.0)
    is_real = regions.real_steps()
    real = ops.cast(regions.mask, "int32")[:, None]
    count = ops.maximum(ops.sum(real, axis=2, keepdims=True), 1)
    return (
        ops.max(ops.where(is_real, x, lowest), 1, keepdims=True) * shares[0]
        + ops.matmul(ops.cast(real, x.dtype) / ops.cast(count, x.dtype), x) * shares[1]
        + ops.min(ops.where(is_real, x, highest), 1, keepdims=True) * shares[2]
    )
