"""Ordinal pooling as functions. `definition.py` says what it is."""

from keras_ordinal.ops.pooling import global_ordinal_pool, ordinal_pool

__all__ = ["global_ordinal_pool", "ordinal_pool"]
