"""The yardstick: ordinal pooling by the method that was published with the paper.

Windows take one strided slice a cell through an odd-even transposition network, and global
pooling takes `top_k`. Both rely on the framework's own gradient.
"""

import itertools
import math

import keras
from keras import ops


class PublishedPooling(keras.layers.Layer):
    def __init__(self, pool_size=None, strides=None, padding="valid", data_format="channels_last"):
        super().__init__()
        self.pool_size, self.strides, self.padding = pool_size, strides, padding
        self.channels_first = data_format == "channels_first"

    def build(self, shape):
        channels, sizes = (shape[1], shape[2:]) if self.channels_first else (shape[-1], shape[1:-1])
        cells = math.prod(self.pool_size or sizes)
        start = keras.initializers.Constant(1 / cells)
        self.kernel = self.add_weight(shape=(cells, channels), initializer=start)

    def call(self, x):
        if self.pool_size is None:
            return self._pool_globally(x if self.channels_first else ops.moveaxis(x, -1, 1))
        if self.channels_first:
            return ops.moveaxis(self._pool_windows(ops.moveaxis(x, 1, -1)), -1, 1)
        return self._pool_windows(x)

    def _pool_globally(self, x):
        cells, channels = self.kernel.shape
        ordered, _ = ops.top_k(ops.reshape(x, (-1, channels, cells)), cells)
        return ops.sum(ordered * ops.transpose(self.kernel), axis=-1)

    def _pool_windows(self, x):
        if self.padding == "same":
            x = ops.pad(x, [(0, 0), *(((k - 1) // 2, k // 2) for k in self.pool_size), (0, 0)])
        slices = [
            [slice(i, (i - k + 1) or None, stride) for i in range(k)]
            for k, stride in zip(self.pool_size, self.strides, strict=True)
        ]
        cells = [x[(slice(None), *cell)] for cell in itertools.product(*slices)]
        for sweep in range(len(cells)):
            for i in range(sweep % 2, len(cells) - 1, 2):
                a, b = cells[i : i + 2]
                cells[i : i + 2] = ops.maximum(a, b), ops.minimum(a, b)
        return ops.sum(ops.stack(cells, axis=-2) * self.kernel, axis=-2)
