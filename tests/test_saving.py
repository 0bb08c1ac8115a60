import importlib.util
import pickle

import keras
import numpy as np
import pytest

import keras_ordinal as ko
from tests.helpers import BACKEND, ROOT, X, assert_close, run_python, w_layer

STORED = ROOT / "tests" / "stored" / "layers_v1.keras"


def test_the_stored_model_opens():
    """It was saved on TensorFlow, so on the other backends this also crosses over."""
    model = keras.saving.load_model(STORED)
    assert len({type(layer) for layer in ko.ordinal_layers(model)}) == 6
    with np.load(STORED.with_suffix(".npz")) as expected:
        assert_close(model.predict_on_batch(expected["x"]), expected["y"])


def w_model():
    model = keras.Sequential([keras.Input((2, 2, 1)), w_layer()])
    model.compile("adam", keras.losses.MeanSquaredError())
    model.train_on_batch(X, np.full((1, 1, 1, 1), 3.0))
    model.set_weights(w_layer().get_weights())
    return model


def test_pickle():
    assert_close(pickle.loads(pickle.dumps(w_model()))(X), 3.0)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_files_load_in_a_new_process_and_go_on_training(backend, tmp_path):  # colabtools 4753
    if not importlib.util.find_spec(backend):
        pytest.skip(f"{backend} is not installed beside {BACKEND}")
    model = w_model()
    model.save(tmp_path / "model.keras")
    model.save(tmp_path / "model.h5")
    model.save_weights(tmp_path / "model.weights.h5")
    code = """
        import sys, keras, numpy as np
        import keras_ordinal
        folder, x = sys.argv[1], np.float32([1, 4, 3, 2]).reshape(1, 2, 2, 1)
        models = [keras.saving.load_model(f"{folder}/model.{kind}") for kind in ("keras", "h5")]
        assert int(models[0].optimizer.iterations.numpy()) == 1
        models.append(keras.Sequential([keras.Input((2, 2, 1)), keras_ordinal.OrdinalPooling2D()]))
        models[2].load_weights(f"{folder}/model.weights.h5")
        for model in models[1:]:  # Keras resumes no optimizer from these two formats.
            model.compile("adam", "mse")
        for model in models:
            assert abs(model.predict_on_batch(x).item() - 3) < 1e-6
            model.fit(x, np.zeros((1, 1, 1, 1)), epochs=3, verbose=0)
            assert model.predict_on_batch(x).item() < 3 - 1e-4
            (kernel,) = model.get_weights()
            assert kernel.min() >= 0 and abs(kernel.sum() - 1) < 1e-6
        """
    run_python(code, tmp_path, KERAS_BACKEND=backend)
