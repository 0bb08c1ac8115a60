import keras
import numpy as np
import pytest

import keras_ordinal as ko
from keras_ordinal.experiments import recipes, rivals
from keras_ordinal.experiments.papers.studies import STUDIES
from keras_ordinal.experiments.recipes import CATALOG
from tests.helpers import assert_close, normal


def small():
    features = [keras.layers.Conv2D(2, 1), keras.layers.BatchNormalization()]
    pooling = ko.GlobalOrdinalPooling2D(kernel_initializer="uniform")
    return keras.Sequential([keras.Input((2, 2, 1)), *features, pooling, keras.layers.Dense(2)])


def test_a_vgg_s_updates_are_pytorch_s_and_spare_the_kernels():
    model = small()
    optimizer, weights = recipes.A_VGG.optimizer(model, 1000), model.trainable_weights
    settings = [(0.011 * 0.6, 0.98, 1.15e-3)] * 4 + [None] + [(0.007, 0.982, 1.35e-3)] * 2
    for weight, own in zip(weights, settings, strict=True):
        if own:
            weight.assign(1000 * normal(*weight.shape))  # so that the decay shows
    expected, velocities = [weight.numpy() for weight in weights], [0] * 7
    for _ in range(3):
        optimizer.apply(
            [
                keras.ops.full(w.shape, 1.0 if s else 0.0)
                for w, s in zip(weights, settings, strict=True)
            ],
            weights,
        )
        for i, (rate, momentum, decay) in ((i, s) for i, s in enumerate(settings) if s):
            gradient = 1 + decay * expected[i]
            velocities[i] = momentum * velocities[i] + gradient
            expected[i] = expected[i] - rate * (gradient + momentum * velocities[i])
    for weight, wanted in zip(weights, expected, strict=True):
        assert_close(weight.numpy(), wanted, 1e-6)
    # A kernel is normalized after each step, which would hide a decay.
    assert optimizer.decays[4] == 0


@pytest.mark.parametrize(
    ("recipe", "rates"),
    [
        (recipes.DENSENET, {0: 0.1, 149: 0.1, 150: 0.01, 225: 0.001}),
        (recipes.QUANTIZED, {79: 0.01, 80: 1e-3, 120: 1e-4}),
        (recipes.A_LENET5, {99: 0.01, 100: 0.005, 150: 0.001}),
        (recipes.A_VGG, {0: 0.0066, 19: 0.0066, 20: 0.00396, 199: 0.011 * 0.6**10}),
    ],
)
def test_schedules_by_epoch(recipe, rates):
    optimizer = recipe.update.optimizer(steps=recipe.epochs)
    for epoch, rate in rates.items():
        optimizer.iterations.assign(epoch)
        assert float(optimizer.learning_rate) == pytest.approx(rate)


@pytest.mark.parametrize("pooling", [ko.GlobalOrdinalPooling2D, rivals.GeM])
def test_fine_tuning_gives_poolings_ten_times_the_rate(pooling):
    model = keras.Sequential([keras.Input((2, 2, 1)), pooling(), keras.layers.Dense(2)])
    optimizer = recipes.FINE_TUNING.optimizer(model, 10)
    rates = [float(optimizer.optimizers[group].learning_rate) for group in optimizer.groups]
    assert rates == pytest.approx([1e-3, 1e-4, 1e-4])


def test_a_model_with_a_grouped_optimizer_fits_saves_and_goes_on(tmp_path):
    model, batch = small(), (normal(4, 2, 2, 1), normal(4, 2))
    model.compile(recipes.A_VGG.optimizer(model, 10), "mse")
    model.fit(*batch, epochs=2, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for copy in (model, loaded):
        copy.train_on_batch(*batch)
    for ours, theirs in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_every_study_s_models_can_be_built():
    cells = {cell.folder(1): cell for study in STUDIES.values() for cell in study.cells}
    for cell in {cell.model: cell for cell in cells.values()}.values():
        pooling = {"pooling": cell.pooling} if cell.pooling else {}
        with keras.StatelessScope(initialize_variables=False):
            model = CATALOG[cell.model][0](ordinal=True, **pooling, **cell.options)
        assert ko.ordinal_layers(model)
