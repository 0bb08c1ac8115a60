"""Windows over inputs whose size is unknown, or keeps changing.

XLA compiles once for each shape. So the windows of all samples are gathered in parts whose length
is a power of two, and each part is pooled as a batch of regions. Memory goes with one part,
however much the windows overlap. So 3,000 and 4,000 windows can both be one part of 4,096.
"""

from collections.abc import Callable

import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.tensorflow import compiling, steps
from keras_ordinal.ops.fast.by_sorting import BySorting
from keras_ordinal.ops.fast.plan import Plan, choose
from keras_ordinal.ops.regions import Regions

# Small inputs share one length, which takes about as long as calling any function.
_MIN_CELLS = 2**16
# The cells of a part, unless half the input has more. So few waste little past the last window.
MAX_CELLS = 2**20


class _Parts:
    """The windows of `x`, as `count` parts of `length` windows each."""

    def __init__(self, plan: Plan, x: Tensor) -> None:
        self.regions = regions = Regions(x, plan.window)
        self.rows, self.places = tf.reshape(x, (-1, regions.channels)), regions.places()
        self.windows = tf.shape(x)[0] * tf.shape(self.places)[0]
        cells = regions.length * regions.channels
        # Each part copies the result so far. Parts that grow with the input keep that linear.
        most = tf.maximum(MAX_CELLS // cells, tf.shape(self.rows)[0] // (2 * regions.length))
        wanted = tf.minimum(tf.maximum(self.windows, _MIN_CELLS // cells), most // 2 + 1)
        lengths = [2**n for n in range(31)]
        self.length = tf.gather(lengths, tf.searchsorted(lengths, [wanted])[0])
        self.count = (self.windows + self.length - 1) // self.length

    def take(self, part: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return a part's windows, their cells' rows, the cells, and which of those are real.

        The last part runs past the end, where it repeats the last window.
        """
        windows = tf.minimum(part * self.length + tf.range(self.length), self.windows - 1)
        per_sample = tf.shape(self.places)[0]
        places = tf.gather(self.places, windows % per_sample)
        first_row = windows // per_sample * tf.reduce_prod(self.regions.sizes)
        rows = first_row[:, None] + tf.maximum(places, 0)
        mask = places >= 0 if self.regions.is_padded else None
        return windows, rows, tf.gather(self.rows, rows), mask

    def fold(self, add_part: Callable, *start: Tensor) -> list[Tensor]:
        """Pass the tensors through `add_part(part, *tensors)` for each part in turn."""
        return tf.while_loop(
            lambda part, *_: part < self.count,
            lambda part, *tensors: [part + 1, *add_part(part, *tensors)],
            [0, *start],
            parallel_iterations=1,
        )[1:]


def value(plan: Plan, x: Tensor, _: None, weights: Tensor) -> Tensor:
    pieces, channels = _Parts(plan, x), x.shape[-1]

    def add_part(part: Tensor, y: Tensor) -> list[Tensor]:
        cells, mask = pieces.take(part)[2:]
        pooled = _run(steps.value_anew, plan, cells, mask, weights)
        return [tf.tensor_scatter_nd_update(y, [[part]], pooled[None])]

    (y,) = pieces.fold(add_part, tf.zeros((pieces.count, pieces.length, 1, channels), x.dtype))
    y = tf.reshape(y, (-1, channels))[: pieces.windows]
    return tf.reshape(y, (tf.shape(x)[0], *pieces.regions.outputs, channels))


def gradients(plan: Plan, x: Tensor, _: None, weights: Tensor, dy: Tensor) -> list[Tensor]:
    pieces, dy = _Parts(plan, x), tf.reshape(dy, (-1, 1, x.shape[-1]))

    def add_part(part: Tensor, dx: Tensor, dweights: Tensor) -> list[Tensor]:
        windows, rows, cells, mask = pieces.take(part)
        is_new = tf.range(pieces.length) < pieces.windows - part * pieces.length
        own_dy = tf.where(is_new[:, None, None], tf.gather(dy, windows), 0)
        own, shared = _run(steps.both_gradients, plan, cells, mask, weights, own_dy)
        return [tf.tensor_scatter_nd_add(dx, rows[..., None], own), dweights + shared]

    dx, dweights = pieces.fold(add_part, tf.zeros_like(pieces.rows), tf.zeros_like(weights))
    return [tf.reshape(dx, tf.shape(x)), dweights]


def _run(
    step: Callable, plan: Plan, cells: Tensor, mask: Tensor, weights: Tensor, *dy: Tensor
) -> Tensor:
    inner = choose(Regions(cells, None, mask), compiled=True, on_gpu=plan.on_gpu, form=plan.form)
    ranks = inner.rank(cells, mask) if inner.method is BySorting else []
    return compiling.run(step, inner, cells, mask, weights, ranks, *dy)
