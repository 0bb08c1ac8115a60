"""Each backend's way to compile a plan and to attach its gradient."""

import keras

if keras.backend.backend() == "tensorflow":
    from keras_ordinal.ops.backend.on_tensorflow import pool
elif keras.backend.backend() == "jax":
    from keras_ordinal.ops.backend.on_jax import pool
else:
    from keras_ordinal.ops.backend.uncompiled import pool

__all__ = ["pool"]
