"""One model's run, through Keras's own `fit`, `evaluate` and `predict`."""

import contextlib
import functools
import itertools
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_ordinal import templates
from keras_ordinal.experiments.data import Data, preprocessing, splits
from keras_ordinal.experiments.data.splits import Batch, Split
from keras_ordinal.experiments.recipes import Recipe
from keras_ordinal.experiments.task import Task, is_number, to_numpy, to_tensors

# The test set is scored in about this many blocks, whose spread shows the luck of its samples.
MIN_BLOCKS, MAX_BLOCKS = 40, 100
_TEST_ORDER = (0, 0)  # Shuffled, since blocks of sorted samples would differ by more than luck.
_TIMING_SECONDS, _MAX_TIMED_STEPS = 0.3, 20

type Batches = Callable[[], Iterable[Batch]]


@dataclass(frozen=True)
class Setup:
    """All that the arms of a study have in common. `pixels` are the inputs to scale."""

    data: Data
    task: Task
    recipe: Recipe
    pixels: tuple[int, ...] = ()

    @functools.cached_property
    def epoch_steps(self) -> int:
        return self.data.train.count_batches(self.recipe.batch_size)

    @property
    def steps(self) -> int:
        return self.recipe.epochs * self.epoch_steps

    @property
    def test_batch_size(self) -> int:
        size = self.recipe.batch_size
        return min(max(size, min(4 * size, 128)), -(-self.data.test.count // MIN_BLOCKS))

    def prepare(self, batch: Batch) -> Batch:
        x, *rest = self.task.feed(batch)
        return preprocessing.scale_inputs(x, self.recipe.scaling, self.pixels), *rest

    def epoch(self, seed: int, epoch: int) -> Iterator[Batch]:
        """Yield batches whose order and augmentation depend on the seed and the epoch alone."""
        recipe, rng = self.recipe, np.random.RandomState([seed, epoch, 1])
        for x, *rest in map(
            self.prepare, self.data.train.batches(recipe.batch_size, (seed, epoch))
        ):
            if recipe.flip or recipe.shift:
                x = preprocessing.augment(x, recipe.flip, recipe.shift, rng)
            yield x, *rest

    def tests(self, key: splits.Key = _TEST_ORDER) -> Iterator[Batch]:
        return map(self.prepare, self.data.test.batches(self.test_batch_size, key))


class Learner:
    """One model with a fresh optimizer, and the record of its run."""

    def __init__(self, model: keras.Model, setup: Setup) -> None:
        self.model, self.setup = model, setup
        self._own = list(model.variables)
        setup.task.compile(model, setup.recipe.optimizer(model, setup.steps))
        _make_repeatable(model)
        self._fresh_optimizer = self.state[len(self._own) :]
        self._train, self._test = _Feed(setup.data.train), _Feed(setup.data.test)
        self._seconds: list[float] = []
        self._begin()

    def restart(self, twin: keras.Model) -> None:
        """Become a new learner for `twin`, which differs only in its variables' values."""
        self.state = [variable.numpy() for variable in twin.variables] + self._fresh_optimizer
        self._begin()

    def _begin(self) -> None:
        self.history: dict[str, list[float]] = {"loss": []}
        self._start = templates.kernels(self.model)

    @property
    def state(self) -> list[np.ndarray]:
        """The weights, the random state of the layers, and the optimizer's variables."""
        return [np.array(v.numpy()) for v in self._own + self.model.optimizer.variables]

    @state.setter
    def state(self, values: list[np.ndarray]) -> None:
        for variable, value in zip(self._own + self.model.optimizer.variables, values, strict=True):
            # A file doesn't know bfloat16, and gives it back as bare bytes.
            variable.assign(value.view(variable.dtype) if value.dtype.kind == "V" else value)

    def fit(
        self,
        batches: Batches,
        steps: int,
        on_step: Callable[[], None] = lambda: None,
        key: tuple[int, ...] = (0,),
    ) -> float:
        """Train on this many batches, and return their mean loss."""
        is_compiled, clock = self.model.train_function is not None, _Clock(on_step)
        # Not before `fit`, which the first time draws random numbers as it builds the metrics.
        seeder = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: reseed(*key))
        options = {"steps_per_epoch": steps, "shuffle": False, "verbose": 0}
        self.model.fit(self._train(batches), callbacks=[seeder, clock], **options)
        if is_compiled:
            self._seconds.append(clock.seconds / steps)
        return self._finite(self.model.history.history["loss"][0])

    def test(self, is_last: bool) -> None:
        """Add the test set's metrics to the history. The last time, score its blocks too."""
        steps = self.setup.data.test.count_batches(self.setup.test_batch_size)
        blocks = _Blocks(steps)
        options = {"steps": steps, "callbacks": [blocks] * is_last, "verbose": 0}
        self.model.evaluate(self._test(self.setup.tests), return_dict=True, **options)
        totals = self._read_metrics()
        self._finite(totals[0])
        for name, value in zip(self.setup.task.metrics, totals, strict=True):
            self.history.setdefault(f"val_{name}", []).append(float(value))
        if is_last:
            rows = self._jackknife(totals, blocks.states)
            self._scores = dict(zip(self.setup.task.metrics, rows, strict=True))

    def result(self) -> dict[str, Any]:
        """Return the fields of a `Run`, but for its seed."""
        kernels = templates.kernels(self.model)
        moved = {
            name: float(np.abs(weights - self._start[name]).sum(axis=0).mean() / 2)
            for name, weights in kernels.items()
        }
        fields = {"history": self.history, "kernels": kernels, "moved": moved}
        fields |= {"parameters": self.model.count_params(), "scores": self._scores}
        fields |= self._rank_classes() if self.setup.task.units else {}
        return fields | {"step_seconds": self.step_seconds() if self.history["loss"] else 0.0}

    def step_seconds(self) -> float:
        """Return the time of a step once it is compiled. This may take a few, and undo them."""
        if not self._seconds:
            state, batch = self.state, next(self.setup.epoch(0, 0))
            while not self._seconds:
                self.fit(lambda: [batch], 1)
            steps = int(np.clip(_TIMING_SECONDS / self._seconds.pop(), 1, _MAX_TIMED_STEPS))
            self.fit(lambda: [batch] * steps, steps)
            self.state = state
        return statistics.median(self._seconds)

    def _read_metrics(self) -> np.ndarray:
        results = self.model.get_metrics_result().values()
        return np.array([to_numpy(value) for value in results if is_number(value)], "float64")

    def _jackknife(self, totals: np.ndarray, states: list[list[np.ndarray]]) -> np.ndarray:
        """Return each metric's value in each block, from what leaving the block out does to it.

        Unlike a block's own AUC or IoU, these have the mean and the spread of the whole set's.
        It takes a metric's variables to be sums over the batches, as those of Keras's are.
        """
        without = []
        for before, after in itertools.pairwise([[0 * total for total in states[-1]], *states]):
            for i, variable in enumerate(self.model.metrics_variables):
                variable.assign(states[-1][i] - (after[i] - before[i]))
            without.append(self._read_metrics())
        self.model.reset_metrics()
        return (totals + (len(states) - 1) * (np.mean(without, axis=0) - without)).T

    def _rank_classes(self) -> dict[str, np.ndarray]:
        found = [
            (splits.class_indices(y), keras.tree.flatten(self.model.predict_on_batch(x))[0])
            for x, y, *_ in self.setup.tests(None)
        ]
        labels, outputs = map(np.concatenate, zip(*found, strict=True))
        ranks = self.setup.task.rank(*to_tensors((labels, outputs.astype("float32"))))
        return {"labels": labels, "ranks": keras.ops.convert_to_numpy(ranks)}

    def _finite(self, loss: float) -> float:
        if not np.isfinite(loss):
            raise ValueError(
                f"The loss of '{self.model.name}' is not finite in epoch "
                f"{len(self.history['loss']) + 1}. Check the inputs' scaling, or lower the "
                "learning rate."
            )
        return float(loss)


class _Feed:
    """Hands batches to Keras. On TensorFlow it would take their shapes from the first two."""

    def __init__(self, split: Split) -> None:
        self._shapes, self._dataset = split.shapes, None

    def __call__(self, batches: Batches) -> Any:
        if keras.backend.backend() != "tensorflow":
            return (batch for batch in batches())
        import tensorflow as tf

        self._batches = batches
        if self._dataset is None:
            first = next(iter(batches()))
            specs = [
                tf.TensorSpec((None, *(shape if None in shape else x.shape[1:])), x.dtype)
                for x, shape in zip(keras.tree.flatten(first), self._shapes, strict=True)
            ]
            signature = keras.tree.pack_sequence_as(first, specs)
            options = tf.data.Options()
            options.autotune.enabled = False  # The end of each epoch would wait for its thread.
            self._dataset = (
                tf.data.Dataset.from_generator(lambda: self._batches(), output_signature=signature)
                .prefetch(2)
                .with_options(options)
            )
        return self._dataset


class _Clock(keras.callbacks.Callback):
    """Has no hook after a step, for which Keras would wait for the device."""

    def __init__(self, on_step: Callable[[], None]) -> None:
        super().__init__()
        self._on_step = on_step

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if not batch:
            self._start = time.perf_counter()
        self._on_step()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.seconds = time.perf_counter() - self._start


class _Blocks(keras.callbacks.Callback):
    """Keeps the metrics' variables as they are after each block of test batches."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self._ends = {*np.linspace(0, steps, min(steps, MAX_BLOCKS) + 1).round()}
        self.states: list[list[np.ndarray]] = []

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch + 1 in self._ends:
            self.states.append([np.array(v.numpy()) for v in self.model.metrics_variables])


def reseed(*key: int) -> None:
    """Seed the global generators, from which a user's pipeline or PyTorch layer may draw."""
    seed = int(np.random.RandomState(key).randint(2**31))
    if keras.backend.backend() == "torch":
        return keras.utils.set_random_seed(seed)
    # Keras would seed TensorFlow too, which then throws its compiled steps away.
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


@contextlib.contextmanager
def repeatable_kernels() -> Iterator[None]:
    """On a GPU, the same step gives the same numbers twice only if the backend is told to."""
    with contextlib.ExitStack() as stack:
        if keras.backend.backend() == "tensorflow" and has_gpu():
            import tensorflow as tf

            tf.config.experimental.enable_op_determinism()  # It has no public way back.
        elif keras.backend.backend() == "torch":
            import torch

            if torch.cuda.is_available() and not torch.are_deterministic_algorithms_enabled():
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                torch.use_deterministic_algorithms(True, warn_only=True)
                stack.callback(torch.use_deterministic_algorithms, False)
        yield


def _make_repeatable(model: keras.Model) -> None:
    """JAX can be told only as it compiles, so compile the step here in place of Keras."""
    if keras.backend.backend() == "jax" and model.jit_compile and has_gpu():
        import jax

        model.jit_compile = False
        jit = functools.partial(jax.jit, compiler_options={"xla_gpu_deterministic_ops": True})
        model.train_step = jit(model.train_step, donate_argnums=0)
        model.test_step = jit(model.test_step, donate_argnums=0)
        model.predict_step = jit(model.predict_step)


def has_gpu() -> bool:
    devices = keras.distribution.list_devices()
    return any(not device.lower().startswith("cpu") for device in devices)
