"""Data in a folder of images, with one folder a class."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from keras_ordinal._types import Shape
from keras_ordinal.experiments.data import images, splits
from keras_ordinal.experiments.data.splits import Batch, Data, InMemory, Split, Wanted

# Words in a folder's name, as in "training_set". Of the tests, the first that exists is used.
_TRAIN_WORDS = ("train", "training")
_TEST_WORDS = ("test", "testing", "validation", "valid", "val")
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "keras-ordinal-results")


class _OnDisk(Split):
    dtype = "uint8"

    def __init__(
        self, paths: list[Path], labels: np.ndarray, shape: tuple[int, int, int], fingerprint: str
    ) -> None:
        self.labels, self.shape, self.fingerprint = labels, shape, fingerprint
        self._read = lambda i: images.fit(images.read(paths[i]), shape).numpy()

    def batches(self, size: int, key: tuple[int, int] | None = None) -> Iterable[Batch]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for chosen in self._index_batches(size, key):
                yield np.stack(list(pool.map(self._read, chosen))), self.labels[chosen]


def from_folder(root: Path, wanted: Wanted) -> Data:
    train_folder, test_folder = _find_parts(root)
    skipped: list[Path] = []
    train = _classes(train_folder, skipped)
    test = _classes(test_folder, skipped) if test_folder else {}
    if unknown := sorted(test.keys() - train.keys()):
        raise ValueError(f"{test_folder} has classes that {train_folder} lacks: {unknown}")
    names = list(train)
    files = [
        (path, label, part is test)
        for part in (train, test)
        for label, name in enumerate(names)
        for path in part.get(name, ())
    ]
    paths, labels, is_test = (np.array(column) for column in zip(*files, strict=True))
    asked: Any = images.asked_shape(wanted)
    # Where the shape is settled beforehand, one decoding serves both the check and the training.
    keeps_pixels = all(asked) and splits.fits_memory(len(paths), asked)
    examine = functools.partial(_examine, shape=asked if keeps_pixels else None)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        contents, shapes, fitted = zip(*pool.map(examine, paths), strict=True)
    if not test:
        is_test = splits.draw_test_set(labels, list(contents))
    shape = images.choose_shape(wanted, shapes)
    # By contents, so that other file names give the same study.
    order = np.lexsort((contents, labels))

    def split(part: np.ndarray) -> Split:
        own = labels[part].astype("int32")
        fingerprint = splits.digest(own, *(contents[i] for i in part))
        if keeps_pixels:
            return InMemory(np.stack([fitted[i] for i in part]), own, fingerprint)
        on_disk = _OnDisk(list(paths[part]), own, shape, fingerprint)
        if not splits.fits_memory(len(part), shape):
            return on_disk
        ((x, _),) = on_disk.batches(len(part))
        return InMemory(x, own, fingerprint)

    train_split, test_split = split(order[~is_test[order]]), split(order[is_test[order]])
    notes = (
        [f"Files skipped as no images: {len(skipped)}, such as {skipped[0]}."] if skipped else []
    )
    notes += [f"The test set is the folder '{test_folder.name}'."] if test_folder else []
    notes += splits.note_overlap(np.array(contents)[~is_test], np.array(contents)[is_test])
    name = root.resolve().name
    return Data(name, train_split, test_split, True, not test, False, tuple(names), tuple(notes))


def _find_parts(root: Path) -> tuple[Path, Path | None]:
    """Return the folder that holds the training classes, and any that holds the test's."""
    root = _unwrap(root)

    def find(words: Sequence[str]) -> Path | None:
        named = [(re.findall("[a-z]+", path.name.lower()), path) for path in _folders(root)]
        return next((_unwrap(path) for word in words for own, path in named if word in own), None)

    train = find(_TRAIN_WORDS)
    # "train" may also be a class, beside "bus" and "car".
    return (train, find(_TEST_WORDS)) if train and _folders(train) else (root, None)


def _unwrap(folder: Path) -> Path:
    """Enter a folder's namesake, which unpacking an archive often leaves."""
    inner = _folders(folder)
    return inner[0] if [path.name for path in inner] == [folder.name] else folder


def _folders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def _entries(folder: Path) -> list[Path]:
    def is_clutter(path: Path) -> bool:
        is_study = path.is_dir() and (path / "study.json").exists()
        return is_study or path.name.startswith(".") or path.name.lower() in _CLUTTER

    return sorted((p for p in folder.iterdir() if not is_clutter(p)), key=lambda p: p.name)


def _classes(folder: Path, skipped: list[Path]) -> dict[str, list[Path]]:
    """Return each class's images, with the classes in the order that Keras gives them."""

    def collect(path: Path) -> list[Path]:
        if path.is_dir():
            return [image for entry in _entries(path) for image in collect(entry)]
        if path.suffix.lower() in images.SUFFIXES:
            return [path]
        skipped.append(path)
        return []

    classes = {}
    for path in _entries(folder):
        if not path.is_dir():
            skipped.append(path)
        elif found := collect(path):
            # macOS spells accents in two characters where others use one.
            classes[unicodedata.normalize("NFC", path.name)] = found
        else:
            raise ValueError(
                f"The class folder {path} holds no image ({', '.join(images.FORMATS)})."
            )
    if not classes:
        raise ValueError(f"{folder} must hold one folder of images a class. It has no folder.")
    return dict(sorted(classes.items()))


def _examine(path: Path, shape: Shape | None) -> tuple[bytes, Shape, np.ndarray | None]:
    """Return the hash, the image's own shape, and its pixels in `shape` if there is one.

    This decodes it all, so that a cut file shows before training.
    """
    pixels = images.read(path)
    is_grey = (pixels == pixels[..., :1]).all()
    contents = splits.digest(pixels.tobytes()).encode()
    fitted = images.fit(pixels, shape).numpy() if shape else None
    return contents, (*pixels.shape[:2], 1 if is_grey else 3), fitted
