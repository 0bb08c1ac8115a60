"""A training or test set, which gives NumPy batches in a seeded order."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_ordinal._types import Shape

# More than this stays on the disk.
MAX_CACHED_BYTES = 2**30
MAX_CLASSES = 100_000
TEST_SHARE = 0.2
CHANNEL_COUNTS = (1, 3, 4)

type Batch = tuple[Any, ...]  # (x, y) or (x, y, sample weights), each an array or a nest of them
type Key = tuple[int, int] | None  # decides an order; None keeps the stored one


class Split:
    """Samples that `read` fetches by their indices. A batch holds one of the `kinds` only.

    Attributes:
        shapes: One sample's shape in each array of a batch, with None where it varies.
        labels: Each sample's class, if the targets could be classes.
        fingerprint: Tells these samples from others, on any machine.
    """

    is_repeatable = True  # whether the same `key` is sure to give the same batches again
    is_random = False  # whether the samples themselves differ on each pass
    batch_size: int | None = None  # its own, if it came in batches

    def __init__(
        self,
        read: Callable[[np.ndarray], Batch],
        count: int,
        labels: np.ndarray | None,
        fingerprint: str,
        kinds: np.ndarray | None = None,
    ) -> None:
        if not count:
            raise ValueError("There are too few different samples to hold out a test set.")
        self.read, self.count, self.labels, self.fingerprint = read, count, labels, fingerprint
        self.kinds = np.zeros(count, int) if kinds is None else kinds
        firsts = np.unique(self.kinds, return_index=True)[1]
        self.shapes = merge_shapes(shapes_of(read(index[None])) for index in firsts)

    def first(self, size: int) -> Batch:
        return next(iter(self.batches(size, (0, 0))))

    def batches(self, size: int, key: Key = None) -> Iterable[Batch]:
        return map(self.read, self._index_batches(size, key))

    def count_batches(self, size: int) -> int:
        return len(self._index_batches(size, None))

    def _index_batches(self, size: int, key: Key) -> list[np.ndarray]:
        # Unlike the newer generators, this one draws the same in every NumPy release.
        rng = np.random.RandomState(key)
        order = rng.permutation(self.count) if key else np.arange(self.count)
        groups = [order[self.kinds[order] == kind] for kind in np.unique(self.kinds)]
        chosen = [group[i : i + size] for group in groups for i in range(0, len(group), size)]
        if key and len(groups) > 1:
            rng.shuffle(chosen)
        return chosen


def in_memory(arrays: Batch, fingerprint: str | None = None) -> Split:
    x, y, *weights = arrays
    labels = class_indices(y)
    known = keras.tree.flatten([x, y if labels is None else labels, weights])
    return Split(
        lambda chosen: take(arrays, chosen), len(known[0]), labels, fingerprint or digest(*known)
    )


@dataclass(frozen=True)
class Data:
    """A training and a test set.

    Attributes:
        is_held_out: Whether the test set was drawn here, rather than given.
        class_names: Where the labels were made from names, those names in order.
        notes: What was understood, and what was left unused.
    """

    name: str
    train: Split
    test: Split
    is_held_out: bool = False
    class_names: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def shape(self) -> Shape:
        """That of one sample's first input."""
        return merge_shapes([self.train.shapes[:1], self.test.shapes[:1]])[0]

    @property
    def labels(self) -> np.ndarray | None:
        if self.train.labels is None or self.test.labels is None:
            return None
        return np.concatenate([self.train.labels, self.test.labels])

    @property
    def classes(self) -> int | None:
        labels = self.labels
        return None if labels is None else len(self.class_names) or int(labels.max()) + 1


@dataclass(frozen=True)
class Wanted:
    """What the model asks of its inputs. Where it is silent, the data decides."""

    shapes: Sequence[Shape] = ()
    image_size: tuple[int, ...] | None = None

    @property
    def shape(self) -> Shape | None:
        return self.shapes[0] if len(self.shapes) == 1 else None

    @property
    def is_channels_first(self) -> bool:
        return is_channels_first(self.shape or (None,))


def is_channels_first(shape: Shape) -> bool:
    first, last = shape[0] in CHANNEL_COUNTS, shape[-1] in CHANNEL_COUNTS
    return first if first != last else keras.config.image_data_format() == "channels_first"


def take(batch: Batch, chosen: Any) -> Batch:
    return keras.tree.map_structure(lambda array: array[chosen], batch)


def count_samples(batch: Batch) -> int:
    return len(keras.tree.flatten(batch)[0])


def shapes_of(batch: Batch) -> list[Shape]:
    return [array.shape[1:] for array in keras.tree.flatten(batch)]


def merge_shapes(seen: Iterable[list[Shape]]) -> list[Shape]:
    """Keep each size on which all batches agree."""
    return [
        tuple(sizes[0] if len({*sizes}) == 1 else None for sizes in zip(*shapes, strict=True))
        for shapes in zip(*seen, strict=True)
    ]


def class_indices(y: Any) -> np.ndarray | None:
    """Return the classes if `y` is indices, a column of them, or one-hot rows."""
    y, *others = keras.tree.flatten(y)
    if others or y.dtype.kind not in "biuf" or y.ndim > 2:
        return None
    if y.ndim == 2 and y.shape[1] > 1:
        is_one_hot = ((y == 0) | (y == 1)).all() and (y.sum(axis=1) == 1).all()
        return y.argmax(axis=1).astype("int32") if is_one_hot else None
    are_indices = ((y >= 0) & (y < np.float64(MAX_CLASSES)) & (y % 1 == 0)).all()
    return y.ravel().astype("int32") if are_indices else None


def draw_test_set(labels: np.ndarray | None, contents: Sequence[str]) -> np.ndarray:
    """Return which samples to hold out: a fifth of each class, chosen by their hashed contents.

    Copies of one sample stay on one side, and neither names nor order matter.
    """
    distinct, first, inverse = np.unique(contents, return_index=True, return_inverse=True)
    if labels is None or len(np.unique(labels)) > TEST_SHARE * len(labels):
        labels = np.zeros(len(contents), int)  # Such small classes have no fifth.
    is_test = np.zeros(len(distinct), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels[first] == label)
        is_test[members[: int(np.ceil(TEST_SHARE * (len(members) - 1)))]] = True
    return is_test[inverse]


def note_overlap(train: Any, test: Any) -> list[str]:
    """Return a note if some of the test set's hashes are among the training set's."""
    shared = np.isin(test, train).sum()
    return [f"{shared} of the {len(test)} test samples are in the training set too."] * bool(shared)


def hash_samples(arrays: Any) -> list[str]:
    flat = keras.tree.flatten(arrays)
    return [digest(*(array[i : i + 1] for array in flat)) for i in range(len(flat[0]))]


def digest(*parts: bytes | np.ndarray) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            is_text = part.dtype.kind == "O"
            part = repr(part.tolist()).encode() if is_text else part.ravel().view("uint8")
        hasher.update(part)
    return hasher.hexdigest()[:16]
