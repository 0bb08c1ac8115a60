"""`convert`: an existing model, with poolings that learn. Also the copies that it is made of."""

from keras_ordinal.conversion.converter import convert
from keras_ordinal.conversion.rebuilding import copy_model, replace_poolings
from keras_ordinal.conversion.redrawing import fresh_copy
from keras_ordinal.conversion.surveying import masked_poolings

__all__ = ["convert", "copy_model", "fresh_copy", "masked_poolings", "replace_poolings"]
