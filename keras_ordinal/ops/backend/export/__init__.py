"""The forward pass in operations that ONNX, LiteRT and LiteRT Micro have, kept right in int8."""

from keras_ordinal.ops.backend.export.full import pool_for_export
from keras_ordinal.ops.backend.export.mixed import pool_mixed_for_export

__all__ = ["pool_for_export", "pool_mixed_for_export"]
