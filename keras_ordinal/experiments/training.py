"""One seeded training run."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np

from keras_ordinal import templates
from keras_ordinal.experiments import batches
from keras_ordinal.experiments.data import Data
from keras_ordinal.experiments.recipes import Recipe


@dataclass(frozen=True)
class Run:
    """What one model did under one seed.

    Attributes:
        history: `loss`, `val_loss` and `val_error` after each epoch. `val_` is the test set,
            which is only reported: nothing is chosen on it.
        step_seconds: The median time of a training step.
        kernels: Each ordinal layer's final weights.
    """

    history: dict[str, list[float]]
    parameters: int
    step_seconds: float
    kernels: dict[str, np.ndarray]

    @property
    def test_error(self) -> float:
        return self.history["val_error"][-1]


class _Clock(keras.callbacks.Callback):
    def __init__(self, on_step: Callable[[], None]) -> None:
        super().__init__()
        self.on_step = on_step
        self.durations: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: dict | None = None) -> None:
        self.durations.append(-time.perf_counter())

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self.durations[-1] += time.perf_counter()
        self.on_step()


def compile_model(model: keras.Model, recipe: Recipe, steps: int) -> None:
    """Compile a softmax classifier for a run of `steps` steps."""
    model.compile(
        recipe.optimizer(model, steps),
        keras.losses.SparseCategoricalCrossentropy(),
        metrics=[keras.metrics.SparseCategoricalAccuracy("accuracy")],
    )


def train(
    model: keras.Model,
    data: Data,
    recipe: Recipe,
    epochs: int,
    seed: int,
    on_step: Callable[[], None] = lambda: None,
) -> Run:
    steps, clock = batches.steps_per_epoch(len(data.y_train), recipe), _Clock(on_step)
    compile_model(model, recipe, steps * epochs)
    logs = model.fit(
        batches.for_training(data.x_train, data.y_train, recipe, epochs, seed),
        validation_data=batches.for_evaluation(data.x_test, data.y_test, recipe),
        epochs=epochs,
        steps_per_epoch=steps,
        shuffle=False,
        callbacks=[clock],
        verbose=0,
    ).history
    if not np.isfinite(logs["loss"]).all():
        raise ValueError(f"The loss of '{model.name}' is not finite under seed {seed}.")
    tests = len(data.y_test)
    # Whole numbers of mistakes, without float32's noise.
    errors = [round((1 - accuracy) * tests) / tests for accuracy in logs["val_accuracy"]]
    history = {"loss": logs["loss"], "val_loss": logs["val_loss"], "val_error": errors}
    step_seconds = statistics.median(clock.durations)
    return Run(history, model.count_params(), step_seconds, templates.kernels(model))
