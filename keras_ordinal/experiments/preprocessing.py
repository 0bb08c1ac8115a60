"""What happens to a batch before the model sees it: scaling and augmentation."""

from collections.abc import Callable

import tensorflow as tf

from keras_ordinal._types import Tensor

# name: what it gives, and how, from RGB pixels between 0 and 255
SCALINGS: dict[str, tuple[str, Callable[[Tensor], Tensor]]] = {
    "raw": ("as stored", lambda x: x),
    "unit": ("0 to 1", lambda x: x / 255),
    "signed": ("-1 to 1", lambda x: x / 127.5 - 1),
    "imagenet": (
        "by ImageNet's mean and deviation",
        lambda x: (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    ),
    "caffe": ("BGR less ImageNet's mean", lambda x: x[..., ::-1] - [103.939, 116.779, 123.68]),
}
_RGB_ONLY = ("imagenet", "caffe")


def suits(scaling: str, channels: int | None) -> bool:
    return scaling not in _RGB_ONLY or channels == 3


def scale(x: Tensor, scaling: str) -> Tensor:
    return SCALINGS[scaling][1](tf.cast(x, "float32"))


def augment(images: Tensor, flip: bool, shift: int, key: Tensor) -> Tensor:
    """Mirror and move each image at random. The same `key`, two integers, gives the same moves."""
    if not flip and not shift:
        return images
    flip_key, shift_key = tf.unstack(tf.random.split(key))
    if flip:
        images = tf.image.stateless_random_flip_left_right(images, flip_key)
    if shift:
        samples, height, width, _ = tf.unstack(tf.shape(images))
        starts = tf.random.stateless_uniform((2, samples, 1), shift_key, 0, 2 * shift + 1, "int32")
        padded = tf.pad(images, [(0, 0), (shift, shift), (shift, shift), (0, 0)])
        rows = tf.gather(padded, starts[0] + tf.range(height), axis=1, batch_dims=1)
        moved = tf.gather(rows, starts[1] + tf.range(width), axis=2, batch_dims=1)
        images = tf.ensure_shape(moved, images.shape)
    return images
