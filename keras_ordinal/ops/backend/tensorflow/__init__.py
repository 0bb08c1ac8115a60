"""TensorFlow: compiled steps under a custom gradient, with plain operations for converters."""

from keras_ordinal.ops.backend.tensorflow.pooling import pool

__all__ = ["pool"]
