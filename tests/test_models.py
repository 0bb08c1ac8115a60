"""Every family from one list: the papers' sizes, twins, training, saving and exports."""

from functools import partial

import keras
import numpy as np
import pytest

import keras_ordinal as ko
from keras_ordinal import models
from keras_ordinal.models import quantizers
from tests.helpers import assert_close, differentiate, normal, only_on, to_numpy

slow = pytest.mark.slow
FAMILIES = [
    pytest.param(models.baseline2, id="plain"),
    pytest.param(partial(models.a_lenet5, "d"), id="a_lenet5"),
    pytest.param(partial(models.a_vgg, 6), id="a_vgg", marks=slow),
    pytest.param(models.densenet_bc, id="densenet", marks=slow),
    pytest.param(partial(models.quantized_resnet, activation=4), id="quantized", marks=slow),
]


def shapes_only(build, *arguments, **options):
    """Build without drawing weights, of which A-VGG8 has 138 million."""
    with keras.StatelessScope(initialize_variables=False):
        return build(*arguments, **options)


def trainable(model):
    return sum(np.prod(weight.shape) for weight in model.trainable_weights)


def layout(model):
    """Return the model in the notation of the paper's table."""
    words = []
    for layer in model.layers:
        if hasattr(layer, "pool_size"):
            words.append(f"{type(layer).__name__[0]}{layer.pool_size[0]}")
        elif size := getattr(layer, "filters", None) or getattr(layer, "units", None):
            words.append(str(size))
    return " ".join(words)


@pytest.mark.parametrize(
    ("build", "parameters", "added"),
    [
        (models.baseline, 52_746, 4_224),
        (models.baseline2, 23_946, 3_328),
        (models.lenet5, 61_706, 88),
        (models.cifar_cnn, 595_210, 2_560),
        (partial(models.a_lenet5, "plain"), 62_006, 88),
        (models.densenet_bc, 769_162, 4 * (108 + 150) + 64 * 342),
        (partial(models.a_vgg, 16, classes=100), 65_472_576, 16 * 256 + 4 * 512),
    ],
)
def test_parameter_counts(build, parameters, added):
    assert trainable(shapes_only(build)) == parameters
    assert trainable(shapes_only(build, ordinal=True)) == parameters + added


SEVEN = "64 64 128 128 256 256 256"


@pytest.mark.parametrize(
    ("build", "depth", "expected", "features"),
    [
        (models.a_vgg, 6, "64 128 256 A2 512 512 M8 10", 2048),
        (models.a_vgg, 8, "64 128 256 A2 512 512 M4 8192 8192 10", 8192),
        (models.a_vgg, 11, f"{SEVEN} A4 512 512 512 M4 10", 2048),
        (models.a_vgg, 13, f"{SEVEN} A4 512 512 512 M4 2048 2048 10", 2048),
        (models.a_vgg, 14, f"{SEVEN} A4 {'512 ' * 6}M2 10", 8192),
        (models.a_vgg, 16, f"{SEVEN} A4 {'512 ' * 6}M2 4096 4096 10", 8192),
        (models.vgg, 8, "64 M2 128 M2 256 M2 512 M2 512 M2 8192 8192 10", 512),
        (
            models.vgg,
            16,
            f"64 64 M2 128 128 M2 {'256 ' * 3}M2 {'512 512 512 M2 ' * 2}4096 4096 10",
            512,
        ),
        (models.a_lenet5, "a", "6 16 A2 M2 120 84 10", 576),
        (models.a_lenet5, "b", "6 16 M2 A2 120 84 10", 576),
        (models.a_lenet5, "c", "6 16 A3 M2 120 84 10", 256),
        (models.a_lenet5, "d", "6 16 M3 A2 120 84 10", 256),
        (models.a_lenet5, "e", "6 16 A2 M3 120 84 10", 256),
        (models.a_lenet5, "max4", "6 16 M4 120 84 10", 576),
        (models.a_lenet5, "plain", "6 M2 16 M2 120 84 10", 400),
    ],
)
def test_layouts(build, depth, expected, features):
    model = shapes_only(build, depth)
    assert layout(model) == expected
    assert model.get_layer("flatten").output.shape == (None, features)


def test_a_vgg16_can_have_the_parameters_of_vgg16():
    model = shapes_only(models.a_vgg, 16, poolings=[("average", 4), ("max", 8)])
    assert model.count_params() == shapes_only(models.vgg, 16).count_params()


@pytest.mark.parametrize("depth", [14, 20])
def test_resnet_depth_and_poolings(depth):
    model = shapes_only(models.quantized_resnet, depth, ordinal=True)
    convolutions = [layer for layer in model.layers if isinstance(layer, keras.layers.Conv2D)]
    assert sum(layer.kernel_size == (3, 3) for layer in convolutions) + 1 == depth
    assert {layer.strides for layer in convolutions} == {(1, 1)}
    assert sorted(layer.kernel.shape[1] for layer in ko.ordinal_layers(model)) == [32, 32, 64, 64]
    assert model.get_layer("global_pooling").input.shape == (None, 8, 8, 64)


def twins(build, **options):
    for ordinal in (False, True):
        keras.utils.set_random_seed(1)
        yield build(ordinal=ordinal, **options)


@pytest.mark.parametrize("build", FAMILIES)
def test_twins_start_alike_at_another_size_then_train_and_save(build, tmp_path):
    classic, ordinal = twins(build, input_shape=(17, 20, 2), classes=3)
    x = normal(4, 17, 20, 2)
    # In training mode, since fresh batch statistics would flatten a deep network's output.
    y = to_numpy(classic(x, training=True))
    assert y.shape == (4, 3)
    assert np.ptp(y, axis=0).max() > 1e-4
    assert_close(ordinal(x, training=True), y, 1e-5)
    before = ko.templates.kernels(ordinal)
    ordinal.compile("adam", "sparse_categorical_crossentropy", run_eagerly=True)
    assert np.isfinite(ordinal.train_on_batch(x, np.array([0, 1, 2, 0])))
    assert all((w != before[name]).any() for name, w in ko.templates.kernels(ordinal).items())
    ordinal.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(x), to_numpy(ordinal(x)))


@slow
@only_on("tensorflow")
@pytest.mark.parametrize("build", FAMILIES)
def test_exports(build, tmp_path):
    import tensorflow as tf

    model, x = build(ordinal=True, input_shape=(16, 16, 3)), normal(2, 16, 16, 3)
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(str(tmp_path))
    assert_close(loaded.serve(x), to_numpy(model(x)), 1e-4)


def test_min_pooling_twins():
    classic, ordinal = twins(models.lenet5, pooling="min", activation=None)
    assert_close(ordinal(normal(2, 28, 28, 1)), to_numpy(classic(normal(2, 28, 28, 1))))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (partial(models.vgg, input_shape=(28, 28, 1)), "too small.*pooling_5"),
        (partial(models.a_vgg, 7), r"\[6, 8, 11, 13, 14, 16\]"),
        (partial(models.a_vgg, poolings=[("max", 2)]), "two entries"),
        (partial(models.a_lenet5, ["max", 2]), "pair like"),
        (partial(models.quantized_resnet, precision=0), "`precision`"),
        (partial(models.quantized_resnet, activation="relu", requantize=True), "a precision"),
        (partial(models.baseline, classes=0), "`classes`"),
        (lambda: models.fold_linear(models.lenet5()), "no activation"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        shapes_only(build)


ALLOWED = {1: [-1, 1], "ternary": [-1, 0, 1], 2: [-1, -0.5, 0, 0.5], 4: np.arange(-8, 8) / 8}


@pytest.mark.parametrize("precision", ALLOWED)
def test_quantizers_take_the_nearest_value_and_pass_gradients_within_one(precision):
    x = np.float32([*normal(500), -1, 1])
    y, gradient = differentiate(partial(quantizers.quantize, precision=precision), [x])
    allowed = np.array(ALLOWED[precision])
    assert (to_numpy(y) == allowed[np.abs(x[:, None] - allowed).argmin(axis=1)]).all()
    assert (to_numpy(gradient) == (np.abs(x) <= 1)).all()


@pytest.mark.parametrize(("precision", "activation"), [(1, 1), ("ternary", 4)])
def test_quantized_networks_compute_with_allowed_values_only(precision, activation):
    def inputs_of_convolutions(**options):
        model = models.quantized_resnet(
            14, True, (8, 8, 3), 4, "average", activation, precision, **options
        )
        inner = [layer for layer in model.layers if isinstance(layer, keras.layers.Conv2D)][1:]
        values = keras.Model(model.input, [layer.input for layer in inner])(x, training=True)
        return model, {*np.concatenate([to_numpy(value).ravel() for value in values])}

    x = normal(2, 8, 8, 3)
    assert inputs_of_convolutions()[1] > {*ALLOWED[activation]}
    model, values = inputs_of_convolutions(requantize=True)
    assert values == {*ALLOWED[activation]}
    # A single 1 in the input reads the weights in effect back out.
    convolution, head = model.get_layer("stage_1_unit_1_a_conv"), model.get_layer("classifier")
    impulse = np.zeros((16, 3, 3, 16), "float32")
    impulse[:, 1, 1] = np.eye(16)
    head.activation = keras.activations.linear
    for weights in (convolution(impulse), head(np.eye(64, dtype="float32"))):
        assert {*to_numpy(weights).ravel()} == {*ALLOWED[precision]}
    keras.optimizers.SGD(1.0).apply([keras.ops.full(head.kernel.shape, 5.0)], [head.kernel])
    assert (to_numpy(head.kernel) == -1).all()


@pytest.mark.parametrize("sequential", [False, True])
def test_folding_keeps_the_predictions(sequential):
    dense = partial(keras.layers.Dense, bias_initializer="random_normal")
    stack = [dense(6, "relu"), dense(9), dense(7, use_bias=False), dense(8), dense(3, "softmax")]
    model = keras.Sequential([keras.Input((5,)), *stack])
    model = model if sequential else keras.Model(model.inputs[0], model.outputs[0])
    folded = models.fold_linear(model)
    assert folded.count_params() == 6 * 6 + 7 * 3
    assert_close(folded(normal(4, 5)), to_numpy(model(normal(4, 5))))


@slow
def test_folding_a_vgg13_gives_the_shape_of_a_vgg11():
    model, x = models.a_vgg(13, input_shape=(16, 16, 3), linear=True), normal(4, 16, 16, 3)
    folded = models.fold_linear(model)
    assert layout(folded) == layout(shapes_only(models.a_vgg, 11))
    assert_close(folded(x, training=True), to_numpy(model(x, training=True)))
