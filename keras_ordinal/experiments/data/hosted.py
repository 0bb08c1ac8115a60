"""Data from tensorflow-datasets."""

import difflib
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import requests
import tensorflow as tf
import tensorflow_datasets as tfds

from keras_ordinal.experiments.data import images, splits
from keras_ordinal.experiments.data.splits import Batch, Data, InMemory, Split, Wanted

_CONNECT_SECONDS = 5
_SHUFFLE_BUFFER = 2000


class _Streamed(Split):
    dtype = "uint8"

    def __init__(self, dataset: tf.data.Dataset, labels: np.ndarray, fingerprint: str) -> None:
        self.dataset, self.labels, self.fingerprint = dataset, labels, fingerprint
        self.shape = tuple(dataset.element_spec[0].shape)

    def batches(self, size: int, key: tuple[int, int] | None = None) -> Iterable[Batch]:
        dataset = self.dataset
        if key:
            # The records lie shuffled on disk already, so a small buffer does.
            seed = np.random.RandomState(key).randint(1, 2**31)
            dataset = dataset.shuffle(_SHUFFLE_BUFFER, seed, reshuffle_each_iteration=False)
        return dataset.batch(size).prefetch(2)


def from_tensorflow_datasets(name: str, wanted: Wanted) -> Data:
    builder = _prepare(name)
    parts = builder.info.splits
    if "train" not in parts:
        raise ValueError(f"'{name}' needs a split 'train'. It has {[*parts]}.")
    labels = functools.cache(functools.partial(_labels, builder))
    # Some test sets are published without their labels.
    labelled = (s for s in ("test", "validation") if s in parts and labels(s).min() >= 0)
    test = next(labelled, None)
    names = ("train", test) if test else ("train[:80%]", "train[80%:]")
    shape = builder.info.features[builder.info.supervised_keys[0]].shape
    if None in shape or wanted.image_size:
        first = _read(builder, "train").take(100)
        shape = images.choose_shape(wanted, [tuple(x.shape) for x, _ in first])
    train_split, test_split = (_split(builder, split, labels(split), shape) for split in names)
    notes = ("The test set is the split 'validation'.",) * (test == "validation")
    return Data(name, train_split, test_split, is_held_out=not test, notes=notes)


def _prepare(name: str) -> Any:
    known = tfds.list_builders(with_community_datasets=False)
    base = name.split(":")[0].split("/")[0]
    if base not in known:
        guesses = difflib.get_close_matches(base, ["sample", *known], n=1)
        hint = f" Did you mean '{guesses[0]}'?" if guesses else ""
        raise ValueError(f"'{name}' is no file, no folder and not in tensorflow-datasets.{hint}")
    folder = Path(tfds.core.constants.DATA_DIR).expanduser() / base
    if not any(folder.rglob("dataset_info.json")):
        _require_host(name, list(tfds.builder_cls(base).url_infos or ()), folder)
    builder = tfds.builder(name)
    keys = builder.info.supervised_keys or ()
    features = [builder.info.features[key] for key in keys if isinstance(key, str)]
    kinds = (tfds.features.Image, tfds.features.ClassLabel)
    is_pair = len(features) == 2 and all(map(isinstance, features, kinds))
    if not is_pair or features[0].np_dtype != np.uint8:
        raise ValueError(f"'{name}' must hold 8-bit images, each with a class label.")
    try:
        builder.download_and_prepare()
    except (AssertionError, OSError, tfds.download.DownloadError) as error:
        raise ConnectionError(f"Can't download '{name}': {error}") from error
    return builder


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


def _read(builder: Any, split: str, **options: Any) -> tf.data.Dataset:
    config = tfds.ReadConfig(try_autocache=False)
    return builder.as_dataset(split, as_supervised=True, read_config=config, **options)


def _labels(builder: Any, split: str) -> np.ndarray:
    undecoded = {builder.info.supervised_keys[0]: tfds.decode.SkipDecoding()}
    labels = _read(builder, split, decoders=undecoded).map(lambda _, y: y).batch(4096)
    return np.concatenate(list(labels)).astype("int32")


def _split(builder: Any, split: str, labels: np.ndarray, shape: tuple[int, int, int]) -> Split:
    def prepare(x: tf.Tensor, y: tf.Tensor) -> Batch:
        return x if x.shape == shape else images.fit(x, shape), tf.cast(y, "int32")

    dataset = _read(builder, split).map(prepare, tf.data.AUTOTUNE)
    fingerprint = splits.digest(builder.info.full_name.encode(), labels)
    if not splits.fits_memory(len(labels), shape):
        return _Streamed(dataset, labels, fingerprint)
    return InMemory(np.concatenate([x for x, _ in dataset.batch(1024)]), labels, fingerprint)
