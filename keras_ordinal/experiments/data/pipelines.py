"""Data in a user's own `tf.data` pipelines, whose batches and order are kept."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.experiments.data import splits
from keras_ordinal.experiments.data.splits import Batch, Data, Scorer, Split


class _Pipeline(Split):
    # It may shuffle or augment with seeds that nobody can set from outside.
    is_repeatable = False

    def __init__(self, dataset: tf.data.Dataset, is_stable: bool = False) -> None:
        self.dataset = dataset
        x = dataset.element_spec[0]
        self.shape, self.dtype = tuple(x.shape[1:]), x.dtype.name
        keys, labels = _survey(dataset)
        self._count, self.batch_size = len(labels), max(map(len, labels))
        self.keys, self.labels = _in_order(keys, labels)[1:]
        self.is_stable = is_stable or np.array_equal(self.keys, _in_order(*_survey(dataset))[1])
        # Augmented inputs differ on every pass, so then only the labels can be relied on.
        known = [self.keys, self.labels] if self.is_stable else [np.sort(self.labels)]
        self.fingerprint = splits.digest(*known)

    def batches(self, size: int, key: tuple[int, int] | None = None) -> Iterable[Batch]:
        return ((x, splits.as_indices(y, "The pipeline's labels")) for x, y in self.dataset)

    def count_batches(self, size: int) -> int:
        return self._count

    def score(self, scorer: Scorer) -> np.ndarray:
        # Runs are paired sample by sample, so a shuffled test set is put back in one order.
        found = [(_keys(x).numpy(), y, scorer(x, y)) for x, y in self.batches(0)]
        keys, labels, scores = map(list, zip(*found, strict=True))
        order, sorted_keys, _ = _in_order(keys, labels)
        _require_stable(np.array_equal(sorted_keys, self.keys))
        return np.concatenate(scores)[order]


def from_pipelines(train: tf.data.Dataset, test: tf.data.Dataset | None, batch_size: int) -> Data:
    """Take pipelines of `(x, y)`. With no `test`, part of `train` is held out by its contents."""
    is_given = test is not None
    train = _batched(train, batch_size)
    is_one_hot = tuple(train.element_spec[1].shape[1:]) not in [(), (1,)]
    if is_given:
        parts = _Pipeline(train), _Pipeline(_batched(test, batch_size))
        _require_stable(parts[1].is_stable)
    else:
        whole = _Pipeline(train)
        _require_stable(whole.is_stable)
        kept, held = (_part(train, is_test) for is_test in (False, True))
        parts = _Pipeline(kept, is_stable=True), _Pipeline(held, is_stable=True)
        parts[0].batch_size = whole.batch_size  # The held-out samples leave gaps in each batch.
    notes = splits.note_overlap(parts[0].keys, parts[1].keys)
    if not parts[0].is_stable:
        notes.append("The training inputs are random, so saved runs are matched by labels alone.")
    is_pixels = parts[0].dtype == "uint8"
    return Data("a tf.data pipeline", *parts, is_pixels, not is_given, is_one_hot, (), tuple(notes))


def _batched(dataset: tf.data.Dataset, batch_size: int) -> tf.data.Dataset:
    spec = dataset.element_spec
    is_pair = isinstance(spec, tuple) and list(map(type, spec)) == [tf.TensorSpec] * 2
    if (
        not is_pair
        or not spec[0].dtype.is_numeric
        or None in (spec[0].shape.rank, spec[1].shape.rank)
    ):
        raise ValueError(
            f"A pipeline must give (inputs, labels): two numeric tensors of known rank. "
            f"Received: {spec}"
        )
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("A pipeline must end after one epoch. Take its `repeat()` away.")
    x, y = (list(part.shape) for part in spec)
    return dataset if y and x[:1] == y[:1] else dataset.batch(batch_size)


def _part(dataset: tf.data.Dataset, is_test: bool) -> tf.data.Dataset:
    def select(x: Tensor, y: Tensor) -> Batch:
        is_wanted = (_keys(x) % round(1 / splits.TEST_SHARE) == 0) == is_test
        return x[is_wanted], y[is_wanted]

    return dataset.map(select).filter(lambda _, y: tf.size(y) > 0)


def _keys(x: Tensor) -> Tensor:
    """Hash each sample."""
    return tf.bitcast(tf.fingerprint(x), "int64")


def _survey(dataset: tf.data.Dataset) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return each batch's hashes and class indices."""
    found = [(_keys(x).numpy(), splits.as_indices(y, "The pipeline's labels")) for x, y in dataset]
    if not found:
        raise ValueError("A pipeline, or the part of it held out for the test, gave no samples.")
    return [keys for keys, _ in found], [labels for _, labels in found]


def _in_order(keys: list[np.ndarray], labels: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Return the order that sorts the samples by hash, and their hashes and labels in it."""
    joined = np.concatenate(keys), np.concatenate(labels)
    order = np.lexsort(joined[::-1])
    return order, joined[0][order], joined[1][order]


def _require_stable(is_stable: bool) -> None:
    if not is_stable:
        raise ValueError(
            "The pipeline gives other samples on each pass, so it can't supply a test set. "
            "Pass (train, test), where `test` has no augmentation and no split after a shuffle."
        )
