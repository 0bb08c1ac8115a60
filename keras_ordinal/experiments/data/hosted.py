"""Data from tensorflow-datasets."""

import difflib
import functools
import itertools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import requests
import tensorflow_datasets as tfds

from keras_ordinal.experiments.data import images, splits
from keras_ordinal.experiments.data.splits import Batch, Data, Key, Split, Wanted

_CONNECT_SECONDS = 5
_SHUFFLE_BUFFER = 2000


class _Streamed(Split):
    def __init__(self, builder: Any, split: str, labels: np.ndarray, fit: Any) -> None:
        self._dataset, self._fit = _read(builder, split), fit
        self.count, self.labels = len(labels), labels
        self.fingerprint = splits.digest(builder.info.full_name.encode(), labels)
        self.kinds = np.zeros(self.count, int)
        self.shapes = splits.shapes_of(next(iter(self.batches(1))))

    def batches(self, size: int, key: Key = None) -> Iterable[Batch]:
        dataset = self._dataset
        if key:
            # The records lie shuffled on disk already, so a small buffer does.
            seed = np.random.RandomState(key).randint(1, 2**31)
            dataset = dataset.shuffle(_SHUFFLE_BUFFER, seed, reshuffle_each_iteration=False)
        samples = dataset.prefetch(2 * size).as_numpy_iterator()
        for chosen in itertools.batched(samples, size):
            x, y = zip(*chosen, strict=True)
            yield np.stack([*map(self._fit, x)]), np.array(y, "int32")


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
    image, label = (builder.info.features[key] for key in builder.info.supervised_keys)
    shape = image.shape
    if None in shape or wanted.image_size:
        first = _read(builder, "train").take(100)
        shape = images.choose_shape(wanted, [tuple(x.shape) for x, _ in first])
    fit = functools.partial(images.fit, shape=shape, channels_first=wanted.is_channels_first)

    def load(split: str) -> Split:
        streamed = _Streamed(builder, split, labels(split), fit)
        if streamed.count * math.prod(shape) > splits.MAX_CACHED_BYTES:
            return streamed
        x = np.concatenate([x for x, _ in streamed.batches(256)])
        return splits.in_memory((x, labels(split)), streamed.fingerprint)

    notes = [f"Training on the split '{names[0]}', testing on '{names[1]}'."]
    return Data(name, load(names[0]), load(names[1]), not test, label.names, notes)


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
    except Exception as error:  # Those of checksums, archives and imports share no other base.
        raise OSError(f"Can't prepare '{name}': {type(error).__name__}: {error}") from error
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


def _read(builder: Any, split: str, **options: Any) -> Any:
    config = tfds.ReadConfig(try_autocache=False)
    return builder.as_dataset(split, as_supervised=True, read_config=config, **options)


def _labels(builder: Any, split: str) -> np.ndarray:
    undecoded = {builder.info.supervised_keys[0]: tfds.decode.SkipDecoding()}
    labels = _read(builder, split, decoders=undecoded).map(lambda _, y: y).batch(4096)
    return np.concatenate(list(labels)).astype("int32")
