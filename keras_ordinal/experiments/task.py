"""What a model is to learn: its loss and metrics, and the form in which it takes a batch."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.conversion.copying import Copier
from keras_ordinal.experiments.data import Data, splits
from keras_ordinal.experiments.data.splits import Batch
from keras_ordinal.traversal import walk

_CLASSIFYING_LOSSES = ("crossentropy", "hinge")


@dataclass(frozen=True)
class Task:
    """How all arms are compiled and fed.

    Attributes:
        options: The arguments of `compile`, without the optimizer.
        metrics: The names under which `evaluate` gives single numbers, in its order.
        units: A classifier's number of outputs. None for any other model.
        labels: How a classifier takes them: "given", "indices" or "one-hot".
        threshold: Above this, a single output means class 1.
        first_loss: The loss on a few test samples, before any training.
    """

    options: dict[str, Any]
    metrics: tuple[str, ...] = ()
    units: int | None = None
    labels: str = "given"
    threshold: float = 0.5
    first_loss: float = 0.0

    @classmethod
    def of(cls, original: keras.Model, copy: keras.Model, batch: Batch, data: Data) -> "Task":
        """Read the task from how `original` was compiled, and try it out on its `copy`."""
        output = copy(to_tensors(batch[0]), training=False)
        loss = original.loss if original.compiled else None
        task = _classify(cls({"loss": loss}), copy, output, data, original.compiled)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About lambdas, which nobody will load from this.
            config = original.get_compile_config() or {}
        plain = {key: config[key] for key in ("loss_weights", "run_eagerly") if config.get(key)}
        options = task.options | keras.saving.deserialize_keras_object(plain)
        task = replace(task, options=options)._fit_labels(copy, batch, output, data)
        x, y, weights = task.tensors(batch)
        if config.get("metrics") or config.get("weighted_metrics"):
            # Only once they have been used does a model list its metrics.
            original.compute_metrics(x, y, output, weights)
            options |= _live_metrics(original, config)
            original.reset_metrics()
        task.compile(copy, None)
        copy.compute_loss(x, y, output, weights)
        results = copy.compute_metrics(x, y, output, weights)
        return replace(task, metrics=tuple(name for name in results if is_number(results[name])))

    def compile(self, model: keras.Model, optimizer: Any, with_error: bool = True) -> None:
        """Give `model` its own metrics, since Keras would count on from where shared ones are."""
        copy = Copier(lambda graph: graph)

        def renew(value: Any) -> Any:
            if isinstance(value, keras.Metric):
                value = copy(value)
                value.reset_state()
            return value

        options = keras.tree.map_structure(renew, self.options)
        if self.units and with_error:
            own = keras.tree.flatten(options.get("metrics") or [])
            options["metrics"] = [keras.metrics.MeanMetricWrapper(self._error, "error"), *own]
        # Keras would look at the model's own policy only, and not at its layers'.
        if optimizer and any(layer.compute_dtype == "float16" for layer in walk(model)):
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        model.compile(optimizer, **options)
        if optimizer:
            optimizer.build(model.trainable_variables)

    def feed(self, batch: Batch) -> Batch:
        """Put the labels in the form that the loss takes, and floats in Keras's precision."""

        def reform(y: np.ndarray) -> np.ndarray:
            labels = y.argmax(axis=1) if y.size > len(y) else y.ravel().astype("int32")
            if self.units == 1:
                return labels[:, None].astype("float32")
            if self.labels == "indices":
                return labels.astype("int32")
            return (labels[:, None] == np.arange(self.units or 0)).astype("float32")

        x, y, *weights = batch = keras.tree.map_structure(_narrow, batch)
        return (
            batch if self.labels == "given" else (x, keras.tree.map_structure(reform, y), *weights)
        )

    def tensors(self, batch: Batch) -> tuple[Any, Any, Any]:
        """Return the inputs, targets and weights as a loss or a metric gets them in `fit`."""
        return keras.utils.unpack_x_y_sample_weight(to_tensors(self.feed(batch)))

    def rank(self, y: Tensor, output: Tensor) -> Tensor:
        """Return how many classes come before each true one. Of equal outputs, the first wins."""
        if self.units == 1:
            output = ops.concatenate([ops.zeros_like(output) + self.threshold, output], axis=1)
        is_one_hot = len(y.shape) == 2 and y.shape[1] != 1
        labels = ops.reshape(ops.cast(ops.argmax(y, axis=1) if is_one_hot else y, "int32"), (-1, 1))
        own = ops.take_along_axis(output, labels, axis=1)
        is_before = ops.where(ops.arange(output.shape[1]) < labels, output >= own, output > own)
        return ops.sum(ops.cast(is_before, "int32"), axis=1)

    def describe(self) -> dict[str, Any]:
        """Return what tells this loss from others."""
        losses = keras.tree.flatten(self.options["loss"])
        known = [keras.losses.get(loss) if _is_named(loss) else loss for loss in losses]
        configs = [loss.get_config() for loss in known if isinstance(loss, keras.Loss)]
        ignored = ("name", "axis", "dtype", "fn", "reduction")
        found = {"name": ", ".join(map(_name, known))}
        for key, value in (item for config in configs[:1] for item in config.items()):
            if key not in ignored and value is not None and value is not False:
                found[key] = value
        is_stock = all(getattr(loss, "__module__", "").startswith("keras.") for loss in known)
        if not is_stock or len(known) > 1 or "loss_weights" in self.options:
            # A function can change and keep its name.
            found["first value"] = f"{self.first_loss:.3g}"
        return found

    def _fit_labels(self, model: keras.Model, batch: Batch, output: Any, data: Data) -> "Task":
        """Return this task with the first form of the labels on which its loss works."""
        is_one_form = data.train.shapes[1:] == data.test.shapes[1:]
        forms = ["indices"] if self.units == 1 else ["given"] * is_one_form + ["indices", "one-hot"]
        working, failures = [], []
        for form in forms if self.units else ["given"]:
            task = replace(self, labels=form)
            x, y, weights = task.tensors(batch)
            model.compile(None, **self.options)
            try:
                value = to_numpy(model.compute_loss(x, y, output, weights))
                working.append(replace(task, first_loss=float(value.mean())))
            except Exception as error:  # Each backend has its own for shapes that don't fit.
                failures.append(error)
        if not working:
            shapes = [tuple(y.shape[1:]) for y in keras.tree.flatten(output)]
            raise ValueError(
                f"The loss of '{model.name}' fails on outputs of {shapes} and targets of "
                f"{splits.shapes_of(batch[1])}: {failures[0]}"
            ) from failures[0]
        if data.class_names and not np.isclose(working[0].first_loss, working[-1].first_loss):
            raise ValueError(
                f"The loss of '{model.name}' takes both class indices and one-hot labels, with "
                "different results. Pass arrays or a pipeline, with the labels that it means."
            )
        return working[0]

    def _error(self, y: Tensor, output: Tensor) -> Tensor:
        return ops.cast(self.rank(y, output) > 0, "float32")


def is_number(value: Any) -> bool:
    return not len(getattr(value, "shape", ()))


def to_numpy(x: Tensor) -> np.ndarray:
    return ops.convert_to_numpy(ops.cast(x, "float32"))


def to_tensors(arrays: Any) -> Any:
    return keras.tree.map_structure(
        lambda x: ops.convert_to_tensor(_narrow(x), "string" if x.dtype == object else None), arrays
    )


def _narrow(x: np.ndarray) -> np.ndarray:
    if x.dtype == "int64" and keras.backend.backend() == "jax":
        return x.astype("int32")  # JAX would do so too, with a warning.
    return x.astype(keras.config.floatx(), copy=False) if x.dtype.kind == "f" else x


def _classify(task: Task, model: keras.Model, output: Any, data: Data, is_compiled: bool) -> Task:
    """Return `task` as a classifier's if it is one, with a cross-entropy if it has no loss."""
    first, *others = keras.tree.flatten(output)
    labels, loss = data.labels, keras.tree.flatten(task.options["loss"])[0]
    if labels is None or others or len(first.shape) != 2:
        if is_compiled:
            return task
        raise ValueError(
            f"Compile '{model.name}' with its loss. Only a classifier can do without: one output, "
            "and one class index (0, 1, ...) or one-hot row a sample."
        )
    units, classes, last = first.shape[1], data.classes or 0, _last_activation(model)
    # Indices made from names mean nothing unless every class is there.
    fits = max(units, 2) == classes if data.class_names else max(units, 2) >= classes
    name = _name(loss).lower().replace("_", "")
    if is_compiled and not data.class_names and not any(w in name for w in _CLASSIFYING_LOSSES):
        if not fits or (units == 1 and last is not keras.activations.sigmoid):
            return task  # A regression on whole numbers.
    elif not fits:
        hint = "" if is_compiled else " If it is no classifier, compile it with its loss."
        if labels.min() == 1 and classes == max(units, 2) + 1:
            raise ValueError(
                f"The labels of '{data.name}' start at 1 and end at {classes - 1}. For the outputs "
                f"of '{model.name}' they must start at 0: subtract 1."
            )
        raise ValueError(
            f"Model '{model.name}' must give one output for each of the {classes} classes of "
            f"'{data.name}', or one for two classes. It gives {units}.{hint}"
        )
    if np.ptp(data.train.labels) == 0:  # type: ignore[arg-type]
        raise ValueError(f"'{data.name}' needs training samples of two classes or more.")
    if not is_compiled:
        # Logits may all happen to lie between 0 and 1, so the last layer has the first word.
        values, losses = to_numpy(first), keras.losses
        are_logits = last is keras.activations.linear or values.min() < 0 or values.max() > 1
        kind = losses.BinaryCrossentropy if units == 1 else losses.SparseCategoricalCrossentropy
        loss = kind(from_logits=bool(are_logits))
        task = replace(task, options={"loss": loss})
    is_signed = getattr(loss, "from_logits", False) or "hinge" in name
    # Keras lets a sigmoid pass with `from_logits=True`.
    is_signed = is_signed and last is not keras.activations.sigmoid
    return replace(task, units=units, threshold=0.0 if is_signed else 0.5)


def _live_metrics(model: keras.Model, config: dict[str, Any]) -> dict[str, Any]:
    """Return the model's own metric objects, arranged as `compile` got them.

    Its config has the arrangement, but holds a user's functions and classes by name only.
    """
    unused = [metric for holder in model.metrics for metric in getattr(holder, "metrics", ())]

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower())  # Keras respells a function's name.

    def revive(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(revive, value))
        if not isinstance(value, dict):
            return value
        if "class_name" not in value:
            return {key: revive(item) for key, item in value.items()}
        own = value["config"]
        if value["class_name"] == "__tuple__":
            return revive(own["value"])
        name = own.rpartition(">")[2] if isinstance(own, str) else own.get("name", "lambda")
        match = next((metric for metric in unused if letters(metric.name) == letters(name)), None)
        if match is None:
            return keras.saving.deserialize_keras_object(value)
        unused.remove(match)
        return match

    return {key: revive(config.get(key)) for key in ("metrics", "weighted_metrics")}


def _is_named(loss: Any) -> bool:
    # These two stand for whichever cross-entropy suits the shapes.
    return isinstance(loss, str) and loss.lower() not in ("crossentropy", "ce")


def _name(loss: Any) -> str:
    return loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)


def _last_activation(layer: keras.Layer) -> Any:
    while isinstance(layer, keras.Model):
        layer = layer.layers[-1]
    activation = getattr(layer, "activation", None)
    # A linear layer with no weights only passes on what came before it.
    return None if activation is keras.activations.linear and not layer.weights else activation
