"""Labelled inputs, from wherever users keep them."""

import os
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_ordinal.experiments.data import arrays, folders, pipelines
from keras_ordinal.experiments.data.splits import Data, Wanted

__all__ = ["Data", "Wanted", "load"]


def load(source: Any, wanted: Wanted | None = None, batch_size: int = 32) -> Data:
    """Return the data that `source` stands for. `compare` lists the forms."""
    wanted = wanted or Wanted()
    if isinstance(source, Data):
        return source
    if isinstance(source, str | os.PathLike):
        return _by_name(source, wanted)
    if isinstance(source, tf.data.Dataset):
        return pipelines.from_pipelines(source, None, batch_size)
    if _is_pair(source):
        first, second = source
        if all(isinstance(part, tf.data.Dataset) for part in source):
            return pipelines.from_pipelines(first, second, batch_size)
        if _is_pair(first) and _is_pair(second):
            return arrays.from_arrays(first, second, wanted)
        if hasattr(first, "shape"):
            return arrays.from_arrays(source, None, wanted)
    raise ValueError(
        "`data` must be a name, a path, (x, y), a tf.data pipeline, or (train, test) with two "
        f"such pairs or two pipelines. Received: a {type(source).__name__}"
    )


def _by_name(source: str | os.PathLike, wanted: Wanted) -> Data:
    if source == "sample":
        return arrays.from_arrays(*arrays.mnist_sample(), wanted, "MNIST sample")
    path = Path(source).expanduser()
    if path.is_dir():
        return folders.from_folder(path, wanted)
    if path.is_file():
        return arrays.from_npz(path, wanted)
    if path.suffix.lower() == ".npz" or str(source).endswith("/") or path.is_absolute():
        raise FileNotFoundError(f"There is no file or folder {source}.")
    from keras_ordinal.experiments.data import hosted  # It takes a second to import.

    return hosted.from_tensorflow_datasets(str(source), wanted)


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2
