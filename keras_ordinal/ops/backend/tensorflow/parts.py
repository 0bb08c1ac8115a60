"""Taking a batch a few samples at a time.

Counting and sorting keep four to eight numbers for each cell of each region. For a whole batch of
large windows that overlap, this would be hundreds of times the input. Five samples, two to a
part, are taken as (0, 1), (2, 3) and (4, 4), and the repeat is dropped.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.ops.regions import Regions

# The cells of all regions and channels in one part, unless one sample has more.
MAX_CELLS = 2**22


def fits_one_part(regions: Regions, x: Tensor) -> bool:
    """Whether the batch is known to."""
    return x.shape[0] is not None and x.shape[0] <= _samples_per_part(regions)


def map_samples(
    function: Callable, regions: Regions, dtype: Any, x: Tensor, *others: Any
) -> Tensor:
    """Return `function(x, *others)`, which treats each sample on its own and gives `dtype`."""
    batch = tf.shape(x)[0]
    results = tf.map_fn(
        lambda rows: function(*_take(rows, x, *others)),
        _rows(regions, batch),
        fn_output_signature=dtype,
        parallel_iterations=1,
    )
    shape = results.shape[2:]
    return tf.ensure_shape(tf.reshape(results, (-1, *shape))[:batch], (x.shape[0], *shape))


def map_gradients(
    gradients: Callable, regions: Regions, weights: Tensor, dy: Tensor, x: Tensor, *others: Any
) -> list[Tensor]:
    """Return `gradients(dy, x, *others)`: those of the samples `x` and of the shared `weights`."""
    batch = tf.shape(x)[0]
    parts = _rows(regions, batch)

    def add_part(part: Tensor, dx: Tensor, dweights: Tensor) -> list[Tensor]:
        rows = tf.gather(parts, part)
        own_dy, *inputs = _take(rows, dy, x, *others)
        is_new = tf.reshape(rows < batch, (-1, *[1] * (dy.shape.rank - 1)))
        own, shared = gradients(tf.where(is_new, own_dy, 0), *inputs)
        # In place, where `tf.map_fn` would stack the parts and then copy them.
        dx = tf.tensor_scatter_nd_add(dx, tf.minimum(rows, batch - 1)[:, None], own)
        return [part + 1, dx, dweights + shared]

    start = [0, tf.zeros_like(x), tf.zeros_like(weights)]
    return tf.while_loop(lambda part, *_: part < tf.shape(parts)[0], add_part, start)[1:]


def _samples_per_part(regions: Regions) -> int:
    return max(MAX_CELLS // (math.prod(regions.outputs) * regions.length * regions.channels), 1)


def _rows(regions: Regions, batch: Tensor) -> Tensor:
    """Return each part's samples. XLA needs equal parts, so the last runs past the batch's end."""
    most = _samples_per_part(regions)
    parts = tf.maximum((batch + most - 1) // most, 1)
    size = (batch + parts - 1) // parts
    return tf.reshape(tf.range(parts * size), (parts, size))


def _take(rows: Tensor, *inputs: Any) -> Any:
    """Return those `rows` of each tensor. Rows past the end repeat the last."""
    rows = tf.minimum(rows, tf.shape(inputs[0])[0] - 1)
    return tf.nest.map_structure(lambda t: None if t is None else tf.gather(t, rows), inputs)
