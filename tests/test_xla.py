"""On TensorFlow, XLA is a way to be fast: used where it may be, and never required."""

import gc
import weakref

import keras
import numpy as np
import pytest

import keras_ordinal as ko
from tests.helpers import assert_close, normal, only_on, run_python, with_ties
from tests.test_ops import under_a_strategy
from tests.test_ways_to_run import assert_same_weights, fit, small_model

tf = pytest.importorskip("tensorflow")
pytestmark = only_on("tensorflow")

from keras_ordinal.ops.backend.tensorflow import any_size, compiling, context, steps, twins
from keras_ordinal.ops.fast.by_loops import ByLoops
from keras_ordinal.ops.fast.plan import choose
from keras_ordinal.ops.regions import Regions


@pytest.fixture
def compiled_shapes(monkeypatch):
    """The shapes that reach a compiled step, each of which XLA compiles for."""
    seen, trace = set(), compiling._trace_once.__wrapped__

    def record(shape):
        seen.add(tuple(shape))
        return shape

    def spy(step, plan, specs, jit_compile):
        function = trace(step, plan, specs, jit_compile=jit_compile)

        def call(x, *inputs):
            with tf.control_dependencies([tf.numpy_function(record, [tf.shape(x)], "int32")]):
                return function(tf.identity(x), *inputs)

        return call if jit_compile else function

    monkeypatch.setattr(compiling, "_trace_once", spy)
    monkeypatch.setattr(twins, "is_tracing_for_xla", lambda: True)  # No twin is cached with a spy.
    context._eager_calls.clear()
    return seen


@pytest.fixture(scope="module")
def trained():
    return fit(small_model())


def test_a_graph_runs_the_compiled_twin_in_place_of_the_plain_one(monkeypatch):
    """The two agree, so only a plain twin that is made wrong shows which of them ran."""
    monkeypatch.setattr(
        "keras_ordinal.ops.backend.tensorflow.steps.pool_for_export", lambda _, x, w: 0 * x[:, :1]
    )
    model = keras.Sequential([keras.Input((2, 11)), ko.OrdinalPooling1D(2, 7)])
    assert_close(model.predict(np.ones((3, 2, 11)), verbose=0), 1.0)


def test_the_plain_twin_of_counting_gives_the_same_ranks():
    x, mask = tf.constant(with_ties(2, 18, 3)), tf.constant(normal(2, 18) > 0)
    plan = choose(Regions(x, None, mask), compiled=True, on_gpu=False)
    assert_close(steps.ranks_by_sorting(plan, x, mask)[0], plan.rank(x, mask)[0].numpy())


@pytest.mark.parametrize("trainable", [True, False])
def test_the_loops_run_in_this_process_and_stay_out_of_the_graph(trainable, monkeypatch):
    calls, run = [], ByLoops._run
    monkeypatch.setattr(ByLoops, "_run", lambda *given: calls.append(given) or run(*given))
    layer = ko.GlobalOrdinalPooling1D(kernel_initializer="max", trainable=trainable)
    x = normal(2, 70, 3)

    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return y, *tape.gradient(y, [x, *layer.trainable_weights])

    function = tf.function(step, autograph=False).get_concrete_function(x)
    y, dx, *_ = function(x)
    assert_close(y, x.max(axis=1))
    assert_close(dx, x == x.max(axis=1, keepdims=True))
    assert len(calls) == 2
    assert "PyFunc" not in str(function.graph.as_graph_def())
    assert_close(tf.function(function, jit_compile=True)(x)[1], dx.numpy())
    assert_close(under_a_strategy(tf.function(step, autograph=False))(x)[1], dx.numpy())
    assert len(calls) == 2


def test_the_probe_knows_when_xla_will_compile():
    for compiled in (False, True):
        probe = tf.function(lambda: tf.constant(context.is_tracing_for_xla()), jit_compile=compiled)
        assert bool(probe()) == compiled


def test_the_probe_knows_when_a_file_is_being_written(tmp_path):
    module = tf.Module()
    module.probe = tf.function(lambda: tf.constant(context.is_being_saved()), [], autograph=False)
    tf.saved_model.save(module, str(tmp_path))
    assert tf.saved_model.load(str(tmp_path)).probe()
    assert not module.probe()


def test_checking_numerics(trained):  # tensorflow 59215
    padded = keras.Sequential([keras.Input((5, 1)), ko.OrdinalPooling1D(3, 2, "same")])
    tf.debugging.enable_check_numerics()
    try:
        assert_same_weights(fit(small_model()), trained)
        assert_close(padded(np.ones((1, 5, 1))), 1.0)
        with pytest.raises(tf.errors.InvalidArgumentError, match="Detected Infinity or NaN"):
            padded.predict_on_batch(np.float32([1, 2, np.nan, 4, 5]).reshape(1, 5, 1))
    finally:
        tf.debugging.disable_check_numerics()
    assert not context.checks_numerics()
    assert_same_weights(fit(small_model()), trained)


def test_nothing_is_compiled_on_apple_s_gpus(trained, compiled_shapes, monkeypatch):
    with monkeypatch.context() as apple:
        apple.setattr("platform.system", lambda: "Darwin")
        apple.setattr(tf.config, "list_physical_devices", lambda kind: ["METAL"])
        has_xla = context.has_xla.__wrapped__()
    monkeypatch.setattr(context, "has_xla", lambda: has_xla)
    assert_same_weights(fit(small_model()), trained)
    assert not compiled_shapes


@pytest.mark.slow
def test_a_process_with_xla_turned_off_trains(trained, tmp_path):
    code = """
        import sys, numpy as np
        from benchmarks import serving
        from tests.test_ways_to_run import fit, small_model
        serving.disable_xla()
        np.savez(sys.argv[1], *fit(small_model()))
        """
    run_python(code, tmp_path / "weights.npz")
    with np.load(tmp_path / "weights.npz") as weights:
        assert_same_weights(weights.values(), trained)


def gradient_step(model, traced):
    def step(x):
        with tf.GradientTape() as tape:
            y = model(x)
        return tape.gradient(y, model.trainable_weights)

    return tf.function(step, [tf.TensorSpec(model.input_shape)]) if traced else step


@pytest.mark.parametrize("traced", [pytest.param(False, marks=pytest.mark.slow), True])
def test_new_sizes_compile_nothing(traced, compiled_shapes):
    layers = [ko.OrdinalPooling2D(3, 2, "same"), ko.GlobalOrdinalPooling2D(num_ranks=4)]
    step = gradient_step(keras.Sequential([keras.Input((None, None, 2)), *layers]), traced)
    for size in (8, 9):
        step(normal(2, size, 8, 2))
    warm = set(compiled_shapes)
    for size in range(10, 14):
        step(normal(2, size, 27 - size, 2))
    assert warm
    assert compiled_shapes == warm


def test_an_unknown_size_is_taken_one_bounded_part_at_a_time(compiled_shapes):
    pooling = ko.OrdinalPooling2D(3, 1, "same")
    model = keras.Sequential([keras.Input((None, None, 64)), pooling])
    gradient_step(model, traced=True)(normal(2, 50, 50, 64))
    assert 0 < max(map(np.prod, compiled_shapes)) <= any_size.MAX_CELLS < 2 * 50 * 50 * 9 * 64


def test_a_dropped_model_frees_what_a_classic_one_does():
    """After `fit`, Colab's runtime keeps the weights of any model. Later releases keep nothing."""

    def use(pooling):
        model = keras.Sequential([keras.Input((12, 10, 1)), keras.layers.Conv2D(3, 2), pooling])
        fit(model)
        model.predict(normal(2, 12, 10, 1), verbose=0)
        graph = gradient_step(model, traced=True).get_concrete_function().graph
        return [weakref.ref(graph), weakref.ref(model.weights[0].value.handle)]

    kept = [use(keras.layers.GlobalMaxPooling2D()), use(ko.GlobalOrdinalPooling2D())]
    keras.backend.clear_session()
    gc.collect()
    classic, ours = ([reference() is None for reference in pair] for pair in kept)
    assert ours == classic
    assert ours[0]


@pytest.mark.slow
def test_shap_s_gradient_explainer_gives_the_classic_model_s_values():  # shap 1079
    """The FAQ's way out, since DeepExplainer knows a fixed list of operations."""
    shap = pytest.importorskip("shap")
    classic, x = (
        ko.models.baseline2(input_shape=(8, 8, 1), classes=2, pooling="max"),
        normal(6, 8, 8, 1),
    )
    expected, actual = (
        shap.GradientExplainer(model, x[1:]).shap_values(x[:1], nsamples=20, rseed=0)
        for model in (classic, ko.convert(classic))
    )
    assert_close(actual / np.abs(expected).max(), expected / np.abs(expected).max(), 1e-4)
