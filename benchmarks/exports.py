"""Time exported files with ordinal and with max pooling, and give their sizes.

python -m benchmarks.exports
"""

import argparse
import functools
import tempfile
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import keras_ordinal as ko
from benchmarks import serving, timing
from benchmarks.cases import Case

LAYERS = [Case((1, 56, 56, 64), 2), Case((1, 57, 57, 64), 3, 2), Case((1, 7, 7, 512))]


def served(model, path, x):
    model.export(path, verbose=False)
    return functools.partial(serving.serve(path), x)


def onnx(model, path, x):
    model.export(path, format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(path)
    return functools.partial(session.run, None, {session.get_inputs()[0].name: x})


def litert(model, path, x, int8=False):
    source = path.with_suffix(".source")
    model.export(source, verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(source))
    if int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: [[x]]
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    path.write_bytes(converter.convert())
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    return interpreter.invoke


# name: what makes and loads the file, and the batch size
FORMATS = {
    "served": (served, 1),
    "served, batch 32": (served, 32),
    "ONNX": (onnx, 1),
    "LiteRT": (litert, 1),
    "LiteRT int8": (functools.partial(litert, int8=True), 1),
}


def pairs():
    """Yield each case's name, with its ordinal model and its max pooling one."""
    for build in (ko.models.lenet5, ko.models.baseline, ko.models.baseline2):
        models = {"ours": build(ordinal=True, pooling="max"), "max": build(pooling="max")}
        yield build.__name__, models
    for case in LAYERS:
        image, layers = keras.Input(case.shape[1:]), case.layers()
        yield str(case), {name: keras.Model(image, layers[name](image)) for name in ("ours", "max")}


def size_of(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", help="a folder for the results, as JSON")
    arguments = parser.parse_args()
    serving.disable_xla()
    rng, rows = np.random.default_rng(0), []
    for case, models in pairs():
        # As training leaves them: a converter could drop the zeros of a fresh kernel.
        for layer in ko.ordinal_layers(models["ours"]):
            layer.kernel.assign(rng.random(layer.kernel.shape))
        batch = rng.random((32, *models["max"].input_shape[1:]), "float32")
        for model in models.values():
            model(batch)  # Keras exports to ONNX only a model that has been called.
        for name, (export, samples) in FORMATS.items():
            x = batch[:samples]
            with tempfile.TemporaryDirectory() as folder:
                paths = {arm: Path(folder, f"{arm}.model") for arm in models}
                calls = {arm: export(models[arm], path, x) for arm, path in paths.items()}
                sizes = {arm: size_of(path) for arm, path in paths.items()}
                rows.append({"case": case, "format": name, "bytes": sizes})
                rows[-1]["forward"] = timing.interleave(calls)
            print(rows[-1], flush=True)
    if arguments.out:
        timing.save(f"{timing.BACKEND}-exports", rows, arguments.out)


if __name__ == "__main__":
    main()
