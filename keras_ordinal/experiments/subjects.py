"""The model under study: where each seed's classic and ordinal networks come from."""

import abc
import functools
import inspect
import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from keras_ordinal import _arguments
from keras_ordinal._types import Shape
from keras_ordinal.conversion import (
    convert,
    copy_model,
    fresh_copy,
    masked_poolings,
    replace_poolings,
)
from keras_ordinal.conversion.replacement import is_classic_pooling
from keras_ordinal.experiments import recipes, rivals
from keras_ordinal.experiments.catalog import CATALOG, Builder
from keras_ordinal.experiments.data import Data
from keras_ordinal.experiments.data.splits import digest
from keras_ordinal.experiments.model_files import load_model
from keras_ordinal.traversal import ordinal_layers, walk


class Subject(abc.ABC):
    """Makes the arms of a seed, which share their starting weights and dropout masks."""

    name: str
    recipe: recipes.Recipe
    input_shape: Shape | None  # what the data must fit; its sizes may be None
    pooling: str | None = None
    trained: keras.Model | None = None  # the weights to fine-tune
    is_alike_under_all_seeds = True  # apart from the values of its variables

    @abc.abstractmethod
    def classic(self, data: Data, seed: int) -> keras.Model: ...

    @abc.abstractmethod
    def loss(self, classic: keras.Model) -> Any: ...

    @abc.abstractmethod
    def identity(self, data: Data) -> Any:
        """Return what tells this model from others, beside its name."""

    def arm(self, arm: str, data: Data, seed: int) -> keras.Model:
        classic = self.classic(data, seed)
        if arm == "classic":
            return classic
        if arm == "ordinal":
            return convert(classic, input_shape=_sizes_to_fix(classic, data))
        replace = functools.partial(rivals.stand_in, arm, masked_poolings(classic))
        places = self._ordinal_places(classic, data)
        return replace_poolings(classic, places, replace, _sizes_to_fix(classic, data)).model

    def _ordinal_places(self, classic: keras.Model, data: Data) -> list[keras.Layer]:
        return list(filter(is_classic_pooling, walk(classic)))


class Built(Subject):
    """A function that returns a new model."""

    def __init__(
        self, builder: Builder, name: str, options: Mapping[str, Any], pooling: str | None
    ) -> None:
        self.builder, self.name, self.options = builder, name, dict(options)
        function = getattr(builder, "func", builder)
        own = [r for b, r in CATALOG.values() if getattr(b, "func", b) is function]
        self.is_ours, self.recipe = bool(own), own[0] if own else recipes.FROM_SCRATCH
        self.is_alike_under_all_seeds = self.is_ours
        self.parameters = inspect.signature(builder).parameters
        if "pooling" in self.parameters:
            default = self.options.pop("pooling", self.parameters["pooling"].default)
            self.pooling = pooling or (default if isinstance(default, str) else "average")
        elif pooling is not None:
            raise ValueError(f"Model '{name}' has no choice of pooling. Received: {pooling!r}")
        if "input_shape" in self.parameters:
            shape = self.parameters["input_shape"].default
            self.input_shape = (None,) * len(shape) if isinstance(shape, tuple) else None
        else:
            # Any number of classes shows the input's shape.
            probe = self._call(classes=2, ordinal=False, pooling=self.pooling)
            self.input_shape = _input_shape(probe) if probe.built else None

    def classic(self, data: Data, seed: int, **changes: Any) -> keras.Model:
        keras.utils.set_random_seed(seed)
        offered = {"input_shape": data.train.shape, "classes": data.classes, "ordinal": False}
        model = self._call(**offered | {"pooling": self.pooling} | changes)
        if not model.built:
            model.build((None, *data.train.shape))
        _input_shape(model)
        if self.is_ours:
            return model
        # It may hand out layers that it made earlier, such as a backbone, which must not train on.
        copy = copy_model(model)
        if model.compiled:
            copy.compile(loss=model.loss)
        return copy

    def arm(self, arm: str, data: Data, seed: int) -> keras.Model:
        if arm == "max" and self.pooling:
            return self.classic(data, seed, pooling="max")
        if arm == "ordinal" and "ordinal" in self.parameters:
            return self.classic(data, seed, ordinal=True)
        return super().arm(arm, data, seed)

    def loss(self, classic: keras.Model) -> Any:
        return classic.loss if classic.compiled else None

    def identity(self, data: Data) -> Any:
        if self.name in CATALOG and self.builder is CATALOG[self.name][0]:
            return self.options  # Unlike a config, these are the same in every Keras release.
        return _fingerprint(self.classic(data, 0))

    def _ordinal_places(self, classic: keras.Model, data: Data) -> list[keras.Layer]:
        if not self.is_ours:
            return super()._ordinal_places(classic, data)
        twin = self.classic(data, 0, ordinal=True)
        return [classic.get_layer(layer.name) for layer in ordinal_layers(twin)]

    def _call(self, **offered: Any) -> keras.Model:
        taken = {key: value for key, value in offered.items() if key in self.parameters}
        model = self.builder(**taken | self.options)
        if not isinstance(model, keras.Model):
            raise TypeError(f"'{self.name}' must return a Keras model. Received: {model!r}")
        return model


class Given(Subject):
    """A model that exists. It is copied, and never changed."""

    def __init__(self, model: keras.Model, name: str, from_scratch: bool) -> None:
        self.model, self.name, self.input_shape = model, name, _input_shape(model)
        self.trained = None if from_scratch else model
        self.recipe = recipes.FROM_SCRATCH if from_scratch else recipes.FINE_TUNING
        if not any(map(is_classic_pooling, walk(model))):
            why = " Its poolings are ordinal already." * bool(ordinal_layers(model))
            raise ValueError(f"'{name}' has no max or average pooling to train.{why}")

    def classic(self, data: Data, seed: int) -> keras.Model:
        return fresh_copy(self.model, seed, weights=self.trained is None)

    def loss(self, classic: keras.Model) -> Any:
        return self.model.loss if self.model.compiled else None

    def identity(self, data: Data) -> Any:
        return _fingerprint(self.model)


def resolve(
    model: Any, options: Mapping[str, Any], pooling: str | None, from_scratch: bool
) -> Subject:
    if isinstance(model, str | os.PathLike) and not Path(model).suffix:
        name = _arguments.one_of("model", str(model), CATALOG)
        return Built(CATALOG[name][0], name, options, pooling)
    if isinstance(model, str | os.PathLike | keras.Model):
        if pooling or options:
            raise ValueError("`pooling` and `options` are for models that are built anew.")
        if isinstance(model, keras.Model):
            # Not `model.name`, which Keras numbers anew in each process.
            return Given(model, "your model", from_scratch)
        return Given(load_model(model), Path(model).name, from_scratch)
    if isinstance(model, keras.Layer) or not callable(model):
        raise TypeError(
            "`model` must be a name, a .keras file, a Keras model or a function that builds one. "
            f"Received: model={model!r}"
        )
    return Built(
        model, getattr(getattr(model, "func", model), "__name__", "model"), options, pooling
    )


def _input_shape(model: keras.Model) -> Shape:
    inputs, outputs = getattr(model, "inputs", []), getattr(model, "outputs", [])
    if len(inputs) != 1 or len(outputs) != 1:
        raise ValueError(
            f"Model '{model.name}' must be a built Sequential or functional model with one input "
            f"and one output. It has {len(inputs)} and {len(outputs)}."
        )
    return tuple(inputs[0].shape[1:])


def _sizes_to_fix(model: keras.Model, data: Data) -> Shape | None:
    """Keep a model open to any size, unless a global max needs to know it."""
    needs_size = any("GlobalMax" in type(layer).__name__ for layer in walk(model))
    return data.train.shape if needs_size and None in _input_shape(model) else None


def _fingerprint(model: keras.Model) -> str:
    """Hash the architecture, without its automatic names, and the weights."""
    names: dict[str, int] = {}

    def anonymous(value: Any, key: Any = None) -> Any:
        if isinstance(value, dict):
            return {str(k): anonymous(v, k) for k, v in value.items() if k != "shared_object_id"}
        if isinstance(value, list | tuple):
            return list(map(anonymous, value))
        if isinstance(value, str) and (key == "name" or value in names):
            return names.setdefault(value, len(names))
        return value

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About lambdas, which nobody will load from this.
        config = json.dumps(anonymous(model.get_config()), default=lambda o: type(o).__name__)
    return digest(config.encode(), *(weight.numpy().tobytes() for weight in model.weights))
