"""The mixed form against the oracle, which pools with the equal full kernel."""

import itertools
import math
import re

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

import keras_ordinal as ko
from keras_ordinal.conversion.converter import OutputsMovedWarning, PoolingLeftWarning
from keras_ordinal.ops.mixed import nearest_shares
from tests import oracle
from tests.helpers import (
    BACKEND,
    assert_close,
    assert_valid,
    differentiate,
    differentiate_layer,
    normal,
    only_on,
    random_weights,
    to_numpy,
    with_ties,
)
from tests.test_ops import MODES, geometries, pretend_a_gpu

MODE = "graph" if BACKEND == "tensorflow" else "eager"
modes = pytest.mark.parametrize(
    "mode", [pytest.param(m, marks=[pytest.mark.slow] * (m != MODE)) for m in MODES]
)
# One case for each method: input size, window, strides, padding.
WINDOWS = [
    ((5, 6), (2, 3), (2, 2), "same"),  # all cells at once
    ((6, 7), (4, 3), (1, 1), "same"),  # an axis at a time, overlapping much
    ((75,), (33,), (20,), "valid"),  # too long to slide
    pytest.param(((9, 10), (4, 4), (4, 4), "valid"), marks=pytest.mark.slow),
    pytest.param(((1, 2), (3, 5), (1, 3), "same"), marks=pytest.mark.slow),
    pytest.param(((3, 5, 3), (2, 2, 3), (1, 3, 2), "same"), marks=pytest.mark.slow),
    pytest.param(((30,), (40,), (25,), "same"), marks=pytest.mark.slow),
]


def expected(x, shares, cells, dy=None, **geometry):
    parts = oracle.max_mean_min(cells)
    y, dx, dweights = oracle.pool(x, parts @ shares, dy=dy, **geometry)
    return y, dx, parts.T @ dweights


def check(function, x, cells, mode, seed=0, **geometry):
    shares = random_weights(3, x.shape[-1], seed)
    dy = normal(*expected(x, shares, cells, **geometry)[0].shape)
    actual = differentiate(function, [x, shares], dy, MODES[mode])
    for got, wanted in zip(actual, expected(x, shares, cells, dy, **geometry), strict=True):
        assert_close(got, wanted, 1e-4)


def check_windows(sizes, size, strides, padding, mode=MODE, seed=0):
    geometry = {"pool_size": size, "strides": strides, "padding": padding}

    def pool(x, shares):
        return ko.ops.ordinal_pool(x, shares, **geometry, form="mixed")

    check(pool, with_ties(2, *sizes, 3, seed=seed), math.prod(size), mode, seed, **geometry)


def check_global(sizes, masked, mode=MODE):
    x, mask = with_ties(3, *sizes, 3), None
    if masked:
        mask = np.random.default_rng(0).random(x.shape[:2]) < [[0.6], [1], [0]]
        x[0, ~mask[0]], x[2] = [np.nan, np.inf, 3], -np.inf

    def pool(x, shares):
        return ko.ops.global_ordinal_pool(x, shares, mask=mask, form="mixed")

    check(pool, x, math.prod(sizes), mode, mask=mask)


@modes
@pytest.mark.parametrize("case", WINDOWS, ids=str)
def test_windows(case, mode):
    check_windows(*case, mode)


@modes
@pytest.mark.parametrize("cells", [19, 70])
def test_global(cells, mode):
    check_global((cells,), True, mode)


@pytest.mark.slow
@modes
@pytest.mark.parametrize("sizes", [(1,), (2, 3), (8, 8), (3, 3, 5)], ids=str)
def test_global_without_a_mask(sizes, mode):
    check_global(sizes, False, mode)


def test_the_method_for_a_gpu(monkeypatch):
    chosen = pretend_a_gpu(monkeypatch)
    check_windows((5, 6), (2, 3), (2, 2), "same")
    check_global((19,), True)
    if BACKEND == "torch":  # These take no compiling there.
        check_windows((6, 7), (4, 3), (1, 1), "same")
        check_windows((3, 5, 3), (2, 2, 3), (1, 3, 2), "valid")
    assert {(own.on_gpu, own.in_loops) for own in chosen} == {(True, False)}


@only_on("tensorflow")
def test_a_mask_of_unknown_length():
    check_global((19,), True, "unknown size")


@settings(max_examples=25 if BACKEND == "torch" else 2)
@given(geometries(), st.integers(0, 99))
def test_any_window(geometry, seed):
    check_windows(*geometry, seed=seed)


@pytest.mark.parametrize("size", [2, pytest.param(5, marks=pytest.mark.slow), None])
def test_non_finite_values_reach_their_own_windows_only(size):
    x = with_ties(49, 49, 3)
    x[range(49), range(49)] = [np.nan, np.inf, -np.inf]
    x, shares = x.reshape(-1, 7, 7, 3), np.eye(3, dtype="float32")[:, [0, 0, 0]]
    if size:
        y = to_numpy(ko.ops.ordinal_pool(x, shares, size, padding="same", form="mixed"))
    else:
        y = to_numpy(ko.ops.global_ordinal_pool(x, shares, keepdims=True, form="mixed"))
    spans = enumerate(oracle.spans(7, size or 7, size or 7, "same"))
    for (i, rows), (j, columns) in itertools.product(spans, repeat=2):
        is_finite = np.isfinite(x[:, rows][:, :, columns]).all(axis=(1, 2))
        np.testing.assert_array_equal(np.isfinite(y[:, i, j]), is_finite)
        np.testing.assert_array_equal(np.isnan(y[:, i, j, 0]), ~is_finite[:, 0])


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 5, None])
def test_an_empty_batch(size):
    def pool(x, shares):
        if size is None:
            return ko.ops.global_ordinal_pool(x, shares, form="mixed")
        return ko.ops.ordinal_pool(x, shares, size, 1, "same", form="mixed")

    y, dx, dshares = differentiate(pool, [normal(0, 5, 5, 2), random_weights(3, 2)])
    assert tuple(y.shape) == ((0, 5, 5, 2) if size else (0, 2))
    assert tuple(dx.shape) == (0, 5, 5, 2)
    assert_close(dshares, 0.0)


def test_channels_first_in_half_precision():
    x, shares, dy = with_ties(2, 5, 3), random_weights(3, 3), with_ties(2, 2, 3, seed=1)
    layer = ko.OrdinalPooling1D(
        2, data_format="channels_first", form="mixed", dtype="mixed_float16"
    )
    layer.build((None, 3, 5))
    layer.set_weights([shares])
    y, dx, _ = differentiate_layer(layer, x.swapaxes(1, 2), dy.swapaxes(1, 2))
    assert (ops.dtype(y), layer.kernel.dtype) == ("float16", "float32")
    for got, wanted in zip((y, dx), expected(x, shares, 2, dy, pool_size=(2,)), strict=False):
        assert_close(got, wanted.swapaxes(1, 2), 2e-3)


@pytest.mark.parametrize("start", ["average", "max", "min", "mixed", ko.initializers.TopK(1)])
def test_both_forms_start_alike(start):
    layers = [
        ko.GlobalOrdinalPooling2D(form=f, kernel_initializer=start) for f in ("full", "mixed")
    ]
    for layer in layers:
        layer.build((None, 9, 9, 2))
    assert tuple(layers[1].kernel.shape) == (3, 2)
    assert_close(layers[1].rank_weights, to_numpy(layers[0].rank_weights))


def test_a_layer_of_unknown_size_can_be_looked_at():
    layer = ko.GlobalOrdinalPooling1D(form="mixed", kernel_initializer="uniform")
    layer.build((None, None, 4))
    assert_valid(layer.rank_weights)
    assert set(ko.plots.kernel_figures(layer)) == {"weight_against_rank"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"form": "half"}, "`form` must be one of"),
        ({"kernel_initializer": "median"}, r"mix of the max.*Quantile\(q=0.5\)"),
        ({"kernel_initializer": ko.initializers.TopK(2)}, r"TopK\(k=2\)"),
        ({"num_ranks": 8}, "leave `num_ranks` out"),
        ({"implementation": "patches"}, 'needs form="full"'),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ko.GlobalOrdinalPooling2D(**{"form": "mixed"} | options)


def test_shares_must_be_three():
    with pytest.raises(ValueError, match=r"three rows.*\(4, 2\)"):
        ko.ops.ordinal_pool(normal(1, 4, 4, 2), np.ones((4, 2)), form="mixed")


@pytest.mark.parametrize("cells", [1, 2, 3, 9])
def test_no_shares_are_nearer(cells):
    weights, parts = oracle.normalize(normal(cells, 200) ** 3), oracle.max_mean_min(cells)
    shares = nearest_shares(weights)
    assert_valid(shares)
    # At the nearest point of a triangle, no corner lies at an acute angle to the way back.
    away = weights - parts @ shares
    assert (
        max(((corner[:, None] - parts @ shares) * away).sum(0).max() for corner in parts.T) < 1e-9
    )


def stack(*layers, steps=None):
    model = keras.Sequential([keras.Input((steps, 3)), *layers])
    model.set_weights([random_weights(*weight.shape) for weight in model.weights])
    return model


def test_a_global_max_of_unknown_size_converts_exactly_and_reloads(tmp_path):
    x = normal(2, 70, 3)
    ko.convert(stack(keras.layers.GlobalMaxPooling1D()), form="mixed").save(tmp_path / "m.keras")
    assert_close(keras.saving.load_model(tmp_path / "m.keras")(x), x.max(axis=1))


def test_mixed_becomes_full_exactly():
    pooling = ko.GlobalOrdinalPooling1D(form="mixed", trainable=False)
    source, x = stack(keras.layers.Masking(), pooling), normal(2, 5, 3)
    x[0, 3:] = 0
    with pytest.raises(ValueError, match="no full kernel equals it at every size"):
        ko.convert(source)
    model = ko.convert(source, input_shape=(5, 3))
    assert [(layer.form, layer.trainable) for layer in model.layers[1:]] == [("full", False)]
    assert_close(model(x), to_numpy(source(x)))


def test_full_becomes_the_nearest_mixed_and_says_how_far():
    pooling = ko.GlobalOrdinalPooling1D(num_ranks=10, kernel_initializer="median")
    source, x = stack(pooling, steps=5), normal(2, 5, 3)
    with pytest.warns(OutputsMovedWarning) as caught:
        model = ko.convert(source, form="mixed", sample=x)
    acting = oracle.overlaps(10, 5) @ to_numpy(pooling.rank_weights)
    assert_close(model.layers[0].kernel, nearest_shares(acting))
    moved = re.search("up to (.*?),", str(caught.pop(OutputsMovedWarning).message))[1]
    assert_close(np.abs(to_numpy(model(x) - source(x))).max(), float(moved), 1e-2)


@pytest.mark.slow
def test_a_subclass_keeps_its_form():
    class Doubled(ko.OrdinalPooling1D):
        def call(self, inputs):
            return 2 * super().call(inputs)

    source = stack(Doubled(), keras.layers.GlobalAveragePooling1D(), steps=4)
    with pytest.warns(PoolingLeftWarning, match="Doubled may pool in its own way"):
        model = ko.convert(source, form="mixed")
    assert [layer.form for layer in model.layers] == ["full", "mixed"]


@pytest.mark.parametrize("form", ["full", "mixed"])
def test_convert_from_another_start(form):
    source = stack(keras.layers.MaxPooling1D(4), keras.layers.GlobalMaxPooling1D())
    window, whole = ko.convert(source, form=form, kernel_initializer="mixed").layers
    assert window.form == whole.form == form
    assert_close(window.rank_weights[:, 0], [0.625, 0.125, 0.125, 0.125])
