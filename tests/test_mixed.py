"""The mixed form against the oracle, which pools with the equal full kernel."""

import math

import numpy as np
import pytest

import keras_ordinal as ko
from tests import oracle
from tests.helpers import assert_close, differentiate, normal, random_weights, with_ties
from tests.test_ops import MODES, modes

# One case for each method and each kind of border: input size, window, strides, padding.
WINDOWS = [
    ((6, 5), (2, 2), (2, 2), "valid"),
    ((7, 6), (3, 3), (2, 2), "same"),
    ((5, 7), (5, 6), (1, 2), "same"),
]


def check(function, x, cells, mode, seed=0, **geometry):
    shares = random_weights(3, x.shape[-1], seed)
    parts = np.stack([np.eye(cells)[0], np.full(cells, 1 / cells), np.eye(cells)[-1]], axis=1)
    dy = normal(*oracle.pool(x, parts @ shares, **geometry)[0].shape)
    y, dx, dweights = oracle.pool(x, parts @ shares, dy=dy, **geometry)
    actual = differentiate(function, [x, shares], dy, MODES[mode])
    for got, wanted in zip(actual, (y, dx, parts.T @ dweights), strict=True):
        assert_close(got, wanted, 1e-4)


def check_windows(sizes, size, strides, padding, mode="eager", seed=0):
    geometry = {"pool_size": size, "strides": strides, "padding": padding}

    def pool(x, shares):
        return ko.ops.ordinal_pool(x, shares, **geometry, form="mixed")

    check(pool, with_ties(2, *sizes, 3, seed=seed), math.prod(size), mode, seed, **geometry)


def check_global(sizes, masked, mode="eager", seed=0):
    x, mask = with_ties(3, *sizes, 3, seed=seed), None
    if masked:
        mask = np.random.default_rng(seed).random(x.shape[:2]) < [[0.6], [1], [0]]

    def pool(x, shares):
        return ko.ops.global_ordinal_pool(x, shares, mask=mask, form="mixed")

    check(pool, x, math.prod(sizes), mode, seed, mask=mask)


@modes
@pytest.mark.parametrize("case", WINDOWS, ids=str)
def test_windows(case, mode):
    check_windows(*case, mode)


@modes
@pytest.mark.parametrize("case", [((7, 7), False), ((40,), True)], ids=str)
def test_global(case, mode):
    check_global(*case, mode)


@pytest.mark.parametrize("form", ["full", "mixed"])
def test_convert_from_another_start(form):
    model = ko.convert(ko.models.baseline(), form=form, kernel_initializer="mixed")
    window, whole = ko.ordinal_layers(model)
    assert window.form == whole.form == form
    assert_close(window.rank_weights[:, 0], [0.625, 0.125, 0.125, 0.125])


def test_convert_is_exact():
    source, x = ko.models.baseline(pooling="max"), normal(2, 28, 28, 1)
    assert_close(ko.convert(source, form="mixed")(x), source.predict(x, verbose=0))
