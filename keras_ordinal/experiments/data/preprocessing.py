"""What happens to a batch's inputs before the model sees them: scaling and augmentation."""

from collections.abc import Callable, Container
from typing import Any

import keras
import numpy as np

from keras_ordinal.experiments.data.splits import CHANNEL_COUNTS, is_channels_first

_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], "float32")
_BGR_MEAN = np.array([103.939, 116.779, 123.68], "float32")

# name: what it gives, and how, from RGB pixels between 0 and 255
SCALINGS: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "raw": ("as stored", lambda x: x),
    "unit": ("0 to 1", lambda x: x / 255),
    "signed": ("-1 to 1", lambda x: x / 127.5 - 1),
    "imagenet": ("by ImageNet's mean and deviation", lambda x: (x / 255 - _MEAN) / _DEVIATION),
    "caffe": ("BGR less ImageNet's mean", lambda x: x[..., ::-1] - _BGR_MEAN),
}
_RGB_ONLY = ("imagenet", "caffe")
_LEAST_SIDE = 8


def are_pixels(x: np.ndarray) -> bool:
    """Whether a batch can be nothing but pixels from 0 to 255."""
    return x.dtype == np.uint8 and x.ndim == 4 and _is_image_shaped(x) and x.max() > 1


def may_be_pixels(x: np.ndarray) -> bool:
    if x.dtype == np.uint8:
        return x.max() > 1
    if x.dtype.kind not in "iuf" or x.min() < 0 or not 16 < x.max() <= 255:
        return False
    # Resizing leaves fractions, but then the shape tells.
    return _is_image_shaped(x) if x.ndim > 3 else bool((x % 1 == 0).all())


def suits(scaling: str, x: np.ndarray) -> bool:
    return scaling not in _RGB_ONLY or x.shape[_channel_axis(x)] == 3


def scale(x: np.ndarray, scaling: str) -> np.ndarray:
    axis = _channel_axis(x)
    return np.moveaxis(SCALINGS[scaling][1](np.moveaxis(x, axis, -1).astype("float32")), -1, axis)


def scale_inputs(x: Any, scaling: str, pixels: Container[int]) -> Any:
    """Scale the inputs at the positions `pixels`, and leave the others."""
    if isinstance(x, np.ndarray):
        return scale(x, scaling) if 0 in pixels else x
    flat = [scale(a, scaling) if i in pixels else a for i, a in enumerate(keras.tree.flatten(x))]
    return keras.tree.pack_sequence_as(x, flat)


def augment(x: np.ndarray, flip: bool, shift: int, rng: np.random.RandomState) -> np.ndarray:
    """Mirror and move each image at random. What moves in is 0."""
    axis = _channel_axis(x)
    images = np.moveaxis(x, axis, -1)
    count, height, width, channels = images.shape
    padded = np.zeros((count, height + 2 * shift, width + 2 * shift, channels), "float32")
    padded[:, shift : shift + height, shift : shift + width] = images
    moved = np.empty(images.shape, "float32")
    tops, lefts, mirrors = rng.randint([2 * shift + 1, 2 * shift + 1, 1 + flip], size=(count, 3)).T
    for i, (top, left, mirror) in enumerate(zip(tops, lefts, mirrors, strict=True)):
        moved[i] = padded[i, top : top + height, left : left + width][:, :: -1 if mirror else 1]
    return np.moveaxis(moved, -1, axis)


def _channel_axis(x: np.ndarray) -> int:
    return 1 if x.ndim > 2 and is_channels_first(x.shape[1:]) else -1


def _is_image_shaped(x: np.ndarray) -> bool:
    sizes = list(x.shape)
    # Maps of features have few cells and many channels, which must not pass for the reverse.
    return sizes.pop(_channel_axis(x)) in CHANNEL_COUNTS and min(sizes[-2:]) >= _LEAST_SIDE
