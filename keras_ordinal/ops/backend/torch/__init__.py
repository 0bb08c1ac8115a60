"""PyTorch: kernels of our own on a GPU, and plain operations elsewhere."""

from keras_ordinal.ops.backend.torch.pooling import pool

__all__ = ["pool"]
