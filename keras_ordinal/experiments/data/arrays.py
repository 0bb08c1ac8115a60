"""Data in NumPy arrays, .npz files and the bundled MNIST sample."""

import zipfile
import zlib
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from keras_ordinal.experiments.data import splits
from keras_ordinal.experiments.data.splits import Data, InMemory, Wanted

MAX_NPZ_BYTES = 8 * 2**30
_KEYS = ("x_train", "y_train", "x_test", "y_test")


def mnist_sample() -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Return the bundled MNIST images, as `(x_train, y_train), (x_test, y_test)`.

    Example:
        >>> (x, y), (x_test, y_test) = ko.experiments.mnist_sample()
        >>> x.shape, x.dtype.name, y_test.shape
        ((4000, 28, 28, 1), 'uint8', (1000,))
    """
    with (resources.files(__package__) / "mnist_sample.npz").open("rb") as file:
        x, y, x_test, y_test = map(np.load(file).get, _KEYS)
    return (x, y), (x_test, y_test)


def from_npz(path: Path, wanted: Wanted) -> Data:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_NPZ_BYTES:
            raise ValueError(f"it unpacks to {size / 2**30:.0f} GiB, and the limit is 8")
        with np.load(path, allow_pickle=False) as file:
            # Any other array might be a test set under another name.
            keys = _KEYS[:2] if len(file) == 2 else _KEYS
            if not {*keys} <= {*file}:
                raise ValueError(f"it needs the arrays {', '.join(_KEYS)}, and has {[*file]}")
            arrays = [file[key] for key in keys]
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"Can't read {path}: it is cut short or no .npz file.") from error
    except ValueError as error:
        raise ValueError(f"Can't read {path}: {error}") from error
    return from_arrays(arrays[:2], arrays[2:] or None, wanted, path.name)


def from_arrays(train: Any, test: Any, wanted: Wanted, name: str = "arrays") -> Data:
    """Take two `(x, y)` pairs. With no `test`, part of `train` is held out."""
    if wanted.image_size:
        raise ValueError("`image_size` resizes folders and tensorflow-datasets, but no arrays.")
    x, labels = _checked(train, "train", wanted)
    if test is None:
        held = splits.draw_test_set(labels, [splits.digest(row.tobytes()).encode() for row in x])
        parts = [(x[~held], labels[~held]), (x[held], labels[held])]
    else:
        parts = [(x, labels), _checked(test, "test", wanted)]
    # Pixels stay pixels when they are stored as floats or wider integers.
    is_pixels = x.ndim > 3 and x.min() >= 0 and 16 < x.max() <= 255
    return Data(
        name,
        InMemory(*parts[0]),
        InMemory(*parts[1]),
        is_pixels=bool(is_pixels or (x.dtype == np.uint8 and x.ndim > 2 and x.max() > 1)),
        is_held_out=test is None,
        is_one_hot=np.shape(train[1])[1:] > (1,),
    )


def _checked(pair: Any, split: str, wanted: Wanted) -> tuple[np.ndarray, np.ndarray]:
    x, labels = np.asarray(pair[0]), splits.as_indices(pair[1], f"y_{split}")
    if x.ndim < 2 or x.dtype.kind not in "biuf":
        raise ValueError(
            f"x_{split} must hold an array of numbers a sample. Received: {x.dtype} {x.shape}"
        )
    if len(x) != len(labels) or not len(x):
        raise ValueError(
            f"x_{split} and y_{split} must have the same, non-zero length. "
            f"Received: {len(x)} and {len(labels)}"
        )
    if not np.isfinite([x.min(), x.max()]).all():
        raise ValueError(f"x_{split} holds NaN or infinite values.")
    # Grey images are often stored without their channel axis.
    return (x[..., None] if wanted.shape and x.ndim == len(wanted.shape) else x), labels
