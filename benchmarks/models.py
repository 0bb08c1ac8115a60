"""Time `fit` and `predict` on the MNIST networks, with ordinal and with max pooling.

python -m benchmarks.models
"""

import argparse
import functools

import keras
import numpy as np

import keras_ordinal as ko
from benchmarks import timing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[32, 128])
    parser.add_argument("--out", help="a folder for the results, as JSON")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    x, y = rng.random((6400, 28, 28, 1), "float32"), rng.integers(0, 10, 6400)
    rows = []
    for build in (ko.models.baseline, ko.models.baseline2, ko.models.lenet5):
        for batch_size in arguments.batch_sizes:
            models = {"ours": build(ordinal=True, pooling="max"), "max": build(pooling="max")}
            for model in models.values():
                model.compile("adam", keras.losses.SparseCategoricalCrossentropy())
            row = {"case": f"{build.__name__}, batch {batch_size}"}
            for method, data in [("fit", (x, y)), ("predict", (x,))]:
                options = {"batch_size": batch_size, "verbose": 0}
                calls = {
                    name: functools.partial(getattr(model, method), *data, **options)
                    for name, model in models.items()
                }
                times = row[method] = timing.interleave(calls)
                ratio = times["ours"] / times["max"]
                print(f"{row['case']:22} {method:8} {times} ms: {ratio:.2f} times max", flush=True)
            rows.append(row)
    if arguments.out:
        timing.save(f"{timing.BACKEND}-models", rows, arguments.out)


if __name__ == "__main__":
    main()
