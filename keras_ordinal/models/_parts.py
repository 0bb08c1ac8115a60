"""What the model families share: pooling chosen by name, and checks on their arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_ordinal import _arguments
from keras_ordinal._types import Tensor
from keras_ordinal.layers import GlobalOrdinalPooling2D, OrdinalPooling2D
from keras_ordinal.layers.base import split_shape
from keras_ordinal.layers.min_pooling import MinPooling2D

POOLINGS = ("average", "max", "min")
# One of those, and the side of its window.
Pooling = tuple[str, int]

_CLASSIC = {
    "average": keras.layers.AveragePooling2D,
    "max": keras.layers.MaxPooling2D,
    "min": MinPooling2D,
}


def pooling_layer(pooling: Pooling, ordinal: bool, name: str) -> keras.Layer:
    """Return a classic pooling, or the ordinal one that starts out the same."""
    if not isinstance(pooling, tuple | list) or len(pooling) != 2:
        raise ValueError(f"A pooling must be a pair like ('max', 2). Received: {pooling!r}")
    kind = _arguments.one_of("pooling", pooling[0], POOLINGS)
    size = _arguments.positive_int("pool_size", pooling[1])
    if ordinal:
        return OrdinalPooling2D(size, kernel_initializer=kind, name=name)
    return _CLASSIC[kind](size, name=name)


def global_average_layer(ordinal: bool) -> keras.Layer:
    layer = GlobalOrdinalPooling2D if ordinal else keras.layers.GlobalAveragePooling2D
    return layer(name="global_pooling")


def channel_axis() -> int:
    return 1 if keras.config.image_data_format() == "channels_first" else -1


def batch_norm(name: str) -> keras.Layer:
    # PyTorch's settings. With Keras's slower average, a short run would test on stale statistics.
    return keras.layers.BatchNormalization(channel_axis(), 0.9, 1e-5, name=name)


def dense_stack(
    units: Sequence[int], activation: str | None = "relu", options: Callable[[], dict] = dict
) -> list[keras.Layer]:
    """`options` is called for each layer, since layers that share an initializer start alike."""
    hidden = [
        keras.layers.Dense(n, activation, name=f"dense_{i}", **options())
        for i, n in enumerate(units, 1)
    ]
    return [keras.layers.Flatten(name="flatten"), *hidden]


def classifier(classes: int, dense: type = keras.layers.Dense, **options: Any) -> keras.Layer:
    classes = _arguments.positive_int("classes", classes)
    return dense(classes, "softmax", name="classifier", **options)


def chain(layers: Sequence[keras.Layer], input_shape: Sequence[int], name: str) -> keras.Model:
    image = image_input(input_shape)
    return keras.Model(image, apply(layers, image), name=name)


def image_input(input_shape: Sequence[int]) -> Tensor:
    if isinstance(input_shape, int):
        raise ValueError(
            f"`input_shape` must have three sizes. Received: input_shape={input_shape}"
        )
    return keras.Input(_arguments.positive_ints("input_shape", input_shape, 3), name="image")


def apply(layers: Sequence[keras.Layer], x: Tensor) -> Tensor:
    """Call `layers` in turn, and say so if the image runs out of pixels on the way."""
    for layer in layers:
        window = getattr(layer, "pool_size", None) or getattr(layer, "kernel_size", None)
        if window and layer.padding == "valid":
            sizes, _ = split_shape(x.shape, layer.data_format)
            if any(size and size < window[0] for size in sizes):
                raise ValueError(
                    f"`input_shape` is too small for this model: layer '{layer.name}' has a "
                    f"window of {window}, and only {sizes} pixels are left."
                )
        x = layer(x)
    return x
