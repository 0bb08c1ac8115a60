"""Inputs with their targets, from wherever users keep them, as NumPy batches."""

import importlib.util
import os
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ordinal.experiments.data import arrays, folders, splits, streams
from keras_ordinal.experiments.data.splits import Data, Wanted

__all__ = ["Data", "Wanted", "load"]

_IN_KERAS = ("mnist", "fashion_mnist", "cifar10", "cifar100")


def load(source: Any, wanted: Wanted | None = None, batch_size: int = 32) -> Data:
    """Return the data that `source` stands for. `compare` lists the forms."""
    wanted = wanted or Wanted()
    if isinstance(source, Data):
        return source
    if isinstance(source, str | os.PathLike):
        return _by_name(source, wanted)
    if streams.is_pipeline(source):
        return streams.from_pipelines(source, None, wanted, batch_size)
    if not isinstance(source, tuple | list) or len(source) not in (2, 3):
        raise ValueError(
            "`data` must be a name, a path, (x, y), (x, y, sample_weight), a tf.data pipeline, a "
            "PyDataset, a DataLoader, or (train, test) with two tuples or two pipelines. "
            f"Received: a {type(source).__name__}"
        )
    if any(map(streams.is_pipeline, source)):
        if len(source) != 2 or not all(map(streams.is_pipeline, source)):
            raise ValueError("`data` must be one pipeline, or (train, test) with two of them.")
        return streams.from_pipelines(source[0], source[1], wanted, batch_size)
    if len(source) == 2 and all(_is_split(part, wanted) for part in source):
        return arrays.from_arrays(source[0], source[1], wanted)
    return arrays.from_arrays(source, None, wanted)


def _is_split(value: Any, wanted: Wanted) -> bool:
    """Tell `(x, y)` from a pair of inputs, by how many the model takes."""
    if not isinstance(value, tuple | list) or len(value) not in (2, 3):
        return False
    return len(wanted.shapes) < 2 or isinstance(value[0], tuple | list | dict)


def _by_name(source: str | os.PathLike, wanted: Wanted) -> Data:
    name, path = str(source), Path(source).expanduser()
    if source == "sample":
        return _from_images(arrays.mnist_sample(), wanted, "MNIST sample")
    if path.is_dir():
        return folders.from_folder(path, wanted)
    if path.is_file():
        return arrays.from_npz(path, wanted)
    if path.suffix.lower() == ".npz" or name.endswith("/") or path.is_absolute():
        raise FileNotFoundError(f"There is no file or folder {source}.")
    if all(map(importlib.util.find_spec, ["tensorflow", "tensorflow_datasets"])):
        from keras_ordinal.experiments.data import hosted

        return hosted.from_tensorflow_datasets(name, wanted)
    if name not in _IN_KERAS:
        raise ValueError(
            f"'{name}' is no file, no folder and none of {['sample', *_IN_KERAS]}. Other names "
            "need TensorFlow and tensorflow-datasets."
        )
    try:
        parts = getattr(keras.datasets, name).load_data()
    except Exception as error:  # Keras raises this very class.
        raise ConnectionError(f"Can't download '{name}': {error}") from error
    return _from_images(parts, wanted, name)


def _from_images(parts: Any, wanted: Wanted, name: str) -> Data:
    """Take our own arrays, and put their channels where the model wants them."""

    def arrange(x: np.ndarray) -> np.ndarray:
        x = x[..., None] if x.ndim == 3 else x
        axis = 1 if x.shape[1] in splits.CHANNEL_COUNTS else -1
        return np.moveaxis(x, axis, 1 if wanted.is_channels_first else -1)

    train, test = ((arrange(x), y) for x, y in parts)
    return arrays.from_arrays(train, test, wanted, name)
