"""A model's inputs: their shapes, and new ones like them."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from keras_ordinal._types import Shape


def batch_shapes(model: keras.Model, input_shape: Any) -> list[Shape]:
    """Return the shape of each input, with those of `input_shape` in place of the model's own."""
    declared = [tuple(x.shape) for x in getattr(model, "inputs", [])]
    if input_shape is None:
        if not declared:
            raise ValueError(f"Model '{model.name}' is not built. Build it or pass `input_shape`.")
        return declared
    if not declared:
        return [(None, *input_shape)]
    if isinstance(input_shape, Mapping):
        if unknown := [name for name in input_shape if name not in names(model)]:
            raise ValueError(
                f"The keys of `input_shape` must be among {names(model)}. Received: {unknown}"
            )
        pairs = zip(names(model), declared, strict=True)
        given = [input_shape.get(name, shape[1:]) for name, shape in pairs]
    elif isinstance(input_shape, Sequence) and any(isinstance(s, Sequence) for s in input_shape):
        given = list(input_shape)
    else:
        given = [input_shape]
    if [len(shape) + 1 for shape in given] != list(map(len, declared)):
        raise ValueError(
            f"`input_shape` must be like {', '.join(str(shape[1:]) for shape in declared)}, "
            f"without a batch axis. Received: input_shape={input_shape}"
        )
    return [(own[0], *shape) for own, shape in zip(declared, given, strict=True)]


def accepts(model: keras.Model, shapes: Sequence[Shape]) -> bool:
    """Whether `model` is built, and for sizes that these fit."""
    return hasattr(model, "inputs") and all(
        own in (None, size)
        for x, shape in zip(model.inputs, shapes, strict=True)
        for own, size in zip(x.shape, shape, strict=True)
    )


def names(model: keras.Model) -> list[str]:
    """Return the key that stands for each of `model.inputs` in a dict."""
    nest = structure(model)
    if isinstance(nest, dict) and not any(map(keras.tree.is_nested, nest.values())):
        keys = {id(x): key for key, x in nest.items()}
        return [keys[id(x)] for x in model.inputs]
    return [x.name for x in model.inputs]


def structure(model: keras.Model) -> Any:
    """Return `model.inputs`, nested as the model takes them."""
    return model.inputs[0] if isinstance(model, keras.Sequential) else model.input


def new_inputs(model: keras.Model, shapes: Sequence[Shape]) -> list[keras.KerasTensor]:
    """Return inputs with the names and dtypes of `model`'s, and these shapes."""
    if not hasattr(model, "inputs"):
        return [keras.Input(batch_shape=shapes[0])]
    # Sequential hides its input layer, and a plain graph of it doesn't.
    graph = keras.Function(model.inputs, model.outputs, name=model.name)
    configs = {
        id(layer.output): layer.get_config()
        for layer in graph.operations
        if isinstance(layer, keras.layers.InputLayer)
    }
    return [
        keras.layers.InputLayer.from_config(configs[id(x)] | {"batch_shape": shape}).output
        for x, shape in zip(model.inputs, shapes, strict=True)
    ]
