"""PyTorch: plain operations, and some with a gradient written by hand."""

from keras_ordinal.ops.backend.torch.pooling import pool

__all__ = ["pool"]
