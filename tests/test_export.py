"""Each exported file is run, and compared with the Keras model."""

import keras
import numpy as np
import pytest

import keras_ordinal as ko
from tests import oracle
from tests.helpers import X, assert_close, normal, only_on, run_python, w_layer, with_ties

tf = pytest.importorskip("tensorflow")
pytestmark = [only_on("tensorflow"), pytest.mark.slow]

# The operations of LiteRT Micro's kernel list that pooling may use.
MICRO_OPS = {
    *("ADD", "PACK", "DEPTHWISE_CONV_2D", "DEQUANTIZE", "GATHER", "MAXIMUM", "MINIMUM", "PAD"),
    *("PADV2", "QUANTIZE", "RESHAPE", "SELECT_V2", "SLICE", "STRIDED_SLICE", "TRANSPOSE"),
}
# name: the layer, and the spatial size of its input
SMALL = {
    "2x2": (lambda: ko.OrdinalPooling2D(2), (9, 8)),
    "2x2 same": (lambda: ko.OrdinalPooling2D(2, padding="same"), (7, 7)),
    "3x3 overlapping same": (lambda: ko.OrdinalPooling2D(3, 2, "same"), (9, 8)),
    "4x4": (lambda: ko.OrdinalPooling2D(4), (8, 8)),
    "1D": (lambda: ko.OrdinalPooling1D(3, 2), (11,)),
    "3D": (lambda: ko.OrdinalPooling3D(2), (4, 4, 6)),
    "global 4x4": (lambda: ko.GlobalOrdinalPooling2D(), (4, 4)),
}
LARGE = {
    "8x8": (lambda: ko.OrdinalPooling2D(8), (16, 17)),
    "9x9": (lambda: ko.OrdinalPooling2D(9, 4), (9, 13)),
    "5x5 overlapping same": (lambda: ko.OrdinalPooling2D(5, 2, "same"), (9, 8)),
    "3x3x3": (lambda: ko.OrdinalPooling3D(3, 2), (5, 5, 7)),
    "global 7x7": (lambda: ko.GlobalOrdinalPooling2D(), (7, 7)),
    "global 14x14": (lambda: ko.GlobalOrdinalPooling2D(keepdims=True), (14, 14)),
    "global 500": (lambda: ko.GlobalOrdinalPooling1D(), (500,)),
    "global 3D with fewer ranks": (lambda: ko.GlobalOrdinalPooling3D(num_ranks=8), (3, 4, 5)),
}
CASES = SMALL | LARGE
CHANNELS = 6


def model_of(layer, shape):
    """Return a model whose channels hold max, average, min and learned kernels side by side."""
    model = keras.Sequential([keras.Input(shape), layer])
    ranks = np.arange(layer.kernel.shape[0])
    long_tail = np.where(ranks == 0, len(ranks), 1)  # as training leaves a max start
    random = np.random.default_rng(0).random(len(ranks))
    columns = [ranks == 0, ranks >= 0, ranks == ranks[-1], long_tail, 0.9**ranks, random]
    layer.set_weights([oracle.normalize(np.stack(columns, 1))])
    return model


def make(case):
    layer, sizes = CASES[case]
    model, x = model_of(layer(), (*sizes, CHANNELS)), normal(3, *sizes, CHANNELS)
    return model, x, model.predict_on_batch(x)


def run_onnx(model, folder, *batches):
    import onnxruntime

    model.export(folder / "model.onnx", format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return [session.run(None, {session.get_inputs()[0].name: x})[0] for x in batches]


def run_litert(content, x):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=content)
    (given,), (returned,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(given["index"], x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(given["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(returned["index"])


def operations(content):
    from ai_edge_litert import schema_py_generated as schema

    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    return {names[op.builtinCode] for op in schema.ModelT.InitFromPackedBuf(content).operatorCodes}


def convert(model, folder, calibration=None, **options):
    """Convert through a SavedModel, to builtin operations: floats, or int8 throughout."""
    model.export(folder / "saved", verbose=False, **options)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved"))
    if calibration is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([sample[None]] for sample in calibration)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    return converter.convert()


def assert_within_three_steps(content, x, expected):
    step = (max(expected.max(), 0) - min(expected.min(), 0)) / 255
    assert np.abs(run_litert(content, x) - expected).max() <= 3 * step


def test_a_saved_model_loads_with_no_warning(tmp_path, monkeypatch):
    make("2x2")[0].export(tmp_path, verbose=False)
    warnings = []
    monkeypatch.setattr("absl.logging.warning", lambda *message: warnings.append(message))
    tf.saved_model.load(str(tmp_path))
    assert warnings == []


def test_a_reloaded_saved_model_trains(tmp_path):
    model, x, _ = make("3x3 overlapping same")
    model.export(tmp_path, verbose=False)
    loaded, x = tf.saved_model.load(str(tmp_path)), tf.constant(with_ties(*x.shape))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        ours, theirs = model(x), loaded.serve(x)
    expected = tape.gradient(ours, [x, *model.trainable_variables])
    for got, wanted in zip(
        tape.gradient(theirs, [x, *loaded.trainable_variables]), expected, strict=True
    ):
        assert_close(got, wanted.numpy(), 1e-4)


@pytest.mark.parametrize("make_layer", [ko.OrdinalPooling2D, ko.GlobalOrdinalPooling2D])
def test_patches_exports_to_saved_model(make_layer, tmp_path):
    model = model_of(make_layer(implementation="patches"), (4, 4, CHANNELS))
    model.export(tmp_path, verbose=False)
    x = normal(2, 4, 4, CHANNELS)
    loaded = tf.saved_model.load(str(tmp_path))
    assert_close(loaded.serve(x), model(x).numpy())


@pytest.mark.parametrize("case", CASES)
def test_onnx(case, tmp_path):
    model, x, y = make(case)
    whole, single = run_onnx(model, tmp_path, x, x[:1])
    assert_close(whole, y)
    assert_close(single, y[:1])


@pytest.mark.parametrize("case", CASES)
def test_litert_floats(case, tmp_path):
    model, x, y = make(case)
    model.export(tmp_path / "model.tflite", format="litert", verbose=False)
    content = (tmp_path / "model.tflite").read_bytes()
    assert "CUSTOM" not in operations(content)
    assert_close(run_litert(content, x), y)


@pytest.mark.parametrize("case", CASES)
def test_litert_int8(case, tmp_path):
    model, x, _ = make(case)
    # Half are far from 0 on average, so that lost weight shows. Half are sparse, as after a ReLU.
    x = np.random.default_rng(0).random((16, *x.shape[1:]), "float32") ** 0.5
    x[8:] = np.maximum(10 * x[8:] - 9, 0)
    content = convert(model, tmp_path, x)
    assert_within_three_steps(content, x, model.predict_on_batch(x))
    assert (operations(content) <= MICRO_OPS) == (case in SMALL), operations(content)


def test_x_gives_three_everywhere(tmp_path):
    model = keras.Sequential([keras.Input((2, 2, 1)), w_layer()])
    model(X)
    assert_close(run_onnx(model, tmp_path, X)[0], 3.0)
    assert_close(run_litert(convert(model, tmp_path), X), 3.0)
    assert_within_three_steps(convert(model, tmp_path, X), X, np.float32(3))


SPECIAL = {
    "unknown size": (lambda: ko.OrdinalPooling2D(2), (None, None, CHANNELS)),
    "unknown size, same": (lambda: ko.OrdinalPooling2D(3, 2, "same"), (None, None, CHANNELS)),
    "unknown size, large": (lambda: ko.OrdinalPooling2D(5, 2, "same"), (None, None, CHANNELS)),
    "unknown size, global": (
        lambda: ko.GlobalOrdinalPooling2D(num_ranks=8),
        (None, None, CHANNELS),
    ),
    "channels first": (
        lambda: ko.OrdinalPooling2D(2, data_format="channels_first"),
        (CHANNELS, 8, 8),
    ),
    "mask": (lambda: ko.GlobalOrdinalPooling1D(), (40, CHANNELS)),
    "short mask": (lambda: ko.GlobalOrdinalPooling1D(), (10, CHANNELS)),
}


@pytest.mark.parametrize("case", SPECIAL)
def test_unknown_sizes_masks_and_channels_first(case, tmp_path):
    make_layer, shape = SPECIAL[case]
    model = model_of(make_layer(), shape)
    rng = np.random.default_rng(0)
    x, other = (rng.random((8, *(n or size for n in shape)), "float32") for size in (9, 6))
    if "mask" in case:
        model = keras.Sequential([keras.Input(shape), keras.layers.Masking(), *model.layers])
        x[rng.random(x.shape[:2]) < 0.4] = 0
    expected = [model.predict_on_batch(batch) for batch in (x, other)]
    floats = convert(model, tmp_path)
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    for batch, y, onnx in zip(
        (x, other), expected, run_onnx(model, tmp_path, x, other), strict=True
    ):
        assert_close(loaded.serve(batch), y)
        assert_close(onnx, y)
        assert_close(run_litert(floats, batch), y)
    assert_within_three_steps(convert(model, tmp_path, x), x, expected[0])


def test_a_default_server_runs_every_saved_model_at_any_batch_size(tmp_path):
    """Nothing in a file is compiled, so no batch size stalls, and the package isn't needed."""
    for i, (make_layer, sizes) in enumerate([*CASES.values(), *SPECIAL.values()]):
        shape = sizes if i >= len(CASES) else (*sizes, CHANNELS)
        model, x = model_of(make_layer(), shape), normal(3, *(n or 7 for n in shape))
        np.savez(tmp_path / f"{i}.npz", x=x, y=model.predict_on_batch(x))
        model.export(tmp_path / str(i), verbose=False)
        assert b"Xla" not in (tmp_path / str(i) / "saved_model.pb").read_bytes()
    assert serve_all(tmp_path) == len(CASES) + len(SPECIAL)


def test_a_default_server_runs_a_function_that_was_traced_before_it_was_saved(tmp_path):
    for i, case in enumerate(["2x2", "9x9", "global 14x14", "global 500"]):
        model, x, y = make(case)
        np.savez(tmp_path / f"{i}.npz", x=x, y=y)
        module = tf.Module()
        module.weights = [weight.value for weight in model.weights]
        traced = tf.function(model).get_concrete_function(tf.TensorSpec(model.input_shape))
        tf.saved_model.save(module, str(tmp_path / str(i)), signatures=traced)
    assert serve_all(tmp_path) == 4


def serve_all(folder):
    code = """
        import pathlib, sys, numpy as np
        sys.modules["keras_ordinal"] = None
        from benchmarks import serving
        serving.disable_xla()
        for path in pathlib.Path(sys.argv[1]).glob("*.npz"):
            serve, data = serving.serve(path.with_suffix("")), np.load(path)
            for n in (3, 1):
                np.testing.assert_allclose(serve(data["x"][:n]), data["y"][:n], atol=1e-5)
            print(path.stem)
        """
    return len(run_python(code, folder).split())
