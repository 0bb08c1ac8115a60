"""The ordinal layer that starts out as a given classic pooling."""

from typing import Any

import keras

from keras_ordinal import layers
from keras_ordinal.layers.base import split_shape
from keras_ordinal.layers.min_pooling import MinPooling2D

# An average is the same at any number of ranks. This many train steadily and still have detail.
DEFAULT_NUM_RANKS = 64

# classic class: the ordinal class and its initializer
_TWINS: dict[type, tuple[type[layers.OrdinalLayer], str]] = {
    getattr(keras.layers, f"{scope}{kind}Pooling{axes}D"): (
        getattr(layers, f"{scope}OrdinalPooling{axes}D"),
        kind.lower(),
    )
    for scope in ("", "Global")
    for kind in ("Max", "Average")
    for axes in (1, 2, 3)
} | {MinPooling2D: (layers.OrdinalPooling2D, "min")}


class InexactError(Exception):
    """No ordinal layer would give the same outputs. The message says why, and the way out."""


def is_classic_pooling(layer: keras.Operation) -> bool:
    # Adaptive poolings exist in recent Keras releases only, so they are known by name.
    name = type(layer).__name__
    return isinstance(layer, tuple(_TWINS)) or (name.startswith("Adaptive") and "Pooling" in name)


def replacement(
    layer: keras.Layer, x: keras.KerasTensor, is_masked: bool, num_ranks: int | None = None
) -> tuple[type[layers.OrdinalLayer], dict[str, Any], tuple[int, int]]:
    """Return the class, arguments and kernel shape of the layer to put in place of `layer`."""
    if type(layer) not in _TWINS:
        raise InexactError(
            f"no ordinal layer is known to equal a {type(layer).__name__}; "
            "use a plain max or average pooling"
        )
    twin, start = _TWINS[type(layer)]
    if "float" not in x.dtype:
        raise InexactError(f"its input is {x.dtype}; cast that to a float")
    sizes, channels = split_shape(x.shape, layer.data_format)
    if channels is None:
        raise InexactError("its number of channels is unknown; pass `input_shape`")
    options = layer.get_config() | {"kernel_initializer": start, "trainable": True}
    if "keepdims" in options:
        if start == "average":
            options["num_ranks"] = num_ranks or (DEFAULT_NUM_RANKS if None in sizes else None)
        elif None in sizes:
            raise InexactError("it is a global max of unknown size; pass `input_shape`")
        elif is_masked and len(sizes) == 1:
            raise InexactError(
                "Keras's global max ignores its input's mask and ours would honour it; "
                'put in GlobalOrdinalPooling1D(kernel_initializer="max") yourself'
            )
    return twin, options, (twin.from_config(options).count_ranks(sizes), channels)
