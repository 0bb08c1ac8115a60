"""A training or test set, which gives its batches in a seeded order."""

import abc
import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ordinal._types import Shape, Tensor

# Image folders and tensorflow-datasets stream from disk when they would take more than this.
MAX_CACHED_BYTES = 2**30
MAX_CLASSES = 100_000
TEST_SHARE = 0.2
SCORING_BATCH_SIZE = 128

Batch = tuple[Tensor, Tensor]
Scorer = Callable[[Tensor, Tensor], Tensor]


class Split(abc.ABC):
    """Inputs with class indices.

    Attributes:
        labels: Every sample's class, in the order of `score`'s results.
        shape, dtype: Those of one input.
        fingerprint: Tells these samples from others, on any machine.
        is_repeatable: Whether the same `key` is sure to give the same batches again.
        batch_size: Its own, if it can give no other.
    """

    labels: np.ndarray
    shape: Shape
    dtype: str
    fingerprint: str
    is_repeatable = True
    batch_size: int | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @abc.abstractmethod
    def batches(self, size: int, key: tuple[int, int] | None = None) -> Iterable[Batch]:
        """Yield each sample once, shuffled if there is a `key`."""

    def count_batches(self, size: int) -> int:
        return -(-len(self) // size)

    def score(self, scorer: Scorer) -> np.ndarray:
        """Return the rows that `scorer` gives for each batch, in the order of `labels`."""
        return np.concatenate([scorer(x, y) for x, y in self.batches(SCORING_BATCH_SIZE)])

    def _index_batches(self, size: int, key: tuple[int, int] | None) -> list[np.ndarray]:
        # Unlike the newer generators, this one draws the same in every NumPy release.
        order = np.random.RandomState(key).permutation(len(self)) if key else np.arange(len(self))
        return np.split(order, range(size, len(self), size))


class InMemory(Split):
    def __init__(self, x: np.ndarray, labels: np.ndarray, fingerprint: str | None = None) -> None:
        self.x, self.labels, self.shape, self.dtype = x, labels, x.shape[1:], x.dtype.name
        self.fingerprint = fingerprint or digest(np.ascontiguousarray(x), labels)

    def batches(self, size: int, key: tuple[int, int] | None = None) -> Iterable[Batch]:
        for chosen in self._index_batches(size, key):
            yield self.x[chosen], self.labels[chosen]


@dataclass(frozen=True)
class Data:
    """A training and a test set.

    Attributes:
        is_pixels: Whether the inputs run from 0 to 255, so that a model may want them scaled.
        is_held_out: Whether the test set was drawn here, rather than given.
        is_one_hot: Whether the labels came one-hot.
        class_names: Where the indices were made from names, those names in order.
        notes: What the report should say about the data.
    """

    name: str
    train: Split
    test: Split
    is_pixels: bool = True
    is_held_out: bool = False
    is_one_hot: bool = False
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        train, test = ((s.shape, s.dtype == "uint8") for s in (self.train, self.test))
        if train != test:
            raise ValueError(
                "Training and test samples must have one shape, and be both uint8 or neither. "
                f"Received: {train[0]} {self.train.dtype} and {test[0]} {self.test.dtype}"
            )
        if not len(self.train) or not len(self.test) or np.ptp(self.train.labels) == 0:
            raise ValueError(
                f"'{self.name}' needs test samples, and training samples of two classes or more. "
                f"It has {len(self.test)}, and {len(self.train)} of {len({*self.train.labels})}."
            )

    @property
    def classes(self) -> int:
        return int(max(self.train.labels.max(), self.test.labels.max())) + 1


@dataclass(frozen=True)
class Wanted:
    """What the model asks of its inputs. Where it is silent, the data decides."""

    shape: Shape | None = None
    image_size: tuple[int, int] | None = None


def as_indices(y: Any, name: str) -> np.ndarray:
    """Return class indices, from indices, a column of them, or one-hot rows."""
    given = y = np.asarray(y)
    if y.dtype.kind in "biuf" and y.ndim == 2:
        if y.shape[1] == 1:
            y = y[:, 0]
        elif np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
            y = y.argmax(axis=1)
    is_numeric = y.dtype.kind in "biuf" and y.ndim == 1
    if not is_numeric or not ((y >= 0) & (y < np.float64(MAX_CLASSES)) & (y % 1 == 0)).all():
        raise ValueError(
            f"{name} must hold one class index (0, 1, ...) or one-hot row a sample. Received: "
            f"shape {given.shape}, dtype {given.dtype}, values like {given.ravel()[:3].tolist()}"
        )
    return y.astype("int32")


def draw_test_set(labels: np.ndarray, contents: list[bytes]) -> np.ndarray:
    """Return which samples to hold out: a fifth of each class, chosen by their hashed contents.

    Copies of one sample stay on one side, and neither names nor order matter.
    """
    distinct, first, inverse = np.unique(contents, return_index=True, return_inverse=True)
    is_test = np.zeros(len(distinct), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels[first] == label)
        is_test[members[: int(np.ceil(TEST_SHARE * (len(members) - 1)))]] = True
    return is_test[inverse]


def fits_memory(count: int, shape: Sequence[int]) -> bool:
    """Whether this many 8-bit images are few enough to keep, rather than to stream."""
    return count * math.prod(shape) <= MAX_CACHED_BYTES


def note_overlap(train: Any, test: Any) -> list[str]:
    """Return a note if some of the test set's hashes are among the training set's."""
    shared = np.isin(test, train).sum()
    return [f"{shared} of the {len(test)} test samples are in the training set too."] * bool(shared)


def digest(*buffers: Any) -> str:
    hasher = hashlib.sha256()
    for buffer in buffers:
        hasher.update(buffer)
    return hasher.hexdigest()[:16]
