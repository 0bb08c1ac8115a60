"""Ordinal pooling as functions. `methods/by_sorting.py` holds the definition."""

from keras_ordinal.ops.pooling import global_ordinal_pool, ordinal_pool

__all__ = ["global_ordinal_pool", "ordinal_pool"]
