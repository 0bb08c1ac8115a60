"""Data in a folder of images, with one folder a class."""

import functools
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_ordinal.experiments.data import images, splits
from keras_ordinal.experiments.data.arrays import TEST_NAMES, TRAIN_NAME
from keras_ordinal.experiments.data.splits import Batch, Data, Split, Wanted

_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "keras-ordinal-results")
_THREADS = min(os.cpu_count() or 1, 8)


class _Examined(NamedTuple):
    contents: str
    shape: tuple[int, ...]
    darkest: int
    brightest: int
    is_16_bit: bool
    is_turned: bool
    fitted: np.ndarray | None


def from_folder(root: Path, wanted: Wanted) -> Data:
    train_folder, test_folder, notes = _find_parts(_unwrap(root))
    skipped: list[Path] = []
    train = _classes(train_folder, skipped)
    test = _classes(test_folder, skipped) if test_folder else {}
    if unknown := sorted(test.keys() - train.keys()):
        raise ValueError(f"{test_folder} has classes that {train_folder} lacks: {unknown}")
    files = [
        (path, label, part is test)
        for part in (train, test)
        for label, name in enumerate(train)
        for path in part.get(name, ())
    ]
    paths, labels, is_test = (np.array(column) for column in zip(*files, strict=True))
    asked: Any = images.asked_shape(wanted)
    # Where the shape is settled beforehand, one decoding serves both the check and the training.
    keeps_pixels = all(asked) and len(paths) * math.prod(asked) <= splits.MAX_CACHED_BYTES
    examine = functools.partial(_examine, wanted=wanted, keep=keeps_pixels)
    found: list[_Examined] = _in_threads(examine, paths)
    notes += _check_pixels(found, root)
    notes += [f"Files skipped as no images: {len(skipped)}, such as {s}." for s in skipped[:1]]
    contents = np.array([image.contents for image in found])
    if not test:
        is_test = splits.draw_test_set(labels, list(contents))
    notes += splits.note_overlap(contents[~is_test], contents[is_test])
    shape = images.choose_shape(wanted, [image.shape for image in found])

    def decode(i: int) -> Any:
        if keeps_pixels:
            return found[i].fitted
        pixels = images.read(paths[i], shape[2] == 4).pixels
        return images.fit(pixels, shape, wanted.is_channels_first)

    def split(part: np.ndarray) -> Split:
        own = labels[part].astype("int32")
        fingerprint = splits.digest(own, "".join(contents[part]).encode())

        def read(chosen: Any) -> Batch:
            return np.stack(_in_threads(decode, part[chosen])), own[chosen]

        if 0 < len(part) * math.prod(shape) <= splits.MAX_CACHED_BYTES:
            return splits.in_memory(read(slice(None)), fingerprint)
        return Split(read, len(part), own, fingerprint)

    # By contents, so that other file names give the same study.
    order = np.lexsort((contents, labels))
    parts = split(order[~is_test[order]]), split(order[is_test[order]])
    return Data(root.resolve().name, *parts, not test, list(train), notes)


def _find_parts(root: Path) -> tuple[Path, Path | None, list[str]]:
    """Return the folder of the training classes, any of the test's, and notes that say so."""
    folders = _folders(root)
    inside = {folder: {*map(_name, _folders(_unwrap(folder)))} for folder in folders}
    trains, tests = _named(folders, [TRAIN_NAME]), _named(folders, TEST_NAMES)
    names = [folder.name for folder in folders]
    # "train" may also be a class, beside "bus" and "car".
    if not any(inside[folder] for folder in trains):
        is_nested = len(folders) > 1 and len(set.intersection(*inside.values())) > 1
        if is_nested or len({*trains, *tests}) > 1:
            raise ValueError(
                f"Can't tell whether the folders {names[:10]} of {root} are classes or splits. "
                "Put one folder a class inside 'train', and likewise inside any 'test'."
            )
        return root, None, []
    train = next(folder for folder in trains if inside[folder])
    # Some test sets are published without their labels.
    test = next((f for f in tests if f not in trains and inside[f] & inside[train]), None)
    used = f"Training on the folder {train.name!r}"
    notes = [f"{used}, testing on {test.name!r}." if test else f"{used}."]
    if unused := [folder.name for folder in folders if folder not in (train, test)]:
        notes.append(f"Folders not used: {unused}.")
    return _unwrap(train), test and _unwrap(test), notes


def _named(folders: Iterable[Path], patterns: Sequence[str]) -> list[Path]:
    """Return those with such a word in their name, as "testSet" has, the plainest first."""
    return [
        folder
        for pattern in patterns
        for folder in sorted(folders, key=lambda folder: len(folder.name))
        for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", folder.name)
        if re.fullmatch(f"{pattern}(set|data|images)?", word.lower())
    ]


def _unwrap(folder: Path) -> Path:
    """Enter a folder's namesake, which unpacking an archive often leaves."""
    inner = _folders(folder)
    return inner[0] if [path.name for path in inner] == [folder.name] else folder


def _name(path: Path) -> str:
    # macOS spells accents in two characters where others use one.
    return unicodedata.normalize("NFC", path.name)


def _folders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def _entries(folder: Path) -> list[Path]:
    def is_clutter(path: Path) -> bool:
        is_study = path.is_dir() and (path / "study.json").exists()
        return is_study or path.name.startswith(".") or path.name.lower() in _CLUTTER

    return sorted((path for path in folder.iterdir() if not is_clutter(path)), key=_name)


def _classes(folder: Path, skipped: list[Path]) -> dict[str, list[Path]]:
    """Return each class's images, with the classes in the order that Keras gives them."""

    def collect(path: Path) -> list[Path]:
        if path.is_dir():
            return [image for entry in _entries(path) for image in collect(entry)]
        if path.suffix.lower() in images.SUFFIXES:
            return [path]
        skipped.append(path)
        return []

    skipped += [path for path in _entries(folder) if not path.is_dir()]
    classes = {_name(path): collect(path) for path in _folders(folder)}
    if not classes:
        raise ValueError(f"{folder} must hold one folder of images a class. It has no folder.")
    if empty := [name for name, found in classes.items() if not found]:
        formats = ", ".join(images.FORMATS)
        raise ValueError(f"The class folder {folder / empty[0]} holds no image ({formats}).")
    return classes


def _in_threads(work: Callable, items: Iterable) -> list:
    with images.allowing_large_photos(), ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(work, items))


def _examine(path: Path, wanted: Wanted, keep: bool) -> _Examined:
    """Decode all of it, so that a cut file shows before training."""
    asked: Any = images.asked_shape(wanted)
    pixels, is_16_bit, is_turned = images.read(path, asked[2] == 4)
    shape = (*pixels.shape[:2], 1 if (pixels == pixels[..., :1]).all() else 3)
    fitted = images.fit(pixels, asked, wanted.is_channels_first) if keep else None
    span = int(pixels.min()), int(pixels.max())
    return _Examined(splits.digest(pixels), shape, *span, is_16_bit, is_turned, fitted)


def _check_pixels(found: Sequence[_Examined], root: Path) -> list[str]:
    """Refuse what Keras's way of reading would wipe out, and return notes on the rest."""
    notes = []
    if deep := [image.brightest for image in found if image.is_16_bit]:
        if max(deep) < 16:
            raise ValueError(
                f"The 16-bit images of {root} use 12 bits or fewer, and only the upper 8 of 16 are "
                "read, as in Keras. Stretch them to the full range, or pass them as arrays."
            )
        notes.append(f"16-bit images, read as 0 to {max(deep)} by their upper 8 bits: {len(deep)}.")
    if min(image.darkest for image in found) == max(image.brightest for image in found):
        raise ValueError(
            f"All images of {root} are blank. Transparency is dropped, as in Keras, so lay any "
            "that are drawn in it on a background."
        )
    if turned := sum(image.is_turned for image in found):
        notes.append(f"Images whose EXIF rotation is ignored, as in Keras: {turned}.")
    return notes
