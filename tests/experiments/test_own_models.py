"""A user's trained model: its weights, its loss and its kind of output."""

import keras
import numpy as np
import pytest
from PIL import Image

import keras_ordinal as ko
from keras_ordinal.experiments import arms, data
from tests.experiments.helpers import SMALL, compare, experiment, tiny, untouched
from tests.helpers import only_on, to_numpy

losses = keras.losses
PARITY = tuple((x, y % 2) for x, y in SMALL)


@pytest.mark.parametrize(
    ("units", "activation", "loss", "expected_loss"),
    [
        (10, None, losses.CategoricalCrossentropy(True, label_smoothing=0.2), None),
        (10, None, None, losses.SparseCategoricalCrossentropy(from_logits=True)),
        (1, "sigmoid", losses.BinaryCrossentropy(True), None),
        (1, None, None, losses.BinaryCrossentropy(from_logits=True)),
    ],
)
def test_the_untouched_score_uses_the_model_s_loss_and_output(
    units, activation, loss, expected_loss
):
    model, source = tiny(classes=units, activation=activation), PARITY if units == 1 else SMALL
    if loss:
        model.compile("sgd", loss)
    run, (x, y) = untouched(model, source, scaling="signed"), source[1]
    output = model.predict_on_batch(x / 127.5 - 1)
    guesses = output.argmax(1) if units > 1 else output[:, 0] > (0.5 if activation else 0)
    assert (run.ranks > 0).tolist() == (guesses != y).tolist()
    targets = y[:, None] if units == 1 else np.eye(10)[y] if loss else y
    model.compile(loss=expected_loss or loss)
    wanted = model.test_on_batch(x / 127.5 - 1, targets)
    assert run.scores["loss"].mean() == pytest.approx(wanted, rel=1e-4)


@pytest.mark.slow
def test_fine_tuning_starts_from_the_weights_with_a_fresh_optimizer():
    model = tiny()
    model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy")
    before = model.get_weights()
    comparison = compare(model, SMALL[0], scaling="unit", learning_rate=1e-3, keep=True)
    assert all((a == b).all() for a, b in zip(before, model.get_weights(), strict=True))
    # Adam moves a weight by about its rate a step, and there are two steps.
    assert 1e-4 < np.abs(comparison.model.get_weights()[0] - before[0]).max() < 5e-3
    for words in ("untouched", "Adam at rate 0.001", "may have seen", "no clear difference"):
        assert words in str(comparison)


def test_from_scratch_draws_what_trains_and_keeps_the_rest():
    scaler, frozen = keras.layers.Normalization(), keras.layers.Conv2D(1, 1, trainable=False)
    scaler.adapt(SMALL[0][0])
    norm = keras.layers.BatchNormalization()
    model = keras.Sequential([keras.Input((28, 28, 1)), scaler, frozen, norm, tiny()])
    norm.moving_mean.assign([5.0])
    subject, few = arms.resolve(model, {}, None, from_scratch=True), data.load(SMALL)
    first, second = (subject.classic(few, seed) for seed in (1, 2))
    assert_same = np.testing.assert_array_equal
    assert_same(to_numpy(first.layers[0](SMALL[1][0])), to_numpy(scaler(SMALL[1][0])))
    assert_same(first.layers[1].kernel.numpy(), frozen.kernel.numpy())
    assert_same(first.layers[2].moving_mean.numpy(), [0])
    assert len({m.layers[3].get_weights()[0].tobytes() for m in (model, first, second)}) == 3


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
def test_scaling_is_never_guessed(dtype):
    with pytest.raises(ValueError, match=r"--scaling.*raw.*unit.*signed"):
        compare(tiny(), tuple((x.astype(dtype), y) for x, y in SMALL))


def test_a_builder_that_scales_inside_is_not_scaled_again():
    def build():
        image = keras.Input((28, 28, 1))
        return keras.Model(image, tiny()(image / 127.5 - 1))

    with pytest.raises(ValueError, match="--scaling"):
        compare(build)
    with pytest.raises(ValueError, match="run from 0 to 1"):
        compare(tiny(), tuple((x / 255, y) for x, y in SMALL), scaling="unit")


class Noise(keras.layers.Layer):
    def call(self, x, training=False):
        import tensorflow as tf

        return x + tf.random.normal(tf.shape(x), dtype=x.dtype) if training else x


@only_on("tensorflow")
@pytest.mark.slow
def test_a_model_with_augmentation_code_of_its_own_and_a_named_output_resumes(tmp_path):
    image = keras.Input((28, 28, 1))
    x = Noise()(keras.layers.RandomRotation(0.2)(keras.layers.Lambda(lambda x: x / 255)(image)))
    model = keras.Model(image, {"digit": tiny()(x)})
    whole = compare(model, scaling="raw", seeds=2, keep=True, out=tmp_path)
    (tmp_path / "runs" / "ordinal-seed1.npz").unlink()
    resumed = compare(model, scaling="raw", seeds=2, keep=True, out=tmp_path)
    assert resumed.histories == whole.histories
    np.testing.assert_array_equal(resumed.model.get_weights()[0], whole.model.get_weights()[0])


def test_half_precision_gets_loss_scaling():
    half = keras.layers.Conv2D(1, 1, dtype="mixed_float16")
    model = keras.Sequential([keras.Input((28, 28, 1)), half, tiny()])
    learner = experiment(model, scaling="unit").learner("ordinal", 0)
    assert isinstance(learner.model.optimizer, keras.optimizers.LossScaleOptimizer)


@pytest.mark.slow
def test_mixed_precision_is_an_option():
    model = tiny()
    half = compare(model, scaling="unit", precision="mixed_bfloat16", keep=True)
    full = untouched(model, scaling="unit").history["val_loss"]
    assert full != half.untouched.history["val_loss"] == pytest.approx(full, rel=0.02)
    assert {layer.compute_dtype for layer in model.layers + half.model.layers} == {"float32"}


def signal_model(shape):
    layers = [keras.layers.Reshape((-1, shape[-1] // 8)), keras.layers.GlobalAveragePooling1D()]
    return keras.Sequential([keras.Input(shape), *layers, keras.layers.Dense(10)])


def test_flat_pixels_get_the_question():
    with pytest.raises(ValueError, match=r"--scaling.*raw \(as stored; loss.*unit"):
        experiment(signal_model((784,)), [(x.reshape(-1, 784), y) for x, y in SMALL])


def test_cached_features_go_in_as_given():
    x = np.random.default_rng(0).uniform(0, 32, (20, 4, 4, 512)).astype("float32")
    source = ((x, np.arange(20) % 10),) * 2
    setup = experiment(lambda: signal_model(x.shape[1:]), source).setup
    np.testing.assert_array_equal(setup.prepare(source[0])[0], x)


def test_a_one_hot_loss_of_the_user_s_and_channels_first_on_a_folder(tmp_path):
    def one_hot_loss(y, output):
        return -keras.ops.sum(y * keras.ops.log(output), axis=-1)

    for part, (x, _) in zip(("train", "test"), SMALL, strict=True):
        for i, pixels in enumerate(x[:12, ..., 0]):
            (tmp_path / part / "abc"[i % 3]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / part / "abc"[i % 3] / f"{i}.png")
    head = tiny(classes=3)
    model = keras.Sequential([keras.Input((1, 28, 28)), keras.layers.Permute((2, 3, 1)), head])
    model.compile(loss=one_hot_loss)
    x, y = np.moveaxis(SMALL[1][0], -1, 1) / 255, np.eye(3)[np.arange(12) % 3]
    run = untouched(model, tmp_path, scaling="unit")
    assert run.scores["loss"].mean() == pytest.approx(model.evaluate(x, y, verbose=0), rel=1e-5)


def test_ordinal_layers_in_the_classic_arm_are_named():
    early = ko.OrdinalPooling2D(2, name="early")
    model = keras.Sequential([keras.Input((28, 28, 1)), early, tiny((14, 14, 1))])
    assert "the classic too: 'early'" in experiment(model, scaling="unit").notes[-1]


def two_inputs():
    a, b = keras.Input((4, 1)), keras.Input((4, 1))
    return keras.Model([a, b], keras.layers.GlobalMaxPooling1D()(a + b))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([(x, y + 1) for x, y in SMALL], "start at 1"),
        ([(x, y + 0.5) for x, y in SMALL], "Compile"),
        ([(x, y * 0) for x, y in SMALL], "two classes"),
        ([SMALL[0], (SMALL[1][0] / 255, SMALL[1][1])], "uint8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_data_that_does_not_fit(source, message):
    with pytest.raises(ValueError, match=message):
        experiment(tiny(), source, scaling="unit")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: "lenet", "lenet5"),
        (lambda: tiny(classes=3), "each of the 10 classes"),
        (lambda: tiny((32, 32, 3)), r"\(32, 32, 3\).*\(28, 28, 1\)"),
        (lambda: keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)]), "no max or average"),
        (two_inputs, r"takes inputs of \(4, 1\), \(4, 1\)"),
    ],
)
def test_models_that_do_not_fit(model, message):
    with pytest.raises(ValueError, match=message):
        compare(model(), SMALL[0], scaling="unit")


@pytest.mark.slow
def test_a_diverging_run_says_so():
    with pytest.raises(ValueError, match="not finite"):
        compare(learning_rate=1e30)
