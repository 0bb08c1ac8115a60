"""The paired experiment: the same network, start and batches, with different poolings."""

import gc
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np

from keras_ordinal import _arguments
from keras_ordinal.experiments import arms, training
from keras_ordinal.experiments import data as datasets
from keras_ordinal.experiments.data import Data, preprocessing, splits
from keras_ordinal.experiments.data.splits import Batch
from keras_ordinal.experiments.recipes import Recipe
from keras_ordinal.experiments.rivals import Rival
from keras_ordinal.experiments.task import Task, to_numpy
from keras_ordinal.ops.mixed import FORMS
from keras_ordinal.traversal import walk

PRECISIONS = ("mixed_bfloat16", "mixed_float16")
# A run saves its state after an epoch, unless it did so less than this long ago.
SECONDS_BETWEEN_SAVES = 20
# A pipeline's batches are held until each arm has trained on them, this much at a time.
MAX_SHARED_BYTES = 2**28
_PROBE_SAMPLES = 64

# For each arm in training, its history and its state.
type Progress = dict[str, tuple[dict[str, list[float]], list[np.ndarray]]]


class Experiment:
    """A model, its data and its recipe. What can be refused is refused here, before any training.

    Attributes:
        settings: All that decides a run's result, apart from its arm and its seed.
        notes: What was understood, and what a reader of the results should know.
    """

    def __init__(
        self,
        subject: arms.Subject,
        source: Any,
        recipe: Recipe | None = None,
        scaling: str | None = None,
        image_size: Any = None,
        layers: Any = None,
        precision: str | None = None,
        form: str = "full",
        start: str | None = None,
    ) -> None:
        recipe = recipe or subject.recipe
        _arguments.one_of("scaling", scaling or "raw", preprocessing.SCALINGS)
        _arguments.one_of("form", form, FORMS)
        self.precision = precision and _arguments.one_of("precision", precision, PRECISIONS)
        if image_size is not None:
            image_size = _arguments.positive_ints("image_size", image_size, 2)
        wanted = datasets.Wanted(subject.input_shapes, image_size)
        self.subject, self.data = subject, datasets.load(source, wanted, recipe.batch_size)
        self._learners: dict[str, training.Learner] = {}
        data, batch = self.data, self.data.test.first(_PROBE_SAMPLES)
        _require_fit(subject, data, recipe, batch)
        original, classic = subject.original(data), subject.classic(data, 0)

        chosen, pixels = _choose_scaling(scaling, recipe.scaling, classic, batch[0])
        # A loss that wants one-hot rows would take as many indices as there are outputs.
        few = np.arange(3 if classic.outputs[0].shape[-1] == 2 else 2) % splits.count_samples(batch)
        x, *targets = splits.take(batch, few)
        x = preprocessing.scale_inputs(x, chosen, pixels)
        task = Task.of(original, classic, (x, *targets), data)
        if pixels and not scaling:
            _require_no_guess(subject, classic, task, batch, pixels)
        self.arms = arms.Arms(subject, data, task.feed((x, *targets))[0], layers, form, start)
        self.notes = [*data.notes, *_describe_classes(data), *self.arms.notes]

        size = data.train.batch_size or recipe.batch_size
        recipe = replace(recipe, scaling=chosen, batch_size=size)
        self.setup = training.Setup(data, task, recipe, tuple(pixels))
        self.has_weighted_tests = len(batch) > 2
        # A layer of the user's may draw from `tf.random`, whose state hides in the graph.
        self._can_restart = subject.is_alike_under_all_seeds and (
            keras.backend.backend() != "tensorflow" or all(map(_is_known, walk(classic)))
        )
        settings = {
            "model": {"name": subject.name, "identity": subject.identity(data)},
            "pooling": subject.pooling,
            "layers": self.arms.choice,
            "form": form,
            "start": self.arms.start,
            "fine_tuned": subject.trained is not None,
            "loss": task.describe(),
            "data": {
                "name": data.name,
                "shape": data.shape,
                "train_samples": data.train.count,
                "test_samples": data.test.count,
                "held_out": data.is_held_out,
                "fingerprints": [data.train.fingerprint, data.test.fingerprint],
            },
            "recipe": asdict(recipe),
            "backend": keras.backend.backend(),
            "precision": precision,
        }
        self.settings = json.loads(json.dumps(settings, default=_as_json))  # as they are stored

    def learner(self, arm: str, seed: int) -> training.Learner:
        """Return one at the start of its run. Where they can, seeds share one compiled step."""
        model = self.arms.build(arm, seed)
        if arm in self._learners and self._can_restart:
            self._learners[arm].restart(model)
        else:
            if self._learners.pop(arm, None):
                gc.collect()  # Models hold cycles, and may be large.
            if self.precision:
                _lower_precision(model, self.precision)
            self._learners[arm] = training.Learner(model, self.setup)
        return self._learners[arm]

    def untouched(self) -> dict[str, Any]:
        learner = self.learner("classic", 0)
        learner.test(is_last=True)
        return learner.result()

    def groups(self, names: Sequence[str]) -> list[Sequence[str]]:
        """Return the arms that must train together: all, if their batches can't be drawn twice."""
        return [[arm] for arm in names] if self.data.train.is_repeatable else [names]

    def run(
        self,
        names: Sequence[str],
        seed: int,
        saved: Progress | None = None,
        save: Callable[[Progress], None] | None = None,
        on_step: Callable[[], None] = lambda: None,
    ) -> dict[str, training.Learner]:
        """Train one of the `groups` to the end, from the start or from what was `saved`."""
        learners = {arm: self.learner(arm, seed) for arm in names}
        for arm, (history, state) in (saved or {}).items():
            learners[arm].history, learners[arm].state = history, state
        epochs, last_save = self.setup.recipe.epochs, time.monotonic()
        for epoch in range(len(learners[names[0]].history["loss"]), epochs):
            losses: dict[str, list[float]] = {arm: [] for arm in names}
            training.reseed(seed, epoch)
            shares = []
            for part, (batches, steps, samples) in enumerate(self._parts(seed, epoch)):
                shares.append(samples)
                for arm, learner in learners.items():
                    losses[arm].append(learner.fit(batches, steps, on_step, (seed, epoch, part)))
            for arm, learner in learners.items():
                training.reseed(seed, epoch)
                learner.test(is_last=epoch + 1 == epochs)
                learner.history["loss"].append(float(np.average(losses[arm], weights=shares)))
            is_due = time.monotonic() - last_save >= SECONDS_BETWEEN_SAVES
            if save and is_due and epoch + 1 < epochs:
                save({arm: (learner.history, learner.state) for arm, learner in learners.items()})
                last_save = time.monotonic()
        return learners

    def seconds_per_run(self, arm: str) -> float:
        # A test sample costs about a third of a training sample.
        share_of_tests = self.data.test.count / self.data.train.count / 3
        return self.learner(arm, 0).step_seconds() * self.setup.steps * (1 + share_of_tests)

    def _parts(self, seed: int, epoch: int) -> Iterator[tuple[training.Batches, int, int]]:
        """Cut an epoch into what can be drawn once an arm, with the steps and samples of each."""
        setup = self.setup
        if self.data.train.is_repeatable:
            yield lambda: setup.epoch(seed, epoch), setup.epoch_steps, self.data.train.count
            return
        batches = setup.epoch(seed, epoch)
        while held := _hold(batches):
            yield held.copy, len(held), sum(map(splits.count_samples, held))


def _hold(batches: Iterator[Batch]) -> list[Batch]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += sum(array.nbytes for array in keras.tree.flatten(batch))
        if size >= MAX_SHARED_BYTES:
            break
    return held


def _lower_precision(model: keras.Model, precision: str) -> None:
    """Set every layer's policy but the last's, whose probabilities need their digits."""
    last = model
    while isinstance(last, keras.Model):
        last = last.layers[-1]
    for layer in walk(model):
        is_spared = layer is last or isinstance(
            layer, keras.Model | keras.layers.InputLayer | Rival
        )
        if layer.dtype_policy.name == "float32" and not is_spared:
            layer.dtype_policy = precision


def _choose_scaling(
    asked: str | None, default: str, model: keras.Model, x: Any
) -> tuple[str, list[int]]:
    """Return the scaling for the batch `x`, and the positions of the inputs that get it."""
    inputs, pixels = keras.tree.flatten(x), _find_pixels(model, x)
    if asked is None:
        suits = all(preprocessing.suits(default, inputs[i]) for i in pixels)
        return (default if suits else "signed") if pixels else "raw", pixels
    if asked != "raw" and not pixels:
        first = inputs[0]
        if len(inputs) > 1 or first.dtype == object or first.min() < 0 or first.max() <= 1:
            span = "" if first.dtype == object else f" from {first.min():.3g} to {first.max():.3g}"
            raise ValueError(
                f"Scaling '{asked}' is for pixels from 0 to 255, and these inputs run{span}. "
                "Leave it out to use them as they are."
            )
        pixels = [0]
    if unfit := [inputs[i].shape[1:] for i in pixels if not preprocessing.suits(asked, inputs[i])]:
        raise ValueError(f"Scaling '{asked}' needs RGB images. These are {unfit[0]}.")
    return asked, pixels


def _find_pixels(model: keras.Model, x: Any) -> list[int]:
    """Return the positions of the inputs that may be pixels from 0 to 255."""
    inputs = keras.tree.flatten(x)
    # Tokens are small whole numbers too.
    has_tokens = any(isinstance(layer, keras.layers.Embedding) for layer in walk(model))
    least_axes = 4 if has_tokens or len(inputs) > 1 else 2
    return [
        i
        for i, own in enumerate(inputs)
        if own.ndim >= least_axes and preprocessing.may_be_pixels(own)
    ]


def _require_no_guess(
    subject: arms.Subject, model: keras.Model, task: Task, batch: Batch, pixels: list[int]
) -> None:
    """Ask for the scaling, unless the inputs are surely pixels and the model is new and plain."""
    inputs = [keras.tree.flatten(batch[0])[i] for i in pixels]
    is_new = isinstance(subject, arms.Built) and not _preprocesses(model)
    if is_new and all(map(preprocessing.are_pixels, inputs)):
        return
    options = []
    for name, (meaning, _) in preprocessing.SCALINGS.items():
        if all(preprocessing.suits(name, own) for own in inputs):
            if subject.trained:
                scaled = preprocessing.scale_inputs(batch[0], name, pixels)
                x, y, weights = task.tensors((scaled, *batch[1:]))
                output = model(x, training=False)
                meaning += f"; loss {to_numpy(model.compute_loss(x, y, output, weights)):.3g}"
            options.append(f"{name} ({meaning})")
    measured = f" The losses are its own on {len(inputs[0])} samples." * bool(subject.trained)
    raise ValueError(
        f"The inputs may be pixels from 0 to 255. Say how '{subject.name}' wants them scaled, with "
        f"`scaling` (--scaling): {', '.join(options)}.{measured}"
    )


def _preprocesses(model: keras.Model) -> bool:
    """Whether anything that might scale comes before the first convolution."""
    layers = keras.layers
    for step in getattr(model, "operations", model.layers):
        if isinstance(step, keras.Model):
            if _preprocesses(step):
                return True
        elif not _is_known(step) or isinstance(step, layers.Normalization | layers.Rescaling):
            return True
        if any(weight.ndim > 1 for weight in step.weights):
            return False
    return False


def _is_known(step: keras.Operation) -> bool:
    """Whether it is a layer of Keras's or ours, which runs no code of the user's."""
    is_stock = type(step).__module__.startswith(("keras.", "keras_ordinal."))
    return is_stock and isinstance(step, keras.Layer) and not isinstance(step, keras.layers.Lambda)


def _require_fit(subject: arms.Subject, data: Data, recipe: Recipe, batch: Batch) -> None:
    train = data.train.first(1)
    forms = [
        [(x.ndim, x.dtype == "uint8") for x in keras.tree.flatten(b[0])] for b in (train, batch)
    ]
    if forms[0] != forms[1]:
        raise ValueError(
            "Training and test inputs must have the same axes, and be both uint8 or neither. "
            f"Received: {_kinds(train[0])} and {_kinds(batch[0])}"
        )
    wanted = subject.input_shapes
    is_unfit = len(wanted) == 1 and (
        len(wanted[0]) != len(data.shape)
        or any(a and a != b for a, b in zip(wanted[0], data.shape, strict=True))
    )
    if is_unfit or (len(forms[0]) < len(wanted) and not isinstance(batch[0], dict)):
        given = data.shape if len(forms[0]) == 1 else _kinds(batch[0])
        raise ValueError(
            f"'{subject.name}' takes inputs of {', '.join(map(str, wanted))}, and '{data.name}' "
            f"has {given}."
        )
    is_image = isinstance(batch[0], np.ndarray) and batch[0].ndim == 4
    has_maps = any(y.ndim > 2 for y in keras.tree.flatten(batch[1]))
    if (recipe.flip or recipe.shift) and (not is_image or has_maps):
        raise ValueError(
            "Flips and shifts need one image a sample, and targets that need not move with it. "
            f"Received: {_kinds(batch)}"
        )


def _describe_classes(data: Data) -> list[str]:
    if not data.class_names or data.train.labels is None:
        return []
    counts = np.bincount(data.train.labels, minlength=len(data.class_names))
    shown = [f"{name!r} {count:,}" for name, count in zip(data.class_names, counts, strict=True)]
    listed = ", ".join(shown[:10]) + ", ..." * (len(shown) > 10)
    return [f"The classes in the order of the outputs, with their training samples: {listed}."]


def _kinds(arrays: Any) -> str:
    return ", ".join(f"{x.dtype} {x.shape[1:]}" for x in keras.tree.flatten(arrays))


def _as_json(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else repr(value)
