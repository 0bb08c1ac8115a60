"""Reading image files, and bringing images to one shape."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from keras_ordinal._types import Shape, Tensor
from keras_ordinal.experiments.data.splits import Wanted

# The formats are named so that no file can start another program, as PostScript would.
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
SUFFIXES = {s for s, name in Image.registered_extensions().items() if name in FORMATS}
# Where neither the model nor the user sets a size, larger images shrink to this.
MAX_DEFAULT_SIDE = 128


def read(path: Path) -> np.ndarray:
    """Return (height, width, 3) uint8 pixels as a viewer shows them: upright, on white."""
    try:
        with Image.open(path, formats=FORMATS) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"Can't read the image {path}: {error}") from error
    if image.mode == "F" or (image.mode == "I" and file.format == "TIFF"):
        raise ValueError(f"Can't tell the range of the 32-bit image {path}. Save it in 8 or 16.")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype("uint8"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def asked_shape(wanted: Wanted) -> Shape:
    """Return the shape that the user or the model asks for, with None where neither does."""
    asked = wanted.shape or (None, None, None)
    if len(asked) != 3 or asked[2] not in (None, 1, 3):
        raise ValueError(f"Images are (height, width, 1 or 3), and the model takes {asked}.")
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


def fit(image: Tensor, shape: Shape) -> Tensor:
    """Stretch a uint8 image to `shape`, as `keras.utils.image_dataset_from_directory` does."""
    if image.shape[-1] != shape[2]:
        image = (tf.image.rgb_to_grayscale if shape[2] == 1 else tf.image.grayscale_to_rgb)(
            tf.convert_to_tensor(image)
        )
    return tf.cast(tf.round(tf.image.resize(image, shape[:2])), "uint8")
