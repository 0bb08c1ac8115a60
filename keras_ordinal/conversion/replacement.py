"""The ordinal layer that starts out as a given pooling: a classic one, or of the other form."""

import math
from typing import Any

import keras

from keras_ordinal import initializers, layers
from keras_ordinal.layers.base import DEFAULT_NUM_RANKS, split_shape
from keras_ordinal.layers.min_pooling import MinPooling2D
from keras_ordinal.ops import mixed
from keras_ordinal.ops.definition import resample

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
_ADAPTIVE = tuple(
    getattr(keras.layers, f"Adaptive{kind}Pooling{axes}D")
    for kind in ("Max", "Average")
    for axes in (1, 2, 3)
)
_WINDOW = ("pool_size", "strides", "padding")


class InexactError(Exception):
    """No ordinal layer would give the same outputs. The message says why, and the way out."""


def is_classic_pooling(layer: keras.Operation) -> bool:
    return isinstance(layer, (*_TWINS, *_ADAPTIVE))


def is_convertible(layer: keras.Operation, form: str | None) -> bool:
    """Whether `layer` is a classic pooling or, given a `form`, an ordinal one of the other."""
    is_ordinal = isinstance(layer, layers.OrdinalLayer)
    return form not in (None, layer.form) if is_ordinal else is_classic_pooling(layer)


def is_approximated(layer: keras.Layer) -> bool:
    """Whether its replacement is only the nearest that there is."""
    return isinstance(layer, layers.OrdinalLayer) and layer.form == "full"


def replacement(
    layer: keras.Layer,
    x: keras.KerasTensor,
    num_ranks: int | None = None,
    form: str = "full",
    kernel_initializer: Any = None,
) -> layers.OrdinalLayer:
    """Return a new ordinal layer that gives what the pooling `layer` gives for `x`.

    With a `kernel_initializer`, it pools the same regions and starts from that instead.
    """
    if isinstance(layer, layers.OrdinalLayer):
        return _in_form(layer, x, num_ranks, form, kernel_initializer)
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
    options = layer.get_config() | {"form": form, "trainable": True}
    options["kernel_initializer"] = start if kernel_initializer is None else kernel_initializer
    if num_ranks and start == "average" and _is_one_window(layer, x):
        twin = getattr(layers, f"GlobalOrdinalPooling{len(sizes)}D")
        options = {key: value for key, value in options.items() if key not in _WINDOW}
        options["keepdims"] = True
    if "keepdims" in options and form == "full":
        if start == "average":  # It is the same at any number of ranks.
            options["num_ranks"] = num_ranks or (DEFAULT_NUM_RANKS if None in sizes else None)
        elif None in sizes and kernel_initializer is not None:
            options["num_ranks"] = num_ranks or DEFAULT_NUM_RANKS
        elif None in sizes:
            raise InexactError(
                'it is a global max of unknown size; pass `input_shape`, or form="mixed"'
            )
    return twin.from_config(options)


def _in_form(
    layer: layers.OrdinalLayer, x: keras.KerasTensor, num_ranks: int | None, form: str, start: Any
) -> layers.OrdinalLayer:
    if type(layer) not in (twin for twin, _ in _TWINS.values()):
        raise InexactError(f"a {type(layer).__name__} may pool in its own way; use a plain layer")
    sizes: Any = getattr(layer, "pool_size", None) or split_shape(x.shape, layer.data_format)[0]
    options = layer.get_config() | {"form": form, "kernel_regularizer": layer.kernel_regularizer}
    options = {k: v for k, v in options.items() if k not in ("num_ranks", "implementation")}
    if form == "full" and None in sizes:
        if start is None:
            raise InexactError("no full kernel equals it at every size; pass `input_shape`")
        options["num_ranks"] = num_ranks or DEFAULT_NUM_RANKS
    if start is not None:
        return type(layer).from_config(options | {"kernel_initializer": start})
    options["kernel_initializer"] = _start_in_either_form(layer)
    new = type(layer).from_config(options)
    new.build(x.shape)
    weights = keras.ops.stop_gradient(layer.normalized_kernel())
    cells = len(weights) if None in sizes else math.prod(sizes)
    if form == "full":
        kernel = mixed.as_rank_weights(weights, cells)
    else:
        weights = weights if cells == len(weights) else resample(weights, [cells], cells)[0]
        kernel = mixed.nearest_shares(keras.ops.convert_to_numpy(weights).astype("float64"))
    new.kernel.assign(new.kernel.constraint(keras.ops.convert_to_tensor(kernel, new.kernel.dtype)))
    return new


def _start_in_either_form(layer: layers.OrdinalLayer) -> Any:
    """Return the layer's own start if both forms have it. It matters only to a fresh copy."""
    start = layer.kernel_initializer
    is_shared = isinstance(start, initializers.RankProfile) and start.shares()
    return start if is_shared or isinstance(start, initializers.Uniform) else "average"


def start_of(layer: keras.Layer) -> str | None:
    """Return "max", "average" or "min" for a pooling that can be converted."""
    return _TWINS[type(layer)][1] if type(layer) in _TWINS else None


def _is_one_window(layer: keras.Layer, x: keras.KerasTensor) -> bool:
    """Whether `layer` is a window pooling whose only window is the whole map."""
    sizes, _ = split_shape(x.shape, layer.data_format)
    if tuple(getattr(layer, "pool_size", ())) != sizes:
        return False
    return set(split_shape(layer.compute_output_shape(x.shape), layer.data_format)[0]) == {1}
