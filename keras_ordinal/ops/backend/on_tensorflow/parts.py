"""Taking a batch a few samples at a time, inside one compiled function.

Counting keeps about four numbers for each cell of each window. For a whole batch of large windows
that overlap, this would be hundreds of times the input.
"""

import math
from collections.abc import Callable

import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.ops.regions import Regions

# The cells of all windows and channels in one part, unless one sample has more.
MAX_CELLS = 2**22


def map_samples(function: Callable, regions: Regions, x: Tensor) -> Tensor:
    """Return the output of `function(x)`, which pools each sample on its own."""

    def add_part(rows: Tensor, _: Tensor, y: Tensor) -> list[Tensor]:
        return [tf.tensor_scatter_nd_update(y, rows[:, None], function(tf.gather(x, rows)))]

    empty = tf.zeros((tf.shape(x)[0], *regions.outputs, regions.channels), x.dtype)
    return tf.ensure_shape(_fold(add_part, regions, x, [empty])[0], (x.shape[0], *empty.shape[1:]))


def map_gradients(
    gradients: Callable, regions: Regions, x: Tensor, weights: Tensor, dy: Tensor
) -> list[Tensor]:
    """Return `gradients(x, dy)`: those of the samples and of the weights."""

    def add_part(rows: Tensor, is_new: Tensor, dx: Tensor, dweights: Tensor) -> list[Tensor]:
        is_new = tf.reshape(is_new, (-1, *[1] * (dy.shape.rank - 1)))
        own, shared = gradients(tf.gather(x, rows), tf.where(is_new, tf.gather(dy, rows), 0))
        return [tf.tensor_scatter_nd_add(dx, rows[:, None], own), dweights + shared]

    return _fold(add_part, regions, x, [tf.zeros_like(x), tf.zeros_like(weights)])


def _fold(add_part: Callable, regions: Regions, x: Tensor, totals: list[Tensor]) -> list[Tensor]:
    """Pass `totals` through `add_part(rows, is_new, *totals)` for each part of the batch.

    XLA needs equal parts, so the last is filled up with repeats of the last sample.
    """
    most = max(MAX_CELLS // (math.prod(regions.outputs) * regions.length * regions.channels), 1)
    batch = tf.shape(x)[0]
    parts = tf.maximum((batch + most - 1) // most, 1)
    first_rows = tf.range((batch + parts - 1) // parts)

    def step(part: Tensor, totals: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        rows = first_rows + part * tf.size(first_rows)
        return part + 1, add_part(tf.minimum(rows, batch - 1), rows < batch, *totals)

    # The totals are updated in place, where `tf.map_fn` would stack the parts and then copy them.
    return tf.while_loop(lambda part, _: part < parts, step, (0, totals))[1]
