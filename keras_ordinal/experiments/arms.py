"""The model under study: where each seed's classic, ordinal and rival networks come from."""

import abc
import functools
import inspect
import json
import os
import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from packaging.version import Version

from keras_ordinal import _arguments
from keras_ordinal._types import Shape
from keras_ordinal.conversion import checking, copy_model, fresh_copy, inputs, replace_poolings
from keras_ordinal.conversion.converter import choose
from keras_ordinal.conversion.rebuilding import Rebuilt
from keras_ordinal.conversion.replacement import is_classic_pooling, replacement, start_of
from keras_ordinal.conversion.surveying import survey
from keras_ordinal.experiments import recipes, rivals
from keras_ordinal.experiments.data import Data
from keras_ordinal.experiments.data.splits import digest
from keras_ordinal.experiments.recipes import CATALOG
from keras_ordinal.experiments.task import to_numpy, to_tensors
from keras_ordinal.traversal import ordinal_layers, walk

# Earlier releases had known ways around `safe_mode`.
OLDEST_SAFE_KERAS = Version("3.15")


class Subject(abc.ABC):
    """Makes the classic model of each seed."""

    name: str
    recipe: recipes.Recipe
    input_shapes: Sequence[Shape] = ()  # what the data must fit; their sizes may be None
    pooling: str | None = None
    trained: keras.Model | None = None  # the weights to fine-tune
    is_alike_under_all_seeds = True  # apart from the values of its variables
    makes_ordinal = False  # whether its author wrote the ordinal arm too

    @abc.abstractmethod
    def original(self, data: Data) -> keras.Model:
        """Return the model as its author made and compiled it."""

    @abc.abstractmethod
    def classic(self, data: Data, seed: int) -> keras.Model:
        """Return a model that may be trained."""

    def identity(self, data: Data) -> Any:
        """Return what tells this model from others, beside its name."""
        return _fingerprint(self.original(data))

    def usual_poolings(self, model: keras.Model, data: Data) -> list[keras.Layer]:
        return poolings(model)


class Built(Subject):
    """A function that returns a new model."""

    def __init__(
        self, builder: Callable, name: str, options: Mapping[str, Any], pooling: str | None
    ) -> None:
        self.builder, self.name, self.options = builder, name, dict(options)
        function = getattr(builder, "func", builder)
        own = [r for b, r in CATALOG.values() if getattr(b, "func", b) is function]
        self.is_ours, self.recipe = bool(own), own[0] if own else recipes.FROM_SCRATCH
        self.is_alike_under_all_seeds = self.is_ours
        self.parameters = inspect.signature(builder).parameters
        self.makes_ordinal = "ordinal" in self.parameters and not self.is_ours
        if "pooling" in self.parameters:
            default = self.options.pop("pooling", self.parameters["pooling"].default)
            self.pooling = pooling or (default if isinstance(default, str) else "average")
        elif pooling is not None:
            raise ValueError(f"Model '{name}' has no choice of pooling. Received: {pooling!r}")
        if "input_shape" not in self.parameters:
            probe = self._call(classes=2)  # Any number of classes shows the inputs' shapes.
            self.input_shapes = _input_shapes(probe) if probe.built else ()
        elif isinstance(shape := self.parameters["input_shape"].default, tuple):
            self.input_shapes = [(None,) * len(shape)]

    def original(self, data: Data, seed: int = 0, **changes: Any) -> keras.Model:
        keras.utils.set_random_seed(seed)
        classes = {"classes": data.classes} if data.classes else {}
        model = self._call(input_shape=data.shape, **classes, **changes)
        if not model.built:
            model.build((None, *data.shape))
        _input_shapes(model)
        return model

    def classic(self, data: Data, seed: int, **changes: Any) -> keras.Model:
        model = self.original(data, seed, **changes)
        # It may hand out layers that it made earlier, such as a backbone, which must not train on.
        return model if self.is_ours else copy_model(model)

    def identity(self, data: Data) -> Any:
        if self.name in CATALOG and self.builder is CATALOG[self.name][0]:
            return self.options  # Unlike a config, these are the same in every Keras release.
        return super().identity(data)

    def usual_poolings(self, model: keras.Model, data: Data) -> list[keras.Layer]:
        if not self.is_ours:
            return poolings(model)
        learned = ordinal_layers(self.original(data, ordinal=True))
        return [model.get_layer(layer.name) for layer in learned]

    def _call(self, **offered: Any) -> keras.Model:
        offered = {"ordinal": False, "pooling": self.pooling} | offered
        taken = {key: value for key, value in offered.items() if key in self.parameters}
        model = self.builder(**taken | self.options)
        if not isinstance(model, keras.Model):
            raise TypeError(f"'{self.name}' must return a Keras model. Received: {model!r}")
        return model


class Given(Subject):
    """A model that exists. It is copied, and never changed."""

    def __init__(self, model: keras.Model, name: str, from_scratch: bool) -> None:
        self.model, self.name, self.input_shapes = model, name, _input_shapes(model)
        self.trained = None if from_scratch else model
        self.recipe = recipes.FROM_SCRATCH if from_scratch else recipes.FINE_TUNING
        if not poolings(model):
            why = " Its poolings are ordinal already." * bool(ordinal_layers(model))
            raise ValueError(f"'{name}' has no max or average pooling to train.{why}")

    def original(self, data: Data) -> keras.Model:
        return self.model

    def classic(self, data: Data, seed: int) -> keras.Model:
        return fresh_copy(self.model, seed, weights=self.trained is None)


class Arms:
    """Makes the arms of a seed, which share their starting weights and dropout masks.

    Args:
        x: A few inputs, to try the models on.
        start: The ordinal arm's initializer. None starts it as the classic arm.

    Attributes:
        choice: The chosen poolings' positions, unless they are the usual ones.
        needs_max: Whether a fair verdict takes an arm with max pooling in those places.
    """

    def __init__(
        self, subject: Subject, data: Data, x: Any, layers: Any, form: str, start: str | None
    ) -> None:
        self.subject, self.data, self.form, self.start = subject, data, form, start
        self.notes: list[str] = []
        original, classic = subject.original(data), subject.classic(data, 0)
        usual = subject.usual_poolings(original, data)
        chosen = self._spare_frozen(original, usual) if layers is None else choose(original, layers)
        # By position, since each build may name them anew.
        self._places = [i for i, layer in enumerate(poolings(original)) if layer in chosen]
        self.choice = None if {*chosen} == {*usual} else self._places
        if earlier := ordinal_layers(classic):
            self.notes.append(
                f"Ordinal already, and so in every arm, the classic too: {_names(earlier)}."
            )
        self._is_authors = subject.makes_ordinal and self.choice is None and form == "full"
        if self._is_authors:
            self.start, self.needs_max = "its own", bool(subject.pooling)
            _require_twins(classic, self.build("ordinal", 0), x)
        else:
            self._try_out(classic, x)

    def build(self, arm: str, seed: int) -> keras.Model:
        if arm == "ordinal" and self._is_authors:
            return self.subject.classic(self.data, seed, ordinal=True)  # type: ignore[call-arg]
        classic = self.subject.classic(self.data, seed)
        return classic if arm == "classic" else self._replace(classic, arm).model

    def _replace(self, classic: keras.Model, arm: str) -> Rebuilt:
        form, start = ("mixed", "mixed") if arm == "mixed" else (self.form, self.start)
        make = functools.partial(replacement, form=form, kernel_initializer=start)
        if arm in rivals.RIVALS:
            make = functools.partial(rivals.stand_in, arm)
        chosen = [poolings(classic)[place] for place in self._places]
        return replace_poolings(classic, chosen, make, _sizes_to_fix(classic, self.data))

    def _spare_frozen(self, model: keras.Model, usual: list[keras.Layer]) -> list[keras.Layer]:
        """Leave out the poolings that only a backward pass through frozen weights would reach."""
        steps, trained = walk(model), {*map(id, model.trainable_weights)}
        frozen = [
            i
            for i, layer in enumerate(steps)
            if not any(id(w) in trained for w in layer.weights)
            and any(w.ndim > 1 for w in layer.weights)
            and len(walk(layer)) == 1
        ]
        costly = [layer for layer in usual if layer in steps[: max(frozen, default=0)]]
        cheap = [layer for layer in usual if layer not in costly]
        if costly:
            done = "left classic" if cheap else "converted, as there is no other"
            self.notes.append(
                f"Poolings that need a slow backward pass through frozen layers are {done}: "
                f"{_names(costly)}. `layers` (--layers) chooses."
            )
        return cheap or costly

    def _try_out(self, classic: keras.Model, x: Any) -> None:
        """Check the ordinal arm, and keep only the places where an ordinal layer can stand."""
        shapes = inputs.batch_shapes(classic, _sizes_to_fix(classic, self.data))
        found, seen = poolings(classic), survey(classic, shapes, x)
        hiding = [found[i] for i in self._places if id(found[i]) in seen.hidden]
        self._places = [i for i in self._places if found[i] not in hiding]
        rebuilt = self._replace(classic, "ordinal")
        left = {layer.name: seen.obstacle(layer) for layer in hiding} | rebuilt.left
        notes = (f"Left '{name}' as it is: {why}." for name, why in left.items())
        self.notes += [note.replace("`input_shape`, or ", "") for note in notes]  # It is convert's.
        replaced = [old for old, _ in rebuilt.replaced]
        if not replaced:
            raise ValueError(
                f"'{self.subject.name}' has no max or average pooling that can be converted. "
                + " ".join(self.notes)
            )
        self._places = [i for i in self._places if found[i] in replaced]
        maxima = [layer for layer in replaced if start_of(layer) == "max"]
        masked = [layer for layer in maxima if id(layer) in seen.masked]
        self.needs_max = bool(masked or (self.start and maxima != replaced))
        if masked:
            self.notes.append(
                f"Keras's global max counts masked steps in {_names(masked)}, and all "
                "other arms skip them. The verdict against max shows what learning adds to that."
            )
        elif self.start is None and seen.run:
            checking.check(classic, rebuilt, seen.run)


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


def load_model(path: str | os.PathLike) -> keras.Model:
    path = Path(path).expanduser().absolute()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.suffix != ".keras":
        raise ValueError(f"{path} must be a .keras file. Load it in Python, and save it as one.")
    if not zipfile.is_zipfile(path):
        raise ValueError(f"Can't read {path}: it is cut short or no .keras file.")
    if Version(keras.version()) < OLDEST_SAFE_KERAS:
        raise ValueError(
            f"Keras {keras.version()} can be made to run code from a model file. Install Keras "
            f"{OLDEST_SAFE_KERAS} or later, or load a file that you trust in Python."
        )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Skipping variable loading for optimizer")
            return keras.saving.load_model(path, safe_mode=True)
    except Exception as error:  # Keras passes on whatever its layers and readers raise.
        cause: BaseException = error
        while cause.__context__ and isinstance(cause, TypeError):
            cause = cause.__context__
        raise ValueError(
            f"Can't load {path}: {str(cause).split('. ')[0].splitlines()[0][:200]}. If it needs "
            "code of your own, load it in Python and pass the model itself."
        ) from error


def poolings(model: keras.Model) -> list[keras.Layer]:
    return list(filter(is_classic_pooling, walk(model)))


def _names(layers: Iterable[keras.Layer]) -> str:
    shown = [repr(layer.name) for layer in layers]
    return ", ".join(shown[:5]) + f" and {len(shown) - 5} more" * (len(shown) > 5)


def _require_twins(classic: keras.Model, ordinal: keras.Model, x: Any) -> None:
    if not any(layer.trainable_weights for layer in ordinal_layers(ordinal)):
        raise ValueError(f"The ordinal form of '{classic.name}' has no pooling that can train.")
    # Augmentation layers take a missing `training` to mean True.
    outputs = (model(to_tensors(x), training=False) for model in (classic, ordinal))
    first, second = (to_numpy(keras.tree.flatten(output)[0]) for output in outputs)
    # Loose enough for half precision, and for a rounding that a quantizer blows up.
    if np.median(np.abs(first - second)) > 0.02 * np.abs(first).mean():
        raise ValueError(
            f"The classic and ordinal forms of '{classic.name}' must start with the same "
            "predictions under one seed, and don't."
        )


def _input_shapes(model: keras.Model) -> list[Shape]:
    if not getattr(model, "inputs", None):
        raise ValueError(f"Model '{model.name}' must be a built Sequential or functional model.")
    return [tuple(x.shape[1:]) for x in model.inputs]


def _sizes_to_fix(model: keras.Model, data: Data) -> Shape | None:
    """Keep a model open to any size, unless a global max needs to know it."""
    needs_size = any("GlobalMax" in type(layer).__name__ for layer in walk(model))
    first, *others = _input_shapes(model)
    return data.shape if needs_size and None in first and not others else None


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
