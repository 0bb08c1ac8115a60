"""Each exported file is run in its own runtime, and compared with the oracle."""

import keras
import numpy as np
import pytest

import keras_ordinal as ko
from tests import oracle
from tests.helpers import assert_close, normal, only_on, run_python, with_ties

tf = pytest.importorskip("tensorflow")
pytest.importorskip("tflite_micro")
from benchmarks import serving
from benchmarks.runtimes import convert, load_onnx, run_litert, run_micro

pytestmark = [only_on("tensorflow"), pytest.mark.slow]
CHANNELS = 6
# name: the form, the input's spatial size, and a window's size, strides and padding
FIXED = {
    "3x3 same": ("full", (9, 8), (3, 3), (2, 2), "same"),
    "2x2x2 same": ("full", (4, 5, 6), (2, 2, 2), (2, 2, 2), "same"),
    "1D, 20 same": ("full", (40,), (20,), (15,), "same"),
    "3x3x3": ("full", (5, 5, 7), (3, 3, 3), (2, 2, 2), "valid"),
    "global 25x5": ("full", (25, 5)),
    "global 16x16": ("full", (16, 16)),
    "mixed 2x2": ("mixed", (9, 8), (2, 2), (2, 2), "valid"),
    "mixed 3D same": ("mixed", (4, 5, 6), (2, 3, 2), (2, 2, 1), "same"),
    "mixed global 40x40": ("mixed", (40, 40)),
}
# One for each way to sort, to pad and to mix.
ALSO_IN_16X8_AND_ONNX = {"3x3 same", "1D, 20 same", "mixed 2x2", "mixed 3D same"}


def model_of(form, sizes, *window, masked=False, **options):
    """Return a model whose channels hold max, average, min and learned kernels side by side."""
    kind = getattr(ko, f"{'' if window else 'Global'}OrdinalPooling{len(sizes)}D")
    layer = kind(*window, form=form, **options)
    masking = [keras.layers.Masking()] * masked
    model = keras.Sequential([keras.Input((*sizes, CHANNELS)), *masking, layer])
    ranks = np.arange(layer.kernel.shape[0])
    long_tail = np.where(ranks == 0, len(ranks), 1)  # as training leaves a max start
    random = np.random.default_rng(0).random(len(ranks))
    columns = [ranks == 0, ranks >= 0, ranks == ranks[-1], long_tail, 0.9**ranks, random]
    layer.set_weights([oracle.normalize(np.stack(columns, 1))])
    return model


def expect(model, x, *window):
    layer = model.layers[-1]
    weights = oracle.normalize(layer.get_weights()[0])
    mask = x.any(-1) if len(model.layers) > 1 else None
    if layer.form == "full":
        return oracle.pool(x, weights, *window, mask=mask)[0]
    cells = np.prod(window[0] if window else x.shape[1:-1])
    parts = np.stack([np.eye(cells)[0], np.full(cells, 1 / cells), np.eye(cells)[-1]], axis=1)
    return oracle.pool(x, parts @ weights, *window, mask=mask)[0]


def hard_for_int8(sizes, samples=6):
    """Half are far from 0 on average, so that lost weight shows. Half are sparse, as from ReLU."""
    x = np.random.default_rng(0).random((samples, *sizes, CHANNELS), "float32") ** 0.5
    x[samples // 2 :] = np.maximum(10 * x[samples // 2 :] - 9, 0)
    return x


def assert_within(steps, actual, expected):
    step = (max(expected.max(), 0) - min(expected.min(), 0)) / 255
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= steps * step


def save(model, folder):
    model.export(folder, verbose=False)
    assert b"Xla" not in (folder / "saved_model.pb").read_bytes()
    return folder


def to_onnx(model, folder):
    spec = keras.InputSpec(shape=model.input_shape, dtype="float32")
    model.export(folder / "model.onnx", format="onnx", input_signature=[spec], verbose=False)
    return load_onnx(folder / "model.onnx")


@pytest.mark.parametrize("case", FIXED)
def test_a_fixed_size_runs_in_every_runtime(case, tmp_path):
    _, sizes, *window = FIXED[case]
    model, signed = model_of(*FIXED[case]), normal(2, *sizes, CHANNELS)
    saved, y = save(model, tmp_path / "saved"), expect(model, signed, *window)
    assert_close(serving.serve(saved)(signed), y)
    x = hard_for_int8(sizes)
    int8, expected = convert(saved, x), expect(model, x, *window)
    assert_within(3, run_litert(int8, x), expected)
    assert_within(3, run_micro(int8, x), expected)
    if case in ALSO_IN_16X8_AND_ONNX:
        assert_within(1, run_litert(convert(saved, signed, "16x8"), signed), y)
        assert_close(to_onnx(model, tmp_path)(signed), y)


def test_keras_exports_floats_that_micro_runs(tmp_path):
    """One model has every part: channels first, a padded window, both forms and 49 cells."""
    first = {"data_format": "channels_first", "kernel_initializer": "uniform"}
    layers = [
        ko.OrdinalPooling2D(2, padding="same", **first),
        ko.OrdinalPooling2D(2, 1, form="mixed", **first),
        ko.GlobalOrdinalPooling2D(num_ranks=8, **first),
    ]
    model, x = keras.Sequential([keras.Input((3, 15, 15)), *layers]), normal(2, 3, 15, 15)
    y = model.predict_on_batch(x)
    model.export(tmp_path / "model.tflite", format="litert", verbose=False)
    for run in (run_litert, run_micro):
        assert_close(run((tmp_path / "model.tflite").read_bytes(), x), y)


@pytest.mark.parametrize(
    ("form", "start"), [("full", "max"), ("mixed", "max"), ("mixed", "average")]
)
def test_a_fresh_kernel_converts_for_micro_from_a_concrete_function(form, start):
    layer, x = ko.GlobalOrdinalPooling2D(form=form, kernel_initializer=start), hard_for_int8((5, 6))
    model = keras.Sequential([keras.Input(x.shape[1:]), layer])
    traced = tf.function(model).get_concrete_function(tf.TensorSpec(model.input_shape))
    content = convert(tf.lite.TFLiteConverter.from_concrete_functions([traced]), x)
    for run in (run_litert, run_micro):
        assert_within(3, run(content, x), expect(model, x))


# name: as in FIXED, then the layer's options
BEYOND_MICRO = {
    "500 cells": (("full", (500,)), {}),
    "unknown size": (("full", (None, None), (2, 2), (2, 2), "same"), {}),
    "unknown size, large": (("full", (None, None), (5, 5), (2, 2), "same"), {}),
    "unknown size, global": (("full", (None, None)), {"num_ranks": 8}),
    "mask": (("full", (20,)), {"masked": True}),
    "mixed, unknown size": (("mixed", (None,), (3,), (2,), "same"), {}),
    "mixed, unknown size, global": (("mixed", (None, None)), {}),
    "mixed, mask": (("mixed", (None,)), {"masked": True}),
}


@pytest.mark.parametrize("case", BEYOND_MICRO)
def test_masks_and_any_size_run_in_the_other_runtimes(case, tmp_path):
    (form, sizes, *window), options = BEYOND_MICRO[case]
    model = model_of(form, sizes, *window, **options)
    x, other = (hard_for_int8([n or size for n in sizes]) for size in (9, 6))
    if "mask" in case:
        x[np.random.default_rng(0).random(x.shape[:2]) < 0.4] = x[0] = 0
    saved, onnx = save(model, tmp_path / "saved"), to_onnx(model, tmp_path)
    serve, int8 = serving.serve(saved), convert(saved, x)
    for batch in (x, other):
        assert_close(serve(batch), expect(model, batch, *window))
        assert_close(onnx(batch), expect(model, batch, *window))
    assert_within(3, run_litert(int8, x), expect(model, x, *window))


def test_a_saved_model_loads_with_no_warning_and_trains(tmp_path, monkeypatch):
    model, x = model_of("full", (7, 6), (3, 6), (2, 1), "valid"), with_ties(2, 7, 6, CHANNELS)
    model.export(tmp_path, verbose=False)
    warnings = []
    monkeypatch.setattr("absl.logging.warning", lambda *message: warnings.append(message))
    loaded, given = tf.saved_model.load(str(tmp_path)), tf.constant(x)
    assert warnings == []
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(given)
        ours, theirs = model(given), loaded.serve(given)
    expected = tape.gradient(ours, [given, *model.trainable_variables])
    for got, wanted in zip(
        tape.gradient(theirs, [given, *loaded.trainable_variables]), expected, strict=True
    ):
        assert_close(got, wanted.numpy(), 1e-4)


def test_a_server_sorts_by_top_k_in_place_of_the_stages(tmp_path):
    save(model_of("full", (3, 6)), tmp_path)
    record, options = tf.compat.v1.RunMetadata(), tf.compat.v1.RunOptions(trace_level="FULL_TRACE")
    serving.serve(tmp_path)(normal(1, 3, 6, CHANNELS), options=options, run_metadata=record)
    ran = " ".join(
        step.timeline_label for d in record.step_stats.dev_stats for step in d.node_stats
    )
    assert "TopKV2(" in ran
    assert "Split(" not in ran


@pytest.mark.parametrize("window", [[(2, 2)], []], ids=["window", "global"])
def test_patches_exports_to_saved_model(window, tmp_path):
    model, x = (
        model_of("full", (4, 4), *window, implementation="patches"),
        normal(2, 4, 4, CHANNELS),
    )
    assert_close(serving.serve(save(model, tmp_path))(x), expect(model, x, *window))


def test_a_default_server_runs_a_file_however_it_was_saved(tmp_path):
    """Nothing in a file is compiled, so no batch size stalls, and the package isn't needed."""
    cases = [((4, 4), (2, 2)), ((9, 13), (9, 9), (4, 4)), ((500,),), ((3, 6),)]
    for i, (sizes, *window) in enumerate(cases):
        model, x = model_of("full", sizes, *window), normal(3, *sizes, CHANNELS)
        np.savez(tmp_path / f"{i}.npz", x=x, y=expect(model, x, *window))
        if i == len(cases) - 1:
            save(model, tmp_path / str(i))
            continue
        # A function that was traced before it is saved can't know that it will be.
        module = tf.Module()
        module.weights = [weight.value for weight in model.weights]
        traced = tf.function(model).get_concrete_function(tf.TensorSpec(model.input_shape))
        tf.saved_model.save(module, str(tmp_path / str(i)), signatures=traced)
    assert serve_all(tmp_path) == len(cases)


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
