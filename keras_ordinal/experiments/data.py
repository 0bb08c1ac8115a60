"""Labelled images, from arrays, the bundled MNIST sample or tensorflow-datasets."""

import difflib
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import requests

# Data sets are held in memory.
MAX_BYTES = 4 * 2**30
_CONNECT_SECONDS = 5


@dataclass(frozen=True)
class Data:
    """Inputs with integer class labels, split into a training and a test set."""

    name: str
    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray

    def __post_init__(self) -> None:
        for split, x, y in [
            ("train", self.x_train, self.y_train),
            ("test", self.x_test, self.y_test),
        ]:
            if y.ndim != 1 or y.dtype.kind not in "iu" or (y < 0).any():
                raise ValueError(
                    f"y_{split} must hold one class index (0, 1, ...) a sample. "
                    f"Received: shape {y.shape}, dtype {y.dtype}"
                )
            if len(x) != len(y) or not len(y):
                raise ValueError(
                    f"x_{split} and y_{split} must have the same, non-zero length. "
                    f"Received: {len(x)} and {len(y)}"
                )
        train, test = ((x.shape[1:], x.dtype == np.uint8) for x in (self.x_train, self.x_test))
        if train != test:
            raise ValueError(
                "Training and test samples must have one shape, and be both uint8 or neither. "
                f"Received: {train[0]} {self.x_train.dtype} and {test[0]} {self.x_test.dtype}"
            )

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.x_train.shape[1:]

    @property
    def classes(self) -> int:
        return int(max(self.y_train.max(), self.y_test.max())) + 1


def load(source: Any) -> Data:
    """Return "sample", a tensorflow-datasets name or `((x_train, y_train), (x_test, y_test))`."""
    if isinstance(source, Data):
        return source
    if isinstance(source, str):
        return _sample() if source == "sample" else _from_tensorflow_datasets(source)
    try:
        (x_train, y_train), (x_test, y_test) = source
    except (TypeError, ValueError):
        raise ValueError(
            '`data` must be "sample", a tensorflow-datasets name, or '
            f"((x_train, y_train), (x_test, y_test)). Received: a {type(source).__name__}"
        ) from None
    return Data(
        "arrays", np.asarray(x_train), _labels(y_train), np.asarray(x_test), _labels(y_test)
    )


def _labels(y: Any) -> np.ndarray:
    y = np.asarray(y)
    return y[:, 0] if y.shape[1:] == (1,) else y


def _sample() -> Data:
    path = resources.files(__package__) / "mnist_sample.npz"
    with path.open("rb") as file, np.load(file) as arrays:
        return Data("MNIST sample", **arrays)


def _from_tensorflow_datasets(name: str) -> Data:
    import tensorflow_datasets as tfds

    known, base = (
        tfds.list_builders(with_community_datasets=False),
        name.split(":")[0].split("/")[0],
    )
    if base not in known:
        guesses = difflib.get_close_matches(base, ["sample", *known], n=1)
        hint = f" Did you mean '{guesses[0]}'?" if guesses else ""
        raise ValueError(f"'{name}' is neither 'sample' nor in tensorflow-datasets.{hint}")
    folder = Path(tfds.core.constants.DATA_DIR).expanduser() / base
    if not any(folder.rglob("dataset_info.json")):
        _require_host(name, list(tfds.builder_cls(base).url_infos or ()), folder)
    builder = tfds.builder(name)
    keys = builder.info.supervised_keys or ()
    features = [builder.info.features[key] for key in keys if isinstance(key, str)]
    kinds = (tfds.features.Image, tfds.features.ClassLabel)
    if len(features) != 2 or not all(map(isinstance, features, kinds)) or None in features[0].shape:
        raise ValueError(f"'{name}' must hold images of one size, each with a class label.")
    _require_room(name, builder.info, features[0].shape)
    try:
        builder.download_and_prepare()
    except (OSError, tfds.download.DownloadError) as error:
        raise ConnectionError(f"Can't download '{name}': {error}") from error
    _require_room(name, builder.info, features[0].shape)
    if not {"train", "test"} <= set(builder.info.splits):
        raise ValueError(
            f"'{name}' needs splits 'train' and 'test'. It has {[*builder.info.splits]}."
        )
    splits = builder.as_dataset(["train", "test"], batch_size=-1, as_supervised=True)
    return Data(name, *(array for split in tfds.as_numpy(splits) for array in split))


def _require_host(name: str, urls: list[str], folder: Path) -> None:
    """Fail in seconds where tensorflow-datasets would retry for minutes."""
    try:
        for url in urls[:1]:
            requests.head(url, timeout=_CONNECT_SECONDS)
    except requests.RequestException as error:
        raise ConnectionError(
            f"Can't download '{name}': no answer from {urls[0]}, and no copy in {folder}. "
            "Check the network, or set TFDS_DATA_DIR to a folder that has it."
        ) from error


def _require_room(name: str, info: Any, shape: tuple[int, ...]) -> None:
    size = info.splits.total_num_examples * np.prod(shape)
    if size > MAX_BYTES:
        raise ValueError(f"'{name}' takes {size / 2**30:.0f} GiB in memory. The limit is 4 GiB.")
