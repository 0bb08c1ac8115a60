"""Data in NumPy arrays, .npz files and the bundled MNIST sample."""

import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ordinal.experiments.data import splits
from keras_ordinal.experiments.data.splits import Batch, Data, Wanted

MAX_NPZ_BYTES = 8 * 2**30
# Patterns for the names of x, y and the sample weights, and of the splits.
_ROLES = ("x|images?|inputs?|data|features", "y|labels?|targets?", "w|(sample)?weights?")
TRAIN_NAME = "train(ing)?"
TEST_NAMES = ("test(ing)?", "val(id|idation)?", "dev", "eval(uation)?")  # by preference


def mnist_sample() -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Return the bundled MNIST images, as `(x_train, y_train), (x_test, y_test)`.

    Example:
        >>> (x, y), (x_test, y_test) = ko.experiments.mnist_sample()
        >>> x.shape, x.dtype.name, y_test.shape
        ((4000, 28, 28, 1), 'uint8', (1000,))
    """
    with (resources.files(__package__) / "mnist_sample.npz").open("rb") as file:
        x, y, x_test, y_test = map(np.load(file).get, ("x_train", "y_train", "x_test", "y_test"))
    return (x, y), (x_test, y_test)


def from_npz(path: Path, wanted: Wanted) -> Data:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_NPZ_BYTES:
            raise ValueError(f"it unpacks to {size / 2**30:.0f} GiB, and the limit is 8")
        with np.load(path, allow_pickle=False) as file:
            keys = list(file)
            train = _find_keys(keys, TRAIN_NAME) or _find_keys(keys, "")
            if not train:
                raise ValueError(f"it needs the arrays x_train and y_train, and has {keys}")
            test = next(filter(None, (_find_keys(keys, name) for name in TEST_NAMES)), [])
            parts = [[file[key] for key in part] for part in (train, test)]
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"Can't read {path}: it is cut short or no .npz file.") from error
    except ValueError as error:
        raise ValueError(f"Can't read {path}: {error}") from error
    notes = [f"Training on the arrays {train}" + f", testing on {test}" * bool(test) + "."]
    if unused := [key for key in keys if key not in train + test]:
        notes.append(f"Arrays not used: {unused}.")
    return from_arrays(parts[0], parts[1] or None, wanted, path.name, notes)


def _find_keys(keys: Sequence[str], split: str) -> list[str]:
    """Return the names of a split's arrays, such as "X_val" and "val_labels", if it has them."""
    found = []
    for role in _ROLES:
        pattern = f"({role})({split})|({split})({role})"
        matches = [key for key in keys if re.fullmatch(pattern, re.sub(r"[\W_]", "", key.lower()))]
        if len(matches) > 1:
            raise ValueError(f"it must have only one of {matches}")
        if not matches:
            break
        found += matches
    return found if len(found) > 1 else []


def from_arrays(
    train: Any, test: Any, wanted: Wanted, name: str = "arrays", notes: Sequence[str] = ()
) -> Data:
    """Take `(x, y)` or `(x, y, sample_weight)` twice. With no `test`, some of `train` serves."""
    if wanted.image_size:
        raise ValueError("`image_size` resizes folders and tensorflow-datasets, but no arrays.")
    parts = [as_batch(train, wanted, "The training data")]
    parts += [] if test is None else [as_batch(test, wanted, "The test data")]
    parts, class_names = _number_classes(parts)
    contents = [splits.hash_samples(part[0]) for part in parts]
    if test is None:
        held = splits.draw_test_set(splits.class_indices(parts[0][1]), contents[0])
        parts = [splits.take(parts[0], ~held), splits.take(parts[0], held)]
    else:
        notes = [*notes, *splits.note_overlap(*contents)]
    train_split, test_split = map(splits.in_memory, parts)
    return Data(name, train_split, test_split, test is None, class_names, notes)


def as_batch(given: Any, wanted: Wanted, name: str) -> Batch:
    """Return checked NumPy arrays, in tuples and dicts."""
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise ValueError(
            f"{name} must be (inputs, targets), with sample weights as a third part if there are "
            f"any. Received: a {type(given).__name__}"
        )
    x, *rest = (_as_arrays(part) for part in given if part is not None)
    arrays = keras.tree.flatten([x, rest])
    lengths = [len(array) if array.ndim else 0 for array in arrays]
    if len({*lengths}) > 1 or not lengths[0] or not rest:
        raise ValueError(
            f"{name} must hold inputs and targets of the same, non-zero length. "
            f"Received: {' and '.join(map(str, lengths[:8]))}"
        )
    for array in arrays:
        if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
            raise ValueError(f"{name} holds NaN or infinite values.")
    # Grey images and signals are often stored without their channel axis.
    if wanted.shape and isinstance(x, np.ndarray) and x.ndim == len(wanted.shape):
        x = np.expand_dims(x, 1 if wanted.is_channels_first else -1)
    return x, *rest


def _as_arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_arrays(item) for key, item in value.items()}
    if isinstance(value, tuple | list) and all(getattr(item, "shape", ()) for item in value):
        return tuple(map(_as_arrays, value)) if value else np.zeros(0)
    array = keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else np.asarray(value)
    if array.dtype.kind in "biuf":
        return array
    if all(isinstance(item, str | bytes) for item in array.flat):
        return array.astype(object)
    raise ValueError(
        f"Data must be numbers or text, in rows of one length. Received: {array!r:.80}"
    )


def _number_classes(parts: list[Batch]) -> tuple[list[Batch], list[str]]:
    """Turn labels that are text into indices: numbers as they read, and names in sorted order."""
    if not all(isinstance(y, np.ndarray) and y.dtype == object for _, y, *_ in parts):
        return parts, []
    texts = [[t.decode() if isinstance(t, bytes) else t for t in part[1].flat] for part in parts]
    names = sorted({*texts[0]})
    if unknown := sorted({*texts[-1]} - {*names}):
        raise ValueError(f"The test set has classes that the training set lacks: {unknown[:10]}")
    are_numbers = all(name.isdecimal() for name in names)
    index = {name: int(name) if are_numbers else i for i, name in enumerate(names)}
    numbered = [
        (x, np.array([index[text] for text in own]), *weights)
        for (x, _, *weights), own in zip(parts, texts, strict=True)
    ]
    return numbered, [] if are_numbers else names
