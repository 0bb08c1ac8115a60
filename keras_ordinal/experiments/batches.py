"""Batches whose order and augmentation depend on a seed and on nothing else."""

import math

import numpy as np
import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.experiments.recipes import Recipe

_EVALUATION_BATCH_SIZE = 128


def steps_per_epoch(samples: int, recipe: Recipe) -> int:
    return math.ceil(samples / recipe.batch_size)


def for_training(
    x: np.ndarray, y: np.ndarray, recipe: Recipe, epochs: int, seed: int
) -> tf.data.Dataset:
    """Return the batches of all epochs, one after the other."""
    inputs, labels = tf.constant(x), tf.constant(y, "int32")

    def shuffled(epoch: Tensor) -> tf.data.Dataset:
        order = tf.random.experimental.stateless_shuffle(tf.range(len(y)), [seed, epoch])
        return tf.data.Dataset.from_tensor_slices(order).batch(recipe.batch_size)

    def batch(step: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        # Negative, so that no step shares its key with an epoch's shuffle.
        key = tf.stack([tf.constant(seed, "int64"), -1 - step])
        images = _augment(_scale(tf.gather(inputs, indices), recipe), recipe, key)
        return images, tf.gather(labels, indices)

    return tf.data.Dataset.range(epochs).flat_map(shuffled).enumerate().map(batch).prefetch(2)


def for_evaluation(x: np.ndarray, y: np.ndarray, recipe: Recipe) -> tf.data.Dataset:
    batches = tf.data.Dataset.from_tensor_slices((x, y.astype("int32"))).batch(
        _EVALUATION_BATCH_SIZE
    )
    return batches.map(lambda inputs, labels: (_scale(inputs, recipe), labels))


def _scale(x: Tensor, recipe: Recipe) -> Tensor:
    floats = tf.cast(x, "float32")
    return (floats / 255 - recipe.mean) / recipe.std if x.dtype == tf.uint8 else floats


def _augment(images: Tensor, recipe: Recipe, key: Tensor) -> Tensor:
    flip_key, shift_key = tf.unstack(tf.random.split(key))
    if recipe.flip:
        images = tf.image.stateless_random_flip_left_right(images, flip_key)
    if recipe.shift:
        shift, (height, width) = recipe.shift, images.shape[1:3]
        starts = tf.random.stateless_uniform(
            (2, tf.shape(images)[0], 1), shift_key, 0, 2 * shift + 1, "int32"
        )
        padded = tf.pad(images, [(0, 0), (shift, shift), (shift, shift), (0, 0)])
        rows = tf.gather(padded, starts[0] + tf.range(height), axis=1, batch_dims=1)
        images = tf.gather(rows, starts[1] + tf.range(width), axis=2, batch_dims=1)
    return images
