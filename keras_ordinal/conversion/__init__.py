"""`convert`: an existing model, with poolings that learn. Also the copies that it is made of."""

from keras_ordinal.conversion.converter import convert
from keras_ordinal.conversion.rebuilding import copy_model, replace_poolings
from keras_ordinal.conversion.redrawing import fresh_copy

__all__ = ["convert", "copy_model", "fresh_copy", "replace_poolings"]
