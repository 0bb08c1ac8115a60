"""The mixed form's forward pass in operations that ONNX and LiteRT have."""

import math

from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.regions import Regions, lowest


def pool_mixed_for_export(regions: Regions, x: Tensor, shares: Tensor) -> Tensor:
    """Return (batch, *outputs, channels). The rows of `shares` are for the max, mean and min."""

    def cells(filler: float) -> Tensor:
        shape = (-1, math.prod(regions.outputs), regions.length, regions.channels)
        return ops.reshape(regions.stack(regions.fill(x, filler)), shape)

    count = regions.look_up(ops.cast(regions.counts[0], shares.dtype))
    count = ops.reshape(count, (-1, 1, 1) if regions.is_global else (1, -1, 1))
    y = (
        shares[0] * ops.max(cells(lowest(x)), axis=2)
        + shares[1] * ops.sum(cells(0.0), axis=2) / ops.maximum(count, 1)
        + shares[2] * ops.min(cells(-lowest(x)), axis=2)
    )
    if regions.is_global:
        y = ops.where(count > 0, y, 0.0)
    return ops.reshape(y, (-1, *regions.outputs, regions.channels))
