import keras
import numpy as np
import pytest
from keras.optimizers import SGD, schedules

from keras_ordinal import GlobalOrdinalPooling1D
from keras_ordinal.optimizers import GroupedOptimizer, KernelRate
from tests.helpers import ROOT, assert_close

# With these, each weight's gradient is 1, so it falls by its rate in each step.
BATCH = np.ones((1, 1), "float32"), np.full((1, 1), -99, "float32")


def compiled(*optimizers, decays=(0.0, 0.0)):
    dense = keras.layers.Dense(1, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((1,)), dense])
    model.compile(GroupedOptimizer(optimizers, [0, 1], decays), "mae")
    return model


def weights_after(model, epochs, *callbacks):
    model.fit(*BATCH, epochs=epochs, callbacks=list(callbacks), verbose=0)
    return np.ravel([weight.item() for weight in model.get_weights()])


def stepped():
    return SGD(schedules.PiecewiseConstantDecay([0], [1.0, 0.5]))


def test_each_group_has_its_own_schedule_and_decay():
    model = compiled(stepped(), SGD(0.25), decays=(0.0, 1.0))
    assert_close(weights_after(model, 2), [-1.5, -0.25 - 0.25 * 0.75])


@pytest.mark.parametrize("first", [lambda: SGD(1.0), stepped], ids=["constant", "scheduled"])
def test_a_learning_rate_scheduler_reaches_every_group(first):
    scheduler = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 4)
    total = 1 / 4 + 1 / 16 + 1 / 64
    assert_close(weights_after(compiled(first(), SGD(2.0)), 3, scheduler), [-total, -2 * total])


def test_a_rate_of_0_keeps_the_ratios():
    model = compiled(stepped(), SGD(2.0))
    model.optimizer.learning_rate = 0.0
    model.optimizer.learning_rate = 3.0
    assert_close(weights_after(model, 1), [-3, -6])


@pytest.mark.parametrize("steps", [0, 4], ids=["before the warm-up", "after the decay"])
def test_schedules_that_are_at_0_keep_their_ratios(steps):
    rates = (schedules.CosineDecay(0.0, 2, warmup_target=top, warmup_steps=2) for top in (1.0, 2.0))
    optimizer = compiled(*map(SGD, rates)).optimizer
    for inner in optimizer.optimizers:
        inner.iterations.assign(steps)
    optimizer.learning_rate = 3.0
    assert_close([float(inner.learning_rate) for inner in optimizer.optimizers], [3, 6])


def test_fit_ends_after_a_callback_froze_a_layer():
    model = compiled(SGD(1.0), SGD(1.0))
    freeze = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: setattr(model.layers[0], "trainable", False)
    )
    assert_close(weights_after(model, 1, freeze), [-1, -1])


def test_an_inner_optimizer_s_moving_average_is_applied():
    model = compiled(SGD(1.0, use_ema=True, ema_momentum=0.5), SGD(1.0))
    assert_close(weights_after(model, 2), [-1.5, -2])


@pytest.mark.parametrize(("rate", "expected"), [(None, [-2, -3]), (4.0, [-5.5, -10])])
def test_a_saved_model_goes_on(tmp_path, rate, expected):
    model = compiled(stepped(), SGD(1.0))
    weights_after(model, 2)
    if rate:
        model.optimizer.learning_rate = rate
    model.save(tmp_path / "model.keras")
    assert_close(weights_after(keras.saving.load_model(tmp_path / "model.keras"), 1), expected)


@pytest.mark.filterwarnings("error:Skipping variable loading")
def test_a_model_saved_by_version_0_1_goes_on():
    """It is `compiled(stepped(), SGD(1.0, 0.5))` after two steps."""
    model = keras.saving.load_model(ROOT / "tests" / "stored" / "grouped_optimizer_v1.keras")
    assert_close(model.optimizer.iterations.numpy(), 2)
    assert_close(weights_after(model, 1), [-2, -1 - 1.5 - 1.75])


def pooled(optimizer, dtype="float32", trains_dense=True):
    ones = {"kernel_initializer": "ones", "use_bias": False, "trainable": trains_dense}
    pooling = GlobalOrdinalPooling1D(dtype=dtype)
    model = keras.Sequential([keras.Input((2, 1)), pooling, keras.layers.Dense(1, **ones)])
    model.compile(optimizer, "mae")
    return model


def moves(model, epochs=1, *callbacks):
    """Return how far the max's weight and the dense weight fall. Both have a gradient of 1."""
    before = [weight.flat[0] for weight in model.get_weights()]
    x = np.array([[[2.0], [0.0]]], "float32")
    model.fit(x, BATCH[1], epochs=epochs, callbacks=list(callbacks), verbose=0)
    return np.subtract(before, [weight.flat[0] for weight in model.get_weights()])


def slow_steps():
    return SGD(schedules.PiecewiseConstantDecay([0], [2e-4, 1e-4]))


@pytest.mark.parametrize(
    ("optimizer", "total"),
    [
        (lambda: SGD(1e-4, loss_scale_factor=8.0), 2e-4),
        (slow_steps, 3e-4),
        (lambda: SGD(1e-4, 0.5, gradient_accumulation_steps=2), 1e-4),
    ],
)
def test_kernels_move_at_their_own_rate(optimizer, total):
    found = moves(pooled(KernelRate(optimizer(), 10)), 2)
    np.testing.assert_allclose(found, [10 * total, total], rtol=0.02)


def test_a_schedule_runs_when_only_kernels_train():
    found = moves(pooled(KernelRate(slow_steps(), 10), trains_dense=False), 2)
    np.testing.assert_allclose(found, [30e-4, 0], rtol=0.02)


@pytest.mark.parametrize("optimizer", [lambda: SGD(1e-4), slow_steps])
def test_the_kernel_rate_survives_a_file_and_a_callback(tmp_path, optimizer):
    model = pooled(KernelRate(optimizer(), 4))
    moves(model)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(moves(model), [4e-4, 1e-4], rtol=0.02)
    scheduler = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 3)
    np.testing.assert_allclose(moves(model, 1, scheduler), [12e-4, 3e-4], rtol=0.02)


def test_the_kernel_rate_under_a_scaled_loss():
    scaled = keras.optimizers.LossScaleOptimizer(KernelRate("adam", 10), initial_scale=16.0)
    np.testing.assert_allclose(moves(pooled(scaled, "mixed_float16")), [1e-2, 1e-3], rtol=0.02)
    with pytest.raises(ValueError, match="not the other way"):
        KernelRate(scaled)
