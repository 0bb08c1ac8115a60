"""Classic min pooling, which Keras lacks and the ordinal pooling paper compares with."""

import keras

from keras_ordinal._types import Tensor


@keras.saving.register_keras_serializable("keras_ordinal")
class MinPooling2D(keras.layers.MaxPooling2D):
    """Takes each window's smallest cell. Its arguments are those of `MaxPooling2D`."""

    def call(self, inputs: Tensor) -> Tensor:
        return -super().call(-inputs)
