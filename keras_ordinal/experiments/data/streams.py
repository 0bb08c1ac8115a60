"""Data in a user's own pipeline: `tf.data`, a Keras `PyDataset` or a PyTorch `DataLoader`."""

import copy
import functools
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import keras
import numpy as np

from keras_ordinal.experiments.data import splits
from keras_ordinal.experiments.data.arrays import as_batch
from keras_ordinal.experiments.data.splits import Batch, Data, Key, Split, Wanted

type Epoch = Callable[[], Iterable[Batch]]  # makes one pass


def is_pipeline(source: Any) -> bool:
    # A framework that nobody has imported can't have made it.
    tf, torch = map(sys.modules.get, ["tensorflow", "torch"])
    kinds: Any = [tf and tf.data.Dataset, torch and torch.utils.data.DataLoader]
    return isinstance(source, (keras.utils.PyDataset, *filter(None, kinds)))


def from_pipelines(train: Any, test: Any, wanted: Wanted, batch_size: int) -> Data:
    """With no `test`, part of `train` is held out by its contents."""
    name, epoch = "your pipeline", _as_epoch(train, wanted, batch_size)
    if test is None:
        whole = _Copy(epoch)
        held = splits.draw_test_set(whole.labels, whole.inputs)
        return Data(name, whole.part(~held), whole.part(held), is_held_out=True)
    tests = _Copy(_as_epoch(test, wanted, batch_size))
    stream = _Stream(epoch)
    notes = splits.note_overlap(stream.inputs, tests.inputs)
    return Data(name, stream, tests.part(np.ones(tests.count, bool)), notes=notes)


class _Stream(Split):
    """Keeps the pipeline's own batches, after a pass to learn what it holds."""

    # It may shuffle or augment with seeds that nobody can set from outside.
    is_repeatable = False

    def __init__(self, epoch: Epoch, on_batch: Callable[[Batch], None] = lambda _: None) -> None:
        self._epoch = epoch
        self.inputs: list[str] = []
        self.contents: list[str] = []
        sizes, shapes = [], []
        labels: list[Any] = []
        for batch in epoch():
            on_batch(batch)
            self.inputs += splits.hash_samples(batch[0])
            self.contents += splits.hash_samples(batch)
            sizes.append(splits.count_samples(batch))
            shapes.append(splits.shapes_of(batch))
            labels.append(splits.class_indices(batch[1]))
        if not sizes:
            raise ValueError("A pipeline gave no samples.")
        self.count, self.batch_size, self._steps = sum(sizes), max(sizes), len(sizes)
        self.shapes = splits.merge_shapes(shapes)
        self.labels = None if any(own is None for own in labels) else np.concatenate(labels)
        known = set(self.contents)
        self.is_random = not all(known.issuperset(splits.hash_samples(b)) for b in epoch())
        self.fingerprint = "random" if self.is_random else _fingerprint(self.contents)

    def batches(self, size: int, key: Key = None) -> Iterable[Batch]:
        return self._epoch()

    def count_batches(self, size: int) -> int:
        return self._steps


class _Copy(_Stream):
    """A pipeline's samples, set aside so that every run can be tested on them in one order."""

    def __init__(self, epoch: Epoch) -> None:
        self._ends, self._kinds = [0], list[str]()
        with tempfile.TemporaryFile() as file:
            super().__init__(epoch, functools.partial(self._write, file))
            self._stored = np.memmap(file, mode="r")
        if self.is_random:
            raise ValueError(
                "The pipeline gives other samples on each pass, so it can't supply a test set. "
                "Pass (train, test), where `test` has no augmentation, and neither splits nor "
                "pads after a shuffle."
            )

    def part(self, is_member: np.ndarray) -> Split:
        contents = np.array(self.contents)
        own = np.flatnonzero(is_member)[np.argsort(contents[is_member])]
        split = Split(
            lambda chosen: self._read(own[chosen]),
            len(own),
            None if self.labels is None else self.labels[own],
            _fingerprint(contents[own]),
            np.unique(self._kinds, return_inverse=True)[1][own],
        )
        split.batch_size = self.batch_size
        return split

    def _write(self, file: IO[bytes], batch: Batch) -> None:
        for i in range(splits.count_samples(batch)):
            pickle.dump(splits.take(batch, slice(i, i + 1)), file)
            self._ends.append(file.tell())
        self._kinds += [str(splits.shapes_of(batch))] * splits.count_samples(batch)

    def _read(self, chosen: np.ndarray) -> Batch:
        # Only this object has written the pickles.
        samples = [pickle.loads(self._stored.data[self._ends[i] :]) for i in chosen]
        return keras.tree.map_structure(lambda *rows: np.concatenate(rows), *samples)


def _fingerprint(contents: Iterable[str]) -> str:
    return splits.digest("".join(sorted(contents)).encode())


def _as_epoch(source: Any, wanted: Wanted, batch_size: int) -> Epoch:
    is_py_dataset = isinstance(source, keras.utils.PyDataset)
    if is_py_dataset and source.num_batches is None:
        raise ValueError("A `PyDataset` must end after one epoch. Give it a length.")
    if hasattr(source, "element_spec"):
        source = _batched(source, wanted, batch_size)

    def epoch() -> Iterator[Batch]:
        for batch in _read_py_dataset(source) if is_py_dataset else source:
            yield as_batch(batch, wanted, "A pipeline's batch")

    return epoch


def _read_py_dataset(dataset: keras.utils.PyDataset) -> Iterator[Any]:
    dataset.on_epoch_begin()
    for index in range(dataset.num_batches):
        # It may fill the same buffers again, while earlier batches still wait for their step.
        yield copy.deepcopy(dataset[index])
    dataset.on_epoch_end()


def _batched(dataset: Any, wanted: Wanted, batch_size: int) -> Any:
    import tensorflow as tf

    specs = tf.nest.flatten(dataset.element_spec)
    if not all(isinstance(spec, tf.TensorSpec) for spec in specs):
        raise ValueError(f"A pipeline must give dense tensors. Received: {dataset.element_spec}")
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("A pipeline must end after one epoch. Take its `repeat()` away.")
    lengths = {spec.shape[0] if spec.shape.rank else spec.shape.rank for spec in specs}
    is_one_sample = wanted.shape and specs[0].shape.is_compatible_with(wanted.shape)
    is_batched = len(lengths) == 1 and 0 not in lengths and not (is_one_sample and specs[0].shape)
    return dataset if is_batched else dataset.batch(batch_size)
