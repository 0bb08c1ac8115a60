"""Time a step of `fit` and `predict` on the MNIST networks, with ordinal and with max pooling.

python -m benchmarks.models
"""

import argparse
import time

import keras
import numpy as np

import keras_ordinal as ko
from benchmarks import timing

STEPS, ROUNDS = 40, 12


class Laps(keras.callbacks.Callback):
    """Times each step from the end of the last one.

    A whole call would also count the closing of its tf.data iterator, which can wait for as
    long again as the work took.
    """

    def __init__(self):
        super().__init__()
        self.laps = []

    def lap(self, batch, logs=None):
        now = time.perf_counter()
        if batch:
            self.laps.append(now - self.last)
        self.last = now

    on_train_batch_end = on_predict_batch_end = lap


def step_times(models, method, data, batch_size):
    clocks = {name: Laps() for name in models}
    for _ in range(ROUNDS):
        for name, model in models.items():
            options = {"batch_size": batch_size, "callbacks": [clocks[name]], "verbose": 0}
            getattr(model, method)(*data, **options)
    return {name: round(1000 * np.median(clock.laps), 3) for name, clock in clocks.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[32, 128])
    parser.add_argument("--out", help="a folder for the results, as JSON")
    arguments = parser.parse_args()
    rng, rows = np.random.default_rng(0), []
    for build in (ko.models.baseline, ko.models.baseline2, ko.models.lenet5):
        for batch_size in arguments.batch_sizes:
            x = rng.random((STEPS * batch_size, 28, 28, 1), "float32")
            y = rng.integers(0, 10, len(x))
            models = {"ours": build(ordinal=True, pooling="max"), "max": build(pooling="max")}
            for model in models.values():
                model.compile("adam", keras.losses.SparseCategoricalCrossentropy())
            row = {"case": f"{build.__name__}, batch {batch_size}"}
            for method, data in [("fit", (x, y)), ("predict", (x,))]:
                times = row[method] = step_times(models, method, data, batch_size)
                ratio = times["ours"] / times["max"]
                shown = ", ".join(f"{name} {ms} ms" for name, ms in times.items())
                print(f"{row['case']:22} {method:8} {shown}: {ratio:.2f} times max", flush=True)
            rows.append(row)
    if arguments.out:
        timing.save(f"{timing.BACKEND}-models", rows, arguments.out)


if __name__ == "__main__":
    main()
