"""Two things that the compiled methods need from TensorFlow and JAX, and `keras.ops` lacks."""

import keras

from keras_ordinal._types import Tensor


def bitcast(x: Tensor, dtype: str) -> Tensor:
    if keras.backend.backend() == "jax":
        return x.view(dtype)
    import tensorflow as tf

    return tf.bitcast(x, dtype)


def materialize(x: Tensor) -> Tensor:
    """Return `x`, computed once into memory.

    XLA would otherwise recompute it inside each loop that reads it, once for every read. It
    fuses nothing across a scatter, and adds these two zeros in place. (It does move an addition
    ahead of the scatter, so subtract from the result instead.) In `t = a + b; t[1:] * t[:-1]`
    it adds twice for each output, and with `t = materialize(a + b)` once.
    """
    if keras.backend.backend() == "jax":
        return x.at[(keras.ops.zeros(2, "int32"),) * x.ndim].add(0) if x.size else x
    import tensorflow as tf

    updates = tf.minimum(tf.size(x), 2)
    corner = tf.zeros((updates, x.shape.rank), "int32")
    return tf.tensor_scatter_nd_add(x, corner, tf.zeros((updates,), x.dtype))
