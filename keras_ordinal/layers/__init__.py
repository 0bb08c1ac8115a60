"""The Keras layers: thin shells on `keras_ordinal.ops`."""

from keras_ordinal.layers.base import OrdinalLayer
from keras_ordinal.layers.global_pooling import (
    GlobalOrdinalPooling1D,
    GlobalOrdinalPooling2D,
    GlobalOrdinalPooling3D,
)
from keras_ordinal.layers.window_pooling import OrdinalPooling1D, OrdinalPooling2D, OrdinalPooling3D

__all__ = [
    "GlobalOrdinalPooling1D",
    "GlobalOrdinalPooling2D",
    "GlobalOrdinalPooling3D",
    "OrdinalLayer",
    "OrdinalPooling1D",
    "OrdinalPooling2D",
    "OrdinalPooling3D",
]
