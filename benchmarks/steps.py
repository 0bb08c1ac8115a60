"""Time a training step of large models in bfloat16, converted and classic. It is meant for a GPU.

KERAS_BACKEND=jax python -m benchmarks.steps --out results/gpu
"""

import argparse
import functools

import keras
import numpy as np

import keras_ordinal as ko
from benchmarks import timing

# name: the builder, and the batch size
MODELS = {
    "ResNet50": (lambda: keras.applications.ResNet50(weights=None), 64),
    "MobileNetV3Small": (
        lambda: keras.applications.MobileNetV3Small((224, 224, 3), weights=None),
        128,
    ),
    "A-VGG6": (lambda: ko.models.a_vgg(6), 100),
    "A-VGG16": (lambda: ko.models.a_vgg(16), 100),
}


def measure(name):
    build, batch_size = MODELS[name]
    classic = build()
    models = {"ours": ko.convert(classic), "max": classic}
    x = np.random.default_rng(0).random((batch_size, *classic.input_shape[1:]), "float32")
    batch = [keras.ops.convert_to_tensor(array) for array in (x, np.arange(batch_size) % 10)]
    for model in models.values():
        model.compile(keras.optimizers.SGD(1e-3, 0.9), "sparse_categorical_crossentropy")
    steps = {arm: functools.partial(model.train_on_batch, *batch) for arm, model in models.items()}
    return {"case": f"{name}, batch {batch_size}", "training": timing.interleave(steps, turn=0.3)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {[*MODELS]}; default: all")
    parser.add_argument("--out", help="a folder for the results, as JSON")
    arguments = parser.parse_args()
    keras.config.set_dtype_policy("mixed_bfloat16")
    rows = []
    for name in arguments.models or MODELS:
        rows.append(measure(name))
        print(rows[-1], flush=True)
        if arguments.out:
            timing.save(f"{timing.BACKEND}-steps", rows, arguments.out)


if __name__ == "__main__":
    main()
