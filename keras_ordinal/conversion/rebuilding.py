"""Rebuilding a model layer by layer, with some of its poolings replaced."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras

from keras_ordinal._types import Shape
from keras_ordinal.conversion.copying import copy_config, copy_state
from keras_ordinal.conversion.masks import has_mask
from keras_ordinal.conversion.replacement import InexactError, is_classic_pooling, replacement
from keras_ordinal.traversal import unused_name, walk

SUBCLASSED = "its code can't be rewritten; use an ordinal layer in its constructor"


class Rebuilt(NamedTuple):
    model: keras.Model
    replaced: list[keras.Layer]
    left: dict[str, str]  # why each chosen pooling that stayed did so


def rebuild(
    model: keras.Model,
    chosen: Sequence[keras.Layer] = (),
    input_shape: Any = None,
    replace: Callable = replacement,
    restore: Callable = copy_state,
) -> Rebuilt:
    """Return a copy of `model` that shares no weights with it.

    `replace` says what stands in for each of the `chosen` poolings, as `replacement` does.
    `restore` gives each other layer its state, as `copy_state` does.
    """
    if not has_graph(model):
        raise ValueError(f"Can't convert the subclassed model '{model.name}': {SUBCLASSED}.")
    shapes = {id(model): _input_shapes(model, input_shape)}
    while True:
        builder = _Rebuilder(model, set(map(id, chosen)), shapes, replace, restore)
        try:
            copy = builder.rebuild(model, model.trainable, is_masked=False)
        except _ShapesChangedError:
            continue
        return Rebuilt(copy, builder.replaced, builder.left)


class _ShapesChangedError(Exception):
    """A shared nested model met a second size, so it must be rebuilt for both."""


class _Rebuilder:
    def __init__(
        self,
        model: keras.Model,
        chosen: set[int],
        shapes: dict[int, list],
        replace: Callable,
        restore: Callable,
    ) -> None:
        self.chosen, self.shapes, self.replace, self.restore = chosen, shapes, replace, restore
        self.names = {layer.name for layer in walk(model)}
        self.copies: dict[int, keras.Operation] = {}
        # For each source pooling, what stands in its place at each kernel shape.
        self.poolings: dict[int, dict[Any, keras.Layer]] = {}
        self.replaced: list[keras.Layer] = []
        self.left: dict[str, str] = {}
        self.awaiting_state: list[tuple[keras.Layer, keras.Layer, bool]] = []

    def rebuild(self, model: keras.Model, trainable: bool, is_masked: bool) -> keras.Model:
        """Return the converted `model`. It stays trainable itself, or nothing in it could be."""
        inputs = _new_inputs(model, self.shapes[id(model)])
        called = []

        def call(layer: keras.Operation, *args: Any, **kwargs: Any) -> Any:
            x = args[0] if args else next(iter(kwargs.values()))
            called.append(self._stand_in(layer, x, trainable, is_masked))
            output = called[-1](*args, **kwargs)
            while self.awaiting_state:
                self.restore(*self.awaiting_state.pop())
            return output

        if isinstance(model, keras.Sequential):
            x = inputs[0]
            for layer in model.layers:
                x = call(layer, x)
            return keras.Sequential([inputs[0], *called], name=model.name)
        # Cloning a compiled model would compile the clone.
        uncompiled = keras.Model(model.input, model.output, name=model.name)
        given = keras.tree.pack_sequence_as(model.input, inputs)
        clone = keras.models.clone_model(uncompiled, given, lambda layer: layer, call)
        # A subclass that only adds behaviour, such as a `train_step`, keeps it.
        if type(model) is not type(clone) and type(model).__init__ is type(clone).__init__:
            return type(model)(clone.input, clone.output, name=model.name)
        return clone

    def _stand_in(self, layer: Any, x: Any, trainable: bool, is_masked: bool) -> keras.Operation:
        """Return what to call on `x` in place of `layer`."""
        if is_classic_pooling(layer) and id(layer) in self.chosen:
            return self._pooling(layer, x, is_masked or has_mask(x))
        if has_graph(layer):
            self._record_shapes(layer, [tensor.shape for tensor in keras.tree.flatten(x)])
        if id(layer) not in self.copies:
            self.copies[id(layer)] = self._copy(layer, x, trainable, is_masked)
        return self.copies[id(layer)]

    def _copy(self, layer: Any, x: Any, trainable: bool, is_masked: bool) -> keras.Operation:
        if not isinstance(layer, keras.Layer):
            return copy_config(layer)
        trainable = trainable and layer.trainable
        if has_graph(layer):
            return self.rebuild(layer, trainable, is_masked or has_mask(x))
        if type(layer) is keras.layers.TimeDistributed:
            step = keras.KerasTensor((x.shape[0], *x.shape[2:]), x.dtype)
            inner = self._stand_in(layer.layer, step, trainable, is_masked)
            return type(layer)(inner, name=layer.name, dtype=layer.dtype_policy)
        if any(id(inner) in self.chosen for inner in walk(layer)):
            self.left[layer.name] = f"it holds a pooling, but {SUBCLASSED}"
        copy = copy_config(layer)
        self.awaiting_state.append((layer, copy, trainable))
        return copy

    def _pooling(self, layer: keras.Layer, x: keras.KerasTensor, is_masked: bool) -> keras.Layer:
        try:
            kind, options, kernel_shape = self.replace(layer, x, is_masked)
        except InexactError as reason:
            self.left[layer.name] = str(reason)
            kind, options, kernel_shape = type(layer), layer.get_config(), None
        made = self.poolings.setdefault(id(layer), {})
        if kernel_shape not in made:
            name = unused_name(layer.name, self.names) if made else layer.name
            self.names.add(name)
            made[kernel_shape] = kind.from_config(options | {"name": name})
            if kernel_shape:
                self.replaced.append(made[kernel_shape])
        return made[kernel_shape]

    def _record_shapes(self, model: keras.Model, shapes: Sequence[Shape]) -> None:
        """Have a nested model built for the sizes on which all its calls agree."""
        # The batch size stays free: TimeDistributed folds its steps into it.
        shapes = [(None, *shape[1:]) for shape in shapes]
        known = self.shapes.setdefault(id(model), shapes)
        merged = [
            tuple(a if a == b else None for a, b in zip(*pair, strict=True))
            for pair in zip(known, shapes, strict=True)
        ]
        if merged != known:
            self.shapes[id(model)] = merged
            raise _ShapesChangedError


def has_graph(layer: Any) -> bool:
    """Whether `layer` is a model that does nothing but call its layers."""
    if not isinstance(layer, keras.Model) or not isinstance(
        layer, keras.Sequential | keras.Function
    ):
        return False
    owner = next(kind for kind in type(layer).__mro__ if "call" in vars(kind))
    return owner.__module__.startswith("keras.")


def _input_shapes(model: keras.Model, input_shape: Any) -> list[Shape]:
    """Return the batch shape of each input."""
    if input_shape is None:
        if not model.built:
            raise ValueError(f"Model '{model.name}' is not built. Build it or pass `input_shape`.")
        return [tensor.shape for tensor in model.inputs]
    if isinstance(input_shape, dict):
        input_shape = [input_shape[key] for key in sorted(input_shape)]
    is_list = isinstance(input_shape, Sequence) and any(
        isinstance(s, Sequence) for s in input_shape
    )
    shapes = [(None, *shape) for shape in (input_shape if is_list else [input_shape])]
    expected = [tensor.shape[1:] for tensor in model.inputs] if model.built else [shapes[0][1:]]
    if [len(shape) - 1 for shape in shapes] != [len(shape) for shape in expected]:
        raise ValueError(
            f"`input_shape` must be like {', '.join(map(str, expected))}, without a batch axis. "
            f"Received: input_shape={input_shape}"
        )
    return shapes


def _new_inputs(model: keras.Model, shapes: Sequence[Shape]) -> list[keras.KerasTensor]:
    """Return inputs with the names and dtypes of `model`'s, and these shapes."""
    if not model.built:
        return [keras.Input(batch_shape=shapes[0])]
    # Sequential hides its input layer, and a functional view of it doesn't.
    view = keras.Model(model.inputs, model.outputs)
    configs = {
        id(layer.output): layer.get_config()
        for layer in view.layers
        if isinstance(layer, keras.layers.InputLayer)
    }
    return [
        keras.layers.InputLayer.from_config(configs[id(x)] | {"batch_shape": shape}).output
        for x, shape in zip(model.inputs, shapes, strict=True)
    ]
