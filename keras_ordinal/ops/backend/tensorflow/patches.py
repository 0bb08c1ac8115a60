"""2D ordinal pooling as TensorFlow's own operations spell it: the readable, slow reference."""

import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.ops.regions import Regions, Window


def pool(x: Tensor, weights: Tensor, window: Window | None) -> Tensor:
    regions = Regions(x, window)

    def patches(images: Tensor) -> Tensor:
        """Return (batch, *outputs, cells, channels), with 0 in the padding."""
        if window is None:
            return images[:, None]
        size, strides = [1, *window.size, 1], [1, *window.strides, 1]
        flat = tf.image.extract_patches(images, size, strides, [1] * 4, window.padding.upper())
        return tf.reshape(flat, (-1, *regions.outputs, regions.length, images.shape[-1]))

    cells = patches(x)
    if not regions.is_full:
        # Padding sorts last, and gets no weight.
        is_real = patches(tf.ones((1, *regions.sizes, 1))) > 0
        cells = tf.where(is_real, cells, x.dtype.min)
    ordered = tf.sort(cells, axis=-2, direction="DESCENDING")
    if not regions.is_full:
        ordered = tf.where(ordered == x.dtype.min, tf.zeros_like(ordered), ordered)
    return tf.reduce_sum(ordered * regions.look_up(regions.table(weights)), axis=-2)
