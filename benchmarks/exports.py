"""Time exported files beside the classic model's, and give their sizes and their arenas.

python -m benchmarks.exports make FOLDER
python -m benchmarks.exports time FOLDER --out results/speed
"""

import argparse
import functools
import json
from pathlib import Path

import keras
import numpy as np

import keras_ordinal as ko
from benchmarks import runtimes, serving, timing
from benchmarks.cases import Case
from benchmarks.tiny_models import MODELS
from keras_ordinal.ops.backend.export import pool_for_export
from keras_ordinal.ops.regions import Regions

LAYERS = [
    Case((1, 56, 56, 64), 2),
    Case((1, 57, 57, 64), 3, 2),
    Case((1, 7, 7, 512)),
    Case((1, 25, 5, 64)),
    # No choice in the exported graphs was made on these.
    Case((1, 24, 24, 16), 3, 1, "same"),
    Case((1, 30, 30, 8), 5, 2),
    Case((1, 10, 9, 40)),
]


class TopKPooling(ko.GlobalOrdinalPooling2D):
    """Global pooling by the runtimes' own sort, which LiteRT Micro lacks."""

    def call(self, x):
        x = keras.ops.reshape(x, (-1, self.kernel.shape[0], x.shape[-1]))
        return pool_for_export(Regions(x, None), x, self.rank_weights, stages=False)


def classic_models():
    for name, build in MODELS.items():
        yield name, build()
    for case in LAYERS:
        image = keras.Input(case.shape[1:])
        yield str(case), keras.Model(image, case.layers()["max"](image))


def make(folder):
    rng = np.random.default_rng(0)
    for number, (case, classic) in enumerate(classic_models()):
        arms = {"classic": classic} | {f: ko.convert(classic, form=f) for f in ("full", "mixed")}
        if case.endswith("global"):
            arms["top_k"] = keras.Model(classic.input, TopKPooling()(classic.input))
        x = rng.random((32, *classic.input_shape[1:]), "float32")
        for arm, model in arms.items():
            # As training leaves them: a converter could drop the zeros of a fresh kernel.
            for layer in ko.ordinal_layers(model):
                layer.kernel.assign(rng.random(layer.kernel.shape))
            write_files(model, folder / f"{number:02}" / arm, x[:2])
        np.save(folder / f"{number:02}" / "x.npy", x)
        (folder / f"{number:02}" / "case.json").write_text(json.dumps([case, list(arms)]))
        print(case, flush=True)


def write_files(model, folder, x):
    model(x)  # Keras exports to ONNX only a model that has been called.
    model.export(folder / "saved", verbose=False)
    model.export(folder / "model.onnx", format="onnx", verbose=False)
    (folder / "float.tflite").write_bytes(runtimes.convert(folder / "saved"))
    (folder / "int8.tflite").write_bytes(runtimes.convert(folder / "saved", x))


def calls(folder, x, is_model):
    """Return a function that runs each format's file."""
    found = {
        "LiteRT": runtimes.load_litert((folder / "float.tflite").read_bytes(), x[:1]).invoke,
        "LiteRT int8": runtimes.load_litert((folder / "int8.tflite").read_bytes(), x[:1]).invoke,
        "ONNX": functools.partial(runtimes.load_onnx(folder / "model.onnx"), x[:1]),
    }
    if is_model:
        serve = serving.serve(folder / "saved")
        found["served"] = functools.partial(serve, x[:1])
        found["served, batch 32"] = functools.partial(serve, x)
    return found


def measure(folder):
    case, arms = json.loads((folder / "case.json").read_text())
    x, row = np.load(folder / "x.npy"), {"case": case, "is_model": case in MODELS}
    by_arm = {arm: calls(folder / arm, x, case in MODELS) for arm in arms}
    for name in by_arm["classic"]:
        row[name] = timing.interleave({arm: by_arm[arm][name] for arm in arms})
    files = {arm: (folder / arm / "int8.tflite").read_bytes() for arm in arms if arm != "top_k"}
    row["int8 file"] = {arm: len(content) for arm, content in files.items()}
    row["arena"] = {arm: runtimes.arena_bytes(content) for arm, content in files.items()}
    print(row, flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["make", "time"])
    parser.add_argument("folder", type=Path, help="where the exported files go")
    parser.add_argument("--out", help="a folder for the results, as JSON")
    arguments = parser.parse_args()
    if arguments.step == "make":
        return make(arguments.folder)
    serving.disable_xla()
    rows = [measure(folder) for folder in sorted(arguments.folder.iterdir())]
    if arguments.out:
        timing.save(f"{timing.BACKEND}-exports", rows, arguments.out)


if __name__ == "__main__":
    main()
