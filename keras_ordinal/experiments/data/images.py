"""Reading image files and resizing them, as `keras.utils.image_dataset_from_directory` does."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from keras_ordinal._types import Shape
from keras_ordinal.experiments.data.splits import CHANNEL_COUNTS, Wanted

# The formats are named so that no file can start another program, as PostScript would.
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
SUFFIXES = {s for s, name in Image.registered_extensions().items() if name in FORMATS}
MAX_PIXELS = 250_000_000
# A larger JPEG is decoded at a quarter of its sides, to spare memory.
MAX_FULL_JPEG_PIXELS = 64_000_000
# Where neither the model nor the user sets a size, larger images shrink to this.
MAX_DEFAULT_SIDE = 128


class Decoded(NamedTuple):
    pixels: np.ndarray  # (height, width, channels) uint8
    is_16_bit: bool
    is_turned: bool  # by its EXIF tag, in a viewer


@contextlib.contextmanager
def allowing_large_photos() -> Iterator[None]:
    """Put our limit in place of Pillow's, which is below a phone's 200 megapixels."""
    theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # About tags that play no part.
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = theirs


def read(path: Path, with_alpha: bool = False) -> Decoded:
    """Return the stored RGB values: neither turned nor blended, and of 16 bits the upper 8."""
    try:
        with Image.open(path, formats=FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise ValueError(f"it is {file.size}, and the limit is 250 megapixels")
            if file.mode == "F" or (file.mode == "I" and file.format == "TIFF"):
                raise ValueError("32-bit values have no known range. Save it in 8 or 16 bits")
            if file.width * file.height > MAX_FULL_JPEG_PIXELS:
                file.draft(None, (file.width // 4, file.height // 4))
            image: Image.Image = file
            is_16_bit = file.mode.startswith("I") or any(";16" in str(t.args) for t in file.tile)
            if file.mode.startswith("I"):
                image = Image.fromarray((np.asarray(file) >> 8).astype("uint8"))
            pixels = np.asarray(image.convert("RGBA" if with_alpha else "RGB"))
            return Decoded(pixels, is_16_bit, file.getexif().get(ExifTags.Base.Orientation, 1) != 1)
    except (OSError, SyntaxError, ValueError) as error:
        raise ValueError(f"Can't read the image {path}: {error}") from error


def asked_shape(wanted: Wanted) -> Shape:
    """Return the height, width and channels that are asked for, with None where none is."""
    asked = wanted.shape or (None, None, None)
    asked = (*asked[1:], asked[0]) if wanted.is_channels_first else asked
    if len(wanted.shapes) > 1 or len(asked) != 3 or asked[2] not in (None, *CHANNEL_COUNTS):
        raise ValueError(
            "Images have a height, a width and 1, 3 or 4 channels, and the model takes "
            f"{', '.join(map(str, wanted.shapes))}."
        )
    return *(wanted.image_size or asked[:2]), asked[2]


def choose_shape(wanted: Wanted, seen: Iterable[tuple[int, ...]]) -> tuple[int, int, int]:
    """Complete the shape that is asked for with the most common one."""
    seen, asked = sorted(seen), asked_shape(wanted)
    ((usual, _),) = Counter(shape[:2] for shape in seen).most_common(1)
    shrink = min(1, MAX_DEFAULT_SIDE / max(usual))
    height, width = (
        side or max(1, round(shrink * own)) for side, own in zip(asked, usual, strict=False)
    )
    return height, width, asked[2] or max(shape[2] for shape in seen)


def fit(pixels: np.ndarray, shape: tuple[int, int, int], channels_first: bool) -> np.ndarray:
    """Stretch uint8 pixels to `shape`. Pillow's resizing would smooth them, and Keras's doesn't."""
    if pixels.shape != shape:
        for axis, size in enumerate(shape[:2]):
            last = pixels.shape[axis] - 1
            places = np.clip((np.arange(size) + 0.5) * (last + 1) / size - 0.5, 0, last)
            low, high = (pixels.take(f(places).astype(int), axis) for f in (np.floor, np.ceil))
            share = np.float32(places % 1).reshape(-1, *[1] * (2 - axis))
            pixels = low * (1 - share) + high * share
        if shape[2] == 1 and pixels.shape[2] > 1:
            pixels = pixels[..., :3] @ np.array([[0.299], [0.587], [0.114]])
        pixels = np.broadcast_to(pixels[..., : shape[2]], shape).round().astype("uint8")
    return np.moveaxis(pixels, -1, 0) if channels_first else pixels
