"""Batches to try a model on."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_ordinal._types import Shape
from keras_ordinal.conversion import inputs
from keras_ordinal.traversal import walk

MAX_ROWS = 32
# For unknown sizes. Small is cheap, but deep networks and raw audio need more.
_SIZES = (32, 96, 256, 16384)
_MAX_UNKNOWN_CELLS = 2**20


def made_up(model: keras.Model, shapes: Sequence[Shape]) -> Iterator[Any]:
    """Yield batches for `model`, each larger than the last where sizes are unknown."""
    layers, random = walk(model), np.random.default_rng(0)
    embeddings = [x.input_dim for x in layers if isinstance(x, keras.layers.Embedding)]
    rows = next((shape[0] for shape in shapes if shape[0]), 2)
    unknown = max(shape[1:].count(None) for shape in shapes)

    def values(dtype: str, shape: tuple[int, ...]) -> Any:
        if dtype == "string":
            return _text(layers, shape, random)
        if embeddings:  # Even a float input may be its tokens, which must be in range.
            x = random.integers(1, max(2, min(embeddings)), shape)
        elif "float" in dtype:
            x = random.standard_normal(shape)
        else:
            x = random.integers(1, 256 if dtype == "uint8" else 2, shape)
        if "float" in dtype:
            x[1:2] = x[1:2] > np.median(x)  # Any float input may be a mask. This has ties, too.
            x[1:2, ..., :1] = 1 if x.ndim > 1 else x[1:2]
        if x.ndim > 1:
            x[:, math.ceil(shape[1] * 0.7) if shape[1] > 3 else max(1, shape[1] - 1) :] = 0
        return x.astype(dtype)

    for size in _SIZES if unknown else _SIZES[:1]:
        if size == _SIZES[0] or size**unknown <= _MAX_UNKNOWN_CELLS:
            batch = [
                values(x.dtype, (rows, *(size if n is None else n for n in shape[1:])))
                for x, shape in zip(model.inputs, shapes, strict=True)
            ]
            yield keras.tree.pack_sequence_as(inputs.structure(model), batch)


def given(model: keras.Model, sample: Any) -> Any:
    """Return the first rows of a user's `sample`, as the model's graph takes them."""
    is_single = not keras.tree.is_nested(inputs.structure(model))
    if isinstance(sample, list) and not any(hasattr(x, "shape") for x in sample) and is_single:
        sample = np.array(sample)
    rows = model.inputs[0].shape[0] or MAX_ROWS

    def first_rows(x: Any) -> Any:
        if hasattr(x, "shape") and x.shape[0] > rows:
            x = x[:rows]
        return _as_strings(x) if isinstance(x, np.ndarray) and x.dtype.kind in "OSU" else x

    sample = keras.tree.map_structure(first_rows, sample)
    # KerasHub's `predict` does this before it calls the model.
    return model.preprocess_samples(sample) if hasattr(model, "preprocess_samples") else sample


def _text(layers: Sequence[keras.Layer], shape: tuple[int, ...], random: Any) -> Any:
    """Return known words: sentences where a row is one string, or else a padded word a cell."""
    readers = keras.layers.TextVectorization | keras.layers.StringLookup
    known = [word for x in layers if isinstance(x, readers) for word in x.get_vocabulary()[:32]]
    words = [str(word) for word in known if word] or ["a", "b"]
    if math.prod(shape[1:]) == 1 and any(
        isinstance(x, keras.layers.TextVectorization) for x in layers
    ):
        sentences = [" ".join(random.choice(words, 32 if i else 3)) for i in range(shape[0])]
        return _as_strings(np.reshape(sentences, shape))
    text = random.choice(words, shape)
    if text.ndim > 1 and shape[1] > 1:
        text[:, -1] = ""
    return _as_strings(text)


def _as_strings(text: np.ndarray) -> Any:
    is_tensorflow = keras.backend.backend() == "tensorflow"  # The others have no string tensors.
    return keras.ops.convert_to_tensor(text.tolist(), "string") if is_tensorflow else text
