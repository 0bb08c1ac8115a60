"""Wiring copies of a model's layers into a new graph, with some of its poolings replaced."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import keras

from keras_ordinal._types import Shape
from keras_ordinal.conversion import inputs, internals, subclasses
from keras_ordinal.conversion.copying import Copier, reaches_state
from keras_ordinal.conversion.replacement import InexactError, is_convertible
from keras_ordinal.traversal import has_graph, unused_name, walk

SUBCLASSED = "its code can't be rewritten; use an ordinal layer in its constructor"

type Replace = Callable[[keras.Layer, keras.KerasTensor], keras.Layer]


class Rebuilt(NamedTuple):
    model: keras.Model
    replaced: list[tuple[keras.Layer, keras.Layer]]  # each pooling, and a layer in its place
    left: dict[str, str]  # why each chosen pooling that stayed did so
    copies: list[tuple[keras.Layer, keras.Layer]]  # each other layer, and its copy


def copy_model(model: keras.Model, input_shape: Any = None) -> keras.Model:
    """Return an exact, uncompiled copy of `model` that shares no weights with it."""
    return replace_poolings(model, [], lambda pooling, x: pooling, input_shape).model


def replace_poolings(
    model: keras.Model, chosen: Iterable[keras.Layer], replace: Replace, input_shape: Any = None
) -> Rebuilt:
    """Copy `model`, with `replace(pooling, x)` for each call of a chosen pooling on some `x`.

    `replace` returns a new layer, or raises `InexactError` to leave the pooling. The
    layer gets the pooling's name, and serves all its calls that need weights of the same shapes.
    """
    require_graph(model)
    reachable = dict(_reach(model))
    wanted = set(map(id, chosen))
    plan = _Plan(
        wanted & reachable.keys(), {id(model): inputs.batch_shapes(model, input_shape)}, {}
    )
    left = {
        layer.name: f"it holds a pooling, but {SUBCLASSED}"
        for layer in reachable.values()
        if not _entrances(layer) and (wanted - plan.chosen) & set(map(id, walk(layer)))
    }
    while True:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Keras gave them when the source was made.
                return _Rebuilder(model, plan, replace, left).run()
        except _PlanChangedError:
            continue


def require_graph(model: keras.Model) -> None:
    if not _only_calls_its_layers(model):
        raise ValueError(f"Can't convert the subclassed model '{model.name}': {SUBCLASSED}.")


class _Plan(NamedTuple):
    """What is known of the layers, by their ids."""

    chosen: set[int]
    shapes: dict[int, list[Shape]]  # what each model's inputs will be
    refused: dict[int, str]


class _PlanChangedError(Exception):
    """A later call of a shared layer showed that it was copied wrongly for an earlier one."""


class _Rebuilder:
    def __init__(
        self, model: keras.Model, plan: _Plan, replace: Replace, left: dict[str, str]
    ) -> None:
        self.model, self.plan, self.replace = model, plan, replace
        self.copy = Copier(self._copy_graph)
        self.names = {layer.name for layer in walk(model)}
        # For each chosen pooling, what stands in its place for each shape of weights.
        self.stand_ins: dict[int, dict[Any, keras.Layer]] = {}
        self.replaced: list[tuple[keras.Layer, keras.Layer]] = []
        self.left = dict(left)

    def run(self) -> Rebuilt:
        new = self.copy(self.model)
        layers = [layer for layer in walk(self.model) if layer in self.copy]
        copies = [(layer, self.copy(layer)) for layer in layers if id(layer) not in self.stand_ins]
        if self.replaced and not self.model.trainable:
            # Only its own flag held back the layers inside, and that flag is now on.
            for old, layer in copies:
                if not self._holds_replaced(old):
                    layer.trainable = False
        return Rebuilt(new, self.replaced, self.left, copies)

    def _copy_graph(self, model: keras.Model) -> keras.Model:
        kind: Any = type(model)
        new = self.copy.remember(model, kind.__new__(kind))
        shapes = self.plan.shapes.get(id(model))
        if shapes is None and hasattr(model, "inputs"):
            shapes = inputs.batch_shapes(model, None)
        if isinstance(model, keras.Sequential):
            keras.Sequential.__init__(new, self._stack(model, shapes), name=model.name)
        else:
            x, y = self._wire(model, shapes or [])
            if self._holds_replaced(model) and subclasses.saves_no_graph(model):
                if subclasses.adds_only_a_constructor(kind):
                    return self._finish(model, keras.Model(x, y, name=model.name))
                self._refuse_splits(model)
                kind = subclasses.mixed_in(ConvertedModel, kind)
                object.__setattr__(new, "__class__", kind)
            subclasses.functional_class().__init__(new, x, y, name=model.name)
        return self._finish(model, new)

    def _stack(self, model: keras.Sequential, shapes: list[Shape] | None) -> list[Any]:
        if shapes is None:
            return list(map(self.copy, model.layers))
        stack = inputs.new_inputs(model, shapes)
        x = stack[0]
        for layer in model.layers:
            stack.append(self._stand_in(layer, x))
            x = internals.try_out(stack[-1], x)
        return stack

    def _wire(self, model: keras.Model, shapes: list[Shape]) -> tuple[Any, Any]:
        """Return the inputs and outputs of the new graph."""

        def call(layer: keras.Operation, *args: Any, **kwargs: Any) -> Any:
            args, kwargs = keras.tree.map_structure(self._argument, (args, kwargs))
            x = args[0] if args else next(iter(kwargs.values()))
            return self._stand_in(layer, x)(*args, **kwargs)

        x = keras.tree.pack_sequence_as(model.input, inputs.new_inputs(model, shapes))
        held = _tensors_held(model)
        # Cloning `model` itself would run its constructor, and compile the clone.
        graph = keras.Model(model.input, [*model.outputs, *held], name=model.name)
        outputs = keras.models.clone_model(graph, x, lambda layer: layer, call).outputs
        for old, new in zip(graph.outputs, outputs, strict=True):
            self.copy.remember(old, new)
        return x, keras.tree.pack_sequence_as(model.output, outputs[: len(model.outputs)])

    def _argument(self, value: Any) -> Any:
        return value if isinstance(value, keras.KerasTensor) else self.copy(value)

    def _finish(self, model: keras.Model, new: keras.Model) -> keras.Model:
        """Give `new` what `model` has besides its graph, such as a preprocessor."""
        for layer in model.layers:
            if made := self.stand_ins.get(id(layer)):
                self.copy.remember(layer, next(iter(made.values())))
        vars(new).update(self.copy(internals.settings(model)))
        for name, value in internals.added_state(model, new).items():
            # A plain model would save the weights of such an attribute where it can't load them.
            if isinstance(new, type(model)) or not reaches_state(value):
                setattr(new, name, self.copy(value))
        if self._holds_replaced(model):
            internals.unfreeze_container(new)
        return new

    def _stand_in(self, layer: Any, x: Any) -> keras.Operation:
        """Return what to call on `x` in place of `layer`."""
        if id(layer) in self.plan.chosen:
            return self._pooling(layer, x)
        holds_chosen = any(id(inner) in self.plan.chosen for inner in walk(layer))
        if holds_chosen and _only_calls_its_layers(layer):
            self._plan_shapes(layer, x)
        elif holds_chosen and type(layer) is keras.layers.TimeDistributed:
            step = keras.KerasTensor((x.shape[0], *x.shape[2:]), x.dtype)
            inner = self._stand_in(layer.layer, step)
            if layer not in self.copy or self.copy(layer).layer is not inner:
                name = unused_name(layer.name, self.names) if layer in self.copy else layer.name
                self.names.add(name)
                self.copy.remember(layer, type(layer)(inner, name=name, dtype=layer.dtype_policy))
        return self.copy(layer)

    def _pooling(self, pooling: keras.Layer, x: keras.KerasTensor) -> keras.Layer:
        made = self.stand_ins.setdefault(id(pooling), {})
        name = unused_name(pooling.name, self.names) if made else pooling.name
        try:
            if id(pooling) in self.plan.refused:
                raise InexactError(self.plan.refused[id(pooling)])
            new = self.replace(pooling, x)
            new.name = name
            if not new.built:
                new.build(x.shape)
            key = type(new), *(tuple(weight.shape) for weight in new.weights)
        except InexactError as reason:
            self.left[pooling.name] = str(reason)
            new, key = Copier(self._copy_graph)(pooling), None
            new.name = name
        if key not in made:
            made[key] = new
            self.names.add(name)
            self.replaced += [(pooling, new)] if key else []
        return made[key]

    def _plan_shapes(self, model: keras.Model, x: Any) -> None:
        """Have a nested model built for the sizes on which all its calls agree."""
        if not hasattr(model, "inputs"):
            self.plan.shapes.setdefault(id(model), [x.shape])
            return
        if isinstance(x, dict) and all(name in x for name in inputs.names(model)):
            x = [x[name] for name in inputs.names(model)]
        declared = inputs.batch_shapes(model, None)
        shapes = [
            own if given is None or len(given.shape) != len(own) else (own[0], *given.shape[1:])
            for own, given in zip(declared, keras.tree.flatten(x), strict=True)
        ]
        built_for = self.plan.shapes.get(id(model), declared)
        self.plan.shapes[id(model)] = [
            tuple(a if a == b else None for a, b in zip(*pair, strict=True))
            for pair in zip(self.plan.shapes.get(id(model), shapes), shapes, strict=True)
        ]
        if model in self.copy and self.plan.shapes[id(model)] != built_for:
            raise _PlanChangedError

    def _holds_replaced(self, layer: keras.Layer) -> bool:
        return any(key for inner in walk(layer) for key in self.stand_ins.get(id(inner), ()))

    def _refuse_splits(self, model: keras.Model) -> None:
        """Its config has one place for each pooling, so a shared one can't become two layers."""
        split = [id(layer) for layer in walk(model) if len(self.stand_ins.get(id(layer), ())) > 1]
        if split:
            reason = f"'{model.name}' calls it on several shapes; give each call its own pooling"
            self.plan.refused.update(dict.fromkeys(split, reason))
            raise _PlanChangedError


def _only_calls_its_layers(layer: keras.Operation) -> bool:
    owner = next(kind for kind in type(layer).__mro__ if "call" in vars(kind))
    return has_graph(layer) and owner.__module__.startswith("keras.")


def _entrances(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layers directly inside `layer` that can be replaced."""
    if type(layer) is keras.layers.TimeDistributed:
        return [layer.layer]
    return layer.layers if _only_calls_its_layers(layer) else []


def _reach(layer: keras.Layer) -> Iterator[tuple[int, keras.Layer]]:
    yield id(layer), layer
    for inner in _entrances(layer):
        yield from _reach(inner)


def _tensors_held(model: keras.Model) -> list[keras.KerasTensor]:
    """Return the tensors of its graph that `model` keeps, as a backbone does its feature maps."""
    bare = keras.Model(model.input, model.output, name=model.name)
    held = []
    for value in keras.tree.flatten(list(internals.added_state(model, bare).values())):
        if isinstance(value, keras.KerasTensor):
            try:
                keras.Function(model.inputs, value, name=model.name)
            except (ValueError, AttributeError):
                continue  # It belongs to another graph.
            held.append(value)
    return held


@keras.saving.register_keras_serializable("keras_ordinal")
class ConvertedModel(subclasses.SavesPoolings):
    """Loads a model whose constructor makes classic poolings, and replaces them again."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> keras.Model:
        model = keras.saving.deserialize_keras_object(config["source"])
        pairs = zip(subclasses.poolings(model), config["poolings"], strict=True)
        saved = {
            old: new
            for old, new in pairs
            if new and is_convertible(old, new["config"].get("form", "full"))
        }

        def replace(pooling: keras.Layer, x: keras.KerasTensor) -> keras.Layer:
            return keras.saving.deserialize_keras_object(saved[pooling])

        return replace_poolings(model, saved, replace, config["input_shapes"]).model
