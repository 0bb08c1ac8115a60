"""Files that JAX and PyTorch export, run in their own runtimes."""

import keras
import numpy as np
import pytest

import keras_ordinal as ko
from tests.helpers import assert_close, normal, only_on

pytestmark = pytest.mark.slow
# name: the layer, and its input's shape
CASES = {
    "3x3 same": (lambda **kw: ko.OrdinalPooling2D(3, 2, "same", **kw), (9, 8, 3)),
    "3x6": (lambda **kw: ko.OrdinalPooling2D((3, 6), 2, **kw), (9, 8, 3)),
    "3D": (lambda **kw: ko.OrdinalPooling3D((2, 1, 2), **kw), (4, 4, 5, 3)),
    "mixed": (lambda **kw: ko.OrdinalPooling2D(3, 2, "same", form="mixed", **kw), (9, 8, 3)),
    "mask": (lambda **kw: ko.GlobalOrdinalPooling1D(**kw), (4, 3)),
}
ANY_LENGTH = {"any length": (lambda **kw: ko.GlobalOrdinalPooling1D(num_ranks=4, **kw), (None, 3))}


def make(case):
    make_layer, shape = (CASES | ANY_LENGTH)[case]
    x, layers = normal(3, *(n or 10 for n in shape)), [make_layer(kernel_initializer="uniform")]
    if case == "mask":
        x[np.random.default_rng(0).random(x.shape[:2]) < 0.4] = 0
        layers.insert(0, keras.layers.Masking())
    model = keras.Sequential([keras.Input(shape), *layers])
    return model, x, model.predict_on_batch(x)


@only_on("torch")
@pytest.mark.parametrize("case", CASES | ANY_LENGTH)
def test_onnx_from_pytorch(case, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, x, y = make(case)
    spec = keras.InputSpec(shape=model.input_shape, dtype="float32")
    model.export(tmp_path / "model.onnx", format="onnx", input_signature=[spec], verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for n in (3, 1):
        assert_close(session.run(None, {session.get_inputs()[0].name: x[:n]})[0], y[:n])


@only_on("jax")
@pytest.mark.parametrize("case", ["3D", "mixed", "mask"])
def test_saved_model_from_jax(case, tmp_path):
    tf = pytest.importorskip("tensorflow")
    model, x, y = make(case)
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(str(tmp_path))
    for n in (3, 1):
        assert_close(loaded.serve(x[:n]).numpy(), y[:n])
