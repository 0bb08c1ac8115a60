"""Measure the peak memory of forward plus backward, as a multiple of the input's size.

python -m benchmarks.memory
"""

import argparse
import math
import multiprocessing
import resource

import keras
import numpy as np
import psutil

import keras_ordinal as ko
from benchmarks import timing
from benchmarks.cases import Case

# 100 to 400 MB each, so that the compiler's own memory counts for little.
CASES = [
    Case((3200, 32, 32, 32), 2),
    Case((3200, 31, 31, 32), 2, padding="same"),
    Case((720, 33, 33, 128), 3),
    Case((400, 32, 32, 256), 4),
    Case((400, 32, 32, 256), 8),
    Case((400, 32, 32, 256), 16),
    Case((400, 32, 32, 256), 32),
    Case((1000, 7, 7, 2048)),
    Case((320, 100, 100, 32)),
    *(Case((64, 40, 40, 256), 5, 1, "same", mode=mode) for mode in ("default", "unknown size")),
]


def extra_inputs(case, rival):
    """Return the rise of the process's peak, which includes the output and the gradients."""
    layers = case.layers()
    for shape in [(1, *case.shape[1:]), case.shape]:
        # Not random: TensorFlow would keep the draw's freed buffers, and hide their reuse.
        x, dy = map(keras.ops.ones, (shape, layers["max"].compute_output_shape(shape)))
        step = timing.make_step(layers[rival], x, dy, case.mode)
        before = psutil.Process().memory_info().rss
        step()
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Linux counts in KiB.
    return round((peak - before) / (4 * math.prod(case.shape)), 2)


def megabytes_kept(ordinal, models=7):
    """Return what stays for each model that is built, trained and dropped, after the first."""
    x, y, held = np.zeros((64, 28, 28, 1), "float32"), np.zeros(64), []
    for _ in range(models + 1):
        model = ko.models.baseline2(ordinal, pooling="max")
        model.compile("adam", "sparse_categorical_crossentropy")
        model.fit(x, y, verbose=0)
        del model
        keras.backend.clear_session()
        held.append(psutil.Process().memory_info().rss)
    return round((held[-1] - held[0]) / models / 1e6, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", help="a folder for the results, as JSON")
    arguments = parser.parse_args()
    rows = []
    # A peak never falls, so each measurement gets a process of its own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case in CASES:
            peaks = {rival: pool.apply(extra_inputs, (case, rival)) for rival in ("ours", "max")}
            rows.append({"case": str(case), "extra_inputs": peaks})
            print(f"{case!s:32} {peaks} times the input", flush=True)
        kept = {rival: pool.apply(megabytes_kept, [rival == "ours"]) for rival in ("ours", "max")}
        print(f"MB kept for each dropped model: {kept}")
    if arguments.out:
        timing.save(f"{timing.BACKEND}-dropped", [{"megabytes": kept}], arguments.out)
        timing.save(f"{timing.BACKEND}-memory", rows, arguments.out)


if __name__ == "__main__":
    main()
