"""A step of `compare` against a step of `fit` on arrays: python -m benchmarks.compare_step

Both train the classic model with the same optimizer, on the current backend, in turns. `fit` gets
scaled arrays and counts the accuracy. `compare` scales each batch itself, and augments it where
the recipe says so. Its time includes starting and ending the epoch.
"""

import argparse
import time

import keras
import numpy as np

from benchmarks import timing
from keras_ordinal.experiments import arms
from keras_ordinal.experiments.paired import Experiment

CASES = {"baseline2": ((28, 28, 1), 50), "a_lenet5_b": ((32, 32, 3), 12)}  # shape, steps an epoch
ROUNDS = 7


class Clock(keras.callbacks.Callback):
    """Times the steps alone: on TensorFlow, `fit` then waits long for its iterator to close."""

    async_safe = True  # Or `fit` would wait for the device after each step.

    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def on_epoch_begin(self, epoch, logs=None):
        self.start = time.perf_counter()

    def on_train_batch_end(self, batch, logs=None):
        if batch + 1 == self.steps:
            self.seconds = time.perf_counter() - self.start


def measure(name, shape, steps):
    subject, rng = arms.resolve(name, {}, None, from_scratch=True), np.random.default_rng(0)
    size = subject.recipe.batch_size
    x, y = (
        rng.integers(256, size=(steps * size, *shape), dtype="uint8"),
        np.arange(steps * size) % 10,
    )
    experiment = Experiment(subject, ((x, y), (x[:10], y[:10])))
    learner, model = experiment.learner("classic", 0), experiment.arms.build("classic", 0)
    optimizer = subject.recipe.optimizer(model, experiment.setup.steps)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    scaled = np.float32(x / 255)
    clock = Clock(steps)

    def by_fit():
        model.fit(scaled, y, size, callbacks=[clock], verbose=0)
        return clock.seconds

    def by_compare():
        return timing.seconds(lambda: learner.fit(lambda: experiment.setup.epoch(0, 0), steps))

    _, *rounds = [(by_fit(), by_compare()) for _ in range(1 + ROUNDS)]
    fit, ours = (1000 * np.median(rounds, axis=0) / steps).round(2).tolist()
    return {"case": name, "fit": fit, "compare": ours}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", help="a folder for the results, as JSON")
    out = parser.parse_args().out
    rows = [measure(name, *case) for name, case in CASES.items()]
    print(*rows, sep="\n")
    if out:
        timing.save(f"{timing.BACKEND}-compare", rows, out)
