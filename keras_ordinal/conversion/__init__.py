"""`convert`: an existing model, with poolings that learn."""

from keras_ordinal.conversion.converter import convert

__all__ = ["convert"]
