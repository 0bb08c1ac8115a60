"""Each backend's way to compile a plan and to attach its gradient."""

import keras

if keras.backend.backend() == "tensorflow":
    from keras_ordinal.ops.backend.tensorflow import pool
elif keras.backend.backend() == "jax":
    from keras_ordinal.ops.backend.jax import pool
elif keras.backend.backend() == "torch":
    from keras_ordinal.ops.backend.torch import pool
else:
    raise ImportError(
        f"keras-ordinal runs on tensorflow, jax and torch. Received: {keras.backend.backend()!r}"
    )

__all__ = ["pool"]
