"""The functions against the oracle: values and both gradients, on ties and negatives."""

import functools
import itertools
import math
import unittest.mock

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

import keras_ordinal as ko
from keras_ordinal.ops.definition import resample
from keras_ordinal.ops.fast import by_loops, networks, plan
from keras_ordinal.ops.mixed import FORMS
from keras_ordinal.ops.regions import Regions, Window
from tests import oracle
from tests.helpers import (
    BACKEND,
    W,
    X,
    assert_close,
    differentiate,
    normal,
    only_on,
    random_weights,
    run_python,
    to_numpy,
    with_ties,
)

# One case for each method and each kind of border: input size, window, strides, padding.
WINDOWS = [
    ((6, 5), (2, 2), (2, 2), "valid"),
    ((7, 6), (3, 3), (2, 2), "same"),
    ((25,), (4,), (2,), "valid"),  # rows that fill no whole number of bands
    ((9,), (2,), (3,), "same"),
    ((1, 2), (3, 5), (1, 3), "same"),  # some cells are padding in every window
    ((3, 5, 3), (2, 2, 3), (1, 2, 2), "same"),
    ((9, 8), (4, 4), (4, 4), "valid"),
    ((4, 6), (5, 4), (2, 3), "same"),
    ((10, 11), (9, 9), (1, 2), "valid"),
    ((30,), (420,), (25,), "same"),
]
# Input size, ranks, and whether there is a mask.
GLOBALS = [
    ((2, 3), 6, False),
    ((7, 7), 49, False),
    ((5, 5, 5), 10, False),
    ((21, 21), 441, False),
    ((3,), 7, False),
    ((6,), 6, True),
    ((40,), 16, True),
]


def under_a_strategy(step):
    """There XLA does the work of the loops, as it does on a GPU."""
    import tensorflow as tf

    def call(*inputs):
        with tf.distribute.OneDeviceStrategy("CPU").scope():
            return step(*inputs)

    return call


def tensorflow_modes():
    import tensorflow as tf

    def unknown_size(step):
        def call(x, weights):
            spec = tf.TensorSpec([None] * (x.ndim - 1) + [x.shape[-1]])
            return tf.function(step, [spec, tf.TensorSpec(weights.shape)], autograph=False)(
                x, weights
            )

        return call

    return {
        "graph": lambda step: tf.function(step, autograph=False),
        "jit_compile": lambda step: tf.function(step, autograph=False, jit_compile=True),
        "unknown size": unknown_size,
    }


MODES = {"eager": lambda step: step} | (tensorflow_modes() if BACKEND == "tensorflow" else {})
# Eager and traced calls run the same mathematics, so the quick suite takes a graph only.
SLOW_MODES = ("eager", "jit_compile") if BACKEND == "tensorflow" else ()
modes = pytest.mark.parametrize(
    "mode", [pytest.param(m, marks=[pytest.mark.slow] * (m in SLOW_MODES)) for m in MODES]
)


def wrapper(mode):
    """`mode` is one of MODES, and may start with "strategy, "."""
    wrap = MODES[mode.removeprefix("strategy, ")]
    return wrap if mode in MODES else lambda step: under_a_strategy(wrap(step))


@st.composite
def geometries(draw):
    axes = draw(st.integers(1, 3))
    size = draw(st.tuples(*[st.integers(1, {1: 7, 2: 4, 3: 2}[axes])] * axes))
    strides = draw(st.tuples(*[st.integers(1, 4)] * axes))
    padding = draw(st.sampled_from(["valid", "same"]))
    sizes = [draw(st.integers(k if padding == "valid" else 1, k + 4)) for k in size]
    return sizes, size, strides, padding


def check(function, x, weights, mode, **geometry):
    dy = normal(*oracle.pool(x, weights, **geometry)[0].shape)
    expected = oracle.pool(x, weights, dy=dy, **geometry)
    actual = differentiate(function, [x, weights], dy, wrapper(mode))
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, 1e-4)


def check_windows(sizes, size, strides, padding, mode="eager", channels=3, seed=0, **options):
    x = with_ties(2, *sizes, channels, seed=seed)
    geometry = {"pool_size": size, "strides": strides, "padding": padding}

    def pool(x, weights):
        return ko.ops.ordinal_pool(x, weights, **geometry, **options)

    check(pool, x, random_weights(math.prod(size), channels, seed), mode, **geometry)


def check_global(sizes, ranks, masked, mode="eager", channels=3, seed=0, **options):
    x, mask = with_ties(3, *sizes, channels, seed=seed), None
    if masked:
        mask = np.random.default_rng(seed).random(x.shape[:2]) < [[0.6], [1], [0]]

    def pool(x, weights):
        return ko.ops.global_ordinal_pool(x, weights, mask=mask, **options)

    check(pool, x, random_weights(ranks, channels, seed), mode, mask=mask)


@modes
@pytest.mark.parametrize("case", WINDOWS, ids=str)
def test_windows(case, mode):
    check_windows(*case, mode)


@modes
@pytest.mark.parametrize("case", GLOBALS, ids=str)
def test_global(case, mode):
    check_global(*case, mode)


def pretend_a_gpu(monkeypatch):
    """Return the list that collects the plans."""
    chosen = []

    def choose(regions, compiled, on_gpu, *others, **options):
        chosen.append(plan.choose(regions, compiled, True, *others, **options))
        return chosen[-1]

    module = "jax" if BACKEND == "jax" else f"{BACKEND}.pooling"
    monkeypatch.setattr(f"keras_ordinal.ops.backend.{module}.choose", choose)
    return chosen


def test_the_method_for_a_gpu(monkeypatch):
    chosen = pretend_a_gpu(monkeypatch)
    check_windows((7, 6), (3, 2), (2, 2), "same", channels=5)
    check_windows((4, 6), (5, 4), (2, 3), "same", channels=5)
    check_global((23,), 16, True, channels=5)
    check_global((17, 17), 289, False, channels=6)
    assert not any(own.in_loops for own in chosen)
    assert chosen[-1].method.__name__ == ("BySorting" if BACKEND == "torch" else "ByReducing")


@only_on("tensorflow", "torch")
@settings(max_examples=60)
@given(geometries(), st.booleans(), st.sampled_from([1, 3, 100, 300]), st.integers(1, 4))
def test_the_loops_on_any_window_and_any_number_of_threads(geometry, mixed, channels, threads):
    sizes, size, strides, padding = geometry
    x, cells = with_ties(3, *sizes, channels), math.prod(size)
    weights, form = random_weights(3 if mixed else cells, channels), FORMS[mixed]
    parts = oracle.max_mean_min(cells) if mixed else np.eye(cells)
    pool = functools.partial(oracle.pool, x, parts @ weights, size, strides, padding)
    dy = normal(*pool()[0].shape)
    y, dx, dweights = pool(dy=dy)
    regions = Regions(x, Window(size, strides, padding))
    loops, entries = (
        by_loops.ByLoops(regions.window, form, threads),
        by_loops.entries_for(regions, form),
    )
    to_table = functools.partial(by_loops.table_for, regions, form=form)
    table = to_numpy(to_table(ops.convert_to_tensor(weights)))
    with unittest.mock.patch.object(by_loops, "MIN_CELLS_A_THREAD", 1):
        assert_close(loops.value(x, table, entries), y, 1e-4)
        own_dx, dtable = loops.gradients(dy, x, table, entries)
    assert_close(own_dx, dx, 1e-4)
    assert_close(
        differentiate(lambda w: to_table(w * 1), [weights], dtable)[1], parts.T @ dweights, 1e-4
    )


@only_on("tensorflow", "torch")
def test_threads_share_out_the_weights_of_masked_samples(monkeypatch):
    monkeypatch.setattr(by_loops, "MIN_CELLS_A_THREAD", 1)
    threads = {"torch": "torch.get_num_threads", "tensorflow": "os.process_cpu_count"}[BACKEND]
    monkeypatch.setattr(threads, lambda: 2)
    check_global((70,), 16, True)


def test_the_loops_refuse_arrays_of_another_shape():
    loops, x, table = by_loops.ByLoops(None, "full", 1), normal(3, 4, 2), normal(1, 4, 2)
    with pytest.raises(ValueError, match="broadcast"):
        loops.value(x, table, 0, np.ones((2, 4), bool))
    with pytest.raises(ValueError, match="broadcast"):
        loops.gradients(normal(2, 1, 2), x, table, 0)
    # TensorFlow doesn't check what a concrete function is called with.
    for other in (normal(3, 5000, 2), normal(3, 4, 9)):
        with pytest.raises(ValueError, match="traced for another shape"):
            loops.value(other, table, 0)


@only_on("torch")
def test_the_loops_run_after_the_main_thread_has_ended():
    code = """
        import atexit, torch, keras_ordinal as ko
        torch.set_num_threads(2)
        pool = lambda: ko.ops.ordinal_pool(torch.ones(2, 64, 64, 32), torch.ones(4, 32))
        pool()
        atexit.register(lambda: print(pool().min().item()))
        """
    assert run_python(code).strip() == "4.0"


def test_channels_taken_in_blocks():
    check_global((30,), 30, False, channels=320)


@only_on("tensorflow")
@pytest.mark.parametrize(
    "mode", ["strategy, graph", pytest.param("jit_compile", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("size", [17, 65, 401])
def test_a_batch_taken_in_uneven_parts(size, mode, monkeypatch):
    import tensorflow as tf

    from keras_ordinal.ops.backend.tensorflow import parts

    # Two samples of three windows a part, so the third part of five samples has one to spare.
    monkeypatch.setattr(parts, "MAX_CELLS", 2 * 3 * size * 2)
    x, weights = with_ties(5, size + 2, 2), random_weights(size, 2)
    geometry = {"pool_size": (size,), "strides": (1,), "padding": "valid"}
    pool = functools.partial(ko.ops.ordinal_pool, **geometry)
    if mode == "strategy, graph":
        any_batch = [tf.TensorSpec((None, *x.shape[1:])), tf.TensorSpec(weights.shape)]
        pool = tf.function(lambda x, w: ko.ops.ordinal_pool(x, w, **geometry), any_batch)
        shapes = [tuple(t.shape) for t in differentiate(pool, [x[:0], weights], wrap=wrapper(mode))]
        assert shapes == [(0, 3, 2), x[:0].shape, weights.shape]
    check(pool, x, weights, mode, **geometry)


@only_on("tensorflow")
@pytest.mark.parametrize("padding", ["valid", "same"])
def test_windows_of_unknown_size_taken_in_uneven_parts(padding, monkeypatch):
    from keras_ordinal.ops.backend.tensorflow import any_size

    monkeypatch.setattr(any_size, "MAX_CELLS", 8 * 6 * 3)
    check_windows((7, 5), (3, 2), (2, 1), padding, "strategy, unknown size")


@pytest.mark.parametrize("cells", [4, 20, 402])
def test_the_lowest_float_is_a_cell_like_any_other(cells):
    x, weights = np.zeros((1, cells, 1), "float32"), np.float32([[0.75], [0.25]])
    x[0, 2] = np.finfo("float32").min
    y = ko.ops.global_ordinal_pool(x, weights, mask=np.isin(np.arange(cells), [1, 2])[None])
    assert_close(y, 0.25 * x[0, 2, 0])


@only_on("tensorflow")
def test_a_mask_is_taken_in_parts_with_its_samples(monkeypatch):
    from keras_ordinal.ops.backend.tensorflow import parts

    monkeypatch.setattr(parts, "MAX_CELLS", 2 * 402 * 3)
    check_global((402,), 7, True, "strategy, graph")


@only_on("tensorflow")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("cells", "mode"),
    [(2**15 - 1, "strategy, graph"), (2**15 + 9, "strategy, graph"), (2**15 + 9, "graph")],
)
def test_a_region_on_either_side_of_16_bits(cells, mode, monkeypatch):
    from keras_ordinal.ops.backend.tensorflow import parts

    monkeypatch.setattr(parts, "MAX_CELLS", 1)
    check_global((cells,), 7, False, mode)


@pytest.mark.parametrize("mode", [m for m in MODES if m != "jit_compile"])
@pytest.mark.parametrize("size", [3, 5, None])
def test_an_empty_axis(size, mode):
    x, weights = normal(2, 4, 0, 3), random_weights((size or 2) ** 2, 3)

    def pool(x, weights):
        if size is None:
            return ko.ops.global_ordinal_pool(x, weights)
        return ko.ops.ordinal_pool(x, weights, size, 2, "same")

    expected = [
        np.zeros(shape) for shape in [(2, 2, 0, 3) if size else (2, 3), x.shape, weights.shape]
    ]
    for got, wanted in zip(
        differentiate(pool, [x, weights], wrap=MODES[mode]), expected, strict=True
    ):
        assert_close(got, wanted)


@pytest.mark.parametrize("mode", [m for m in MODES if m != "jit_compile"])
def test_patches(mode):
    check_windows((7, 6), (3, 3), (2, 2), "same", mode, implementation="patches")
    check_windows((7, 6), (2, 3), (2, 1), "valid", mode, implementation="patches")
    check_global((3, 4), 5, False, mode, implementation="patches")


@settings(max_examples=15)
@given(geometries(), st.integers(1, 4), st.integers(0, 99))
def test_any_window(geometry, channels, seed):
    check_windows(*geometry, channels=channels, seed=seed)


@settings(max_examples=12)
@given(st.integers(1, 40), st.integers(1, 40), st.booleans(), st.integers(0, 99))
def test_any_number_of_ranks(cells, ranks, masked, seed):
    check_global((cells,), ranks, masked, seed=seed)


@settings(max_examples=15)
@given(st.integers(1, 60), st.integers(1, 60))
def test_resampling_follows_overlap(stored, real):
    weights = random_weights(stored, 2)
    table = to_numpy(resample(ops.convert_to_tensor(weights), np.array([real]), real + 2))[0]
    assert_close(table[:real], oracle.overlaps(stored, real) @ weights)
    assert not table[real:].any()


@pytest.mark.parametrize("ranks", [9, 49, 1000])
def test_max_and_min_stay_exact_on_fewer_cells(ranks):
    weights, counts = np.eye(ranks, dtype="float32")[:, [0, -1]], np.arange(1, ranks + 1)
    table = to_numpy(resample(ops.convert_to_tensor(weights), counts, ranks))
    np.testing.assert_array_equal(table[:, :, 0], np.eye(ranks)[counts * 0])
    np.testing.assert_array_equal(table[:, :, 1], np.eye(ranks))


def test_networks_sort():
    for length in range(1, 65):
        # A network that sorts all zeros and ones sorts anything.
        rows = itertools.product([0, 1], repeat=length) if length <= 16 else None
        cells = np.array(list(rows)).T if rows else normal(length, 500)
        ordered = networks.sort(list(cells), lambda a, b: (np.maximum(a, b), np.minimum(a, b)))
        np.testing.assert_array_equal(ordered, np.sort(cells, axis=0)[::-1])


@modes
@pytest.mark.parametrize("size", [2, 3, 5, 9, 21])
def test_non_finite_values_reach_their_own_windows_only(size, mode):
    side = size + 1 + size // 2
    places = np.random.default_rng(0).permutation(side * side)[:24]
    x = with_ties(len(places), side * side, 3)
    x[np.arange(len(places)), places] = [np.nan, np.inf, -np.inf]
    x = x.reshape(-1, side, side, 3)
    weights = np.eye(size * size, dtype="float32")[:, [0, 0, 0]]
    pool = MODES[mode](lambda x, weights: ko.ops.ordinal_pool(x, weights, size, padding="same"))
    y = to_numpy(pool(ops.convert_to_tensor(x), ops.convert_to_tensor(weights)))
    spans = oracle.spans(side, size, size, "same")
    for (i, rows), (j, columns) in itertools.product(enumerate(spans), repeat=2):
        is_finite = np.isfinite(x[:, rows][:, :, columns]).all(axis=(1, 2))
        np.testing.assert_array_equal(np.isfinite(y[:, i, j]), is_finite)
        np.testing.assert_array_equal(np.isnan(y[:, i, j, 0]), ~is_finite[:, 0])


def test_masked_cells_may_hold_anything():
    x = np.float32([1, np.nan, 2, np.inf]).reshape(1, 4, 1)
    mask = [[True, False, True, False]]
    y, dx, dweights = differentiate(
        lambda x, weights: ko.ops.global_ordinal_pool(x, weights, mask=mask),
        [x, np.full((4, 1), 0.25, "float32")],
    )
    assert_close(y, 1.5)
    assert_close(dx, np.reshape([0.5, 0, 0.5, 0], x.shape))
    assert_close(dweights, [[2], [2], [1], [1]])


@modes
@pytest.mark.parametrize("size", [2, 5])
def test_an_empty_batch(size, mode):
    x, weights = np.zeros((0, 5, 5, 2), "float32"), random_weights(size * size, 2)
    y, dx, dweights = differentiate(
        lambda x, weights: ko.ops.ordinal_pool(x, weights, size), [x, weights], wrap=MODES[mode]
    )
    assert tuple(y.shape) == (0, 5 // size, 5 // size, 2)
    assert tuple(dx.shape) == x.shape
    assert_close(dweights, 0.0)


@pytest.mark.parametrize("pool", [ko.ops.ordinal_pool, ko.ops.global_ordinal_pool])
def test_weights_may_be_a_variable(pool):
    weights = keras.Variable(W)
    assert_close(pool(X, weights), 3.0)
    if BACKEND == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape() as tape:
            y = pool(X, weights)
        assert_close(tape.gradient(y, weights), [[4], [3], [2], [1]])


@only_on("tensorflow")
def test_the_functions_survive_autograph():
    import tensorflow as tf

    x, weights = with_ties(2, 5, 5, 3), random_weights(9, 3)
    y = tf.function(ko.ops.ordinal_pool)(tf.constant(x), tf.Variable(weights), 3, 2, "same")
    assert_close(y, oracle.pool(x, weights, (3, 3), (2, 2), "same")[0])


@pytest.mark.parametrize(
    ("x", "weights", "message"),
    [
        (np.ones((1, 4, 4, 2), "int32"), (4, 2), "needs floats.*int32"),
        (normal(4, 2), (4, 2), r"spatial axes.*\(4, 2\)"),
        (normal(1, 4, 4, 2), (4, 3), r"2 channels.*\(4, 3\)"),
        (normal(1, 4, 4, 2), (9, 2), r"4 cells.*\(9, 2\)"),
    ],
)
def test_bad_tensors_are_named(x, weights, message):
    with pytest.raises(ValueError, match=message):
        ko.ops.ordinal_pool(x, np.ones(weights))


def test_a_bad_mask_is_named():
    with pytest.raises(ValueError, match=r"`mask`.*\(1, 3\)"):
        ko.ops.global_ordinal_pool(normal(1, 4, 2), np.ones((4, 2)), mask=np.ones((1, 3)))
