import keras
import numpy as np
import pytest

from keras_ordinal.experiments.rivals import RIVALS
from tests.experiments.helpers import compare
from tests.helpers import assert_close, normal, to_numpy


def blend(cells, a):
    return a * cells.max() + (1 - a) * cells.mean()


# Of a region's real cells, with every weight at 0.7.
FORMULAS = {
    "max": np.max,
    "gated": lambda cells: blend(cells, 1 / (1 + np.exp(-0.7 * cells.sum()))),
    "gem": lambda cells: np.mean(np.maximum(cells, 1e-6) ** 0.7) ** (1 / 0.7),
    "lse": lambda cells: np.log(np.mean(np.exp(0.7 * cells))) / 0.7,
    "stochastic": lambda cells: (cells.clip(0) ** 2).sum() / max(cells.clip(0).sum(), 1e-30),
}


@pytest.mark.parametrize("name", RIVALS)
def test_values_with_borders_and_globally(name):
    x, formula = normal(1, 3, 5, 1), FORMULAS[name]
    x[0, 2, 4] = 0
    windows = [[formula(x[0, i : i + 2, j : j + 2]) for j in (0, 2, 4)] for i in (0, 2)]
    for layer, expected in [
        (RIVALS[name]((2, 2), (2, 2), "same"), windows),
        (RIVALS[name](), formula(x)),
    ]:
        layer.build(x.shape)
        layer.set_weights([np.full(weight.shape, 0.7) for weight in layer.weights])
        assert_close(keras.ops.squeeze(layer(x)), np.array(expected))


@pytest.mark.parametrize("name", RIVALS)
def test_a_mask_hides_cells(name):
    x, layer = normal(3, 5, 1), RIVALS[name]()
    mask = np.arange(5) < np.array([[5], [2], [0]])
    layer.build(x.shape)
    layer.set_weights([np.full(weight.shape, 0.7) for weight in layer.weights])
    y = to_numpy(layer(np.where(mask[..., None], x, 1e9), mask=mask))
    assert_close(y[:2, 0], [FORMULAS[name](x[0]), FORMULAS[name](x[1, :2])])
    assert np.isfinite(y).all()


@pytest.mark.slow
def test_gradients_are_finite_at_borders_zeros_and_masks():
    x = keras.Input((5, 1))
    cells = keras.layers.Dense(2, "relu")(keras.layers.Masking()(x))
    outputs = [kind()(cells) for kind in RIVALS.values()]
    outputs += [kind((2,), (2,), "same")(cells)[:, -1] for kind in RIVALS.values()]
    model = keras.Model(x, keras.layers.add(outputs))
    model.compile("sgd", "mse")
    model.train_on_batch(
        normal(3, 5, 1) * (np.arange(5) < [[5], [2], [0]])[..., None], normal(3, 2)
    )
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_stochastic_pooling_draws_in_proportion():
    x = np.tile(np.float32([0, 1, 3, -2]), (4000, 1))[..., None]
    drawn = keras.ops.convert_to_numpy(RIVALS["stochastic"]()(x, training=True))
    assert {*drawn.ravel()} == {1, 3}
    assert np.mean(drawn == 3) == pytest.approx(0.75, abs=0.03)


@pytest.mark.slow
def test_rivals_train_as_arms():
    runs = compare(rivals=["gated", "stochastic"]).runs
    added = {arm: run.parameters - runs["classic"][0].parameters for arm, (run,) in runs.items()}
    assert added == {"classic": 0, "gated": 8, "stochastic": 0, "ordinal": 8}
    assert len({run.history["loss"][0] for (run,) in runs.values()}) == 4
