"""The layers beside Keras's own, and the failures that other pooling layers' users reported."""

import keras
import numpy as np
import pytest

import keras_ordinal as ko
from tests import oracle
from tests.helpers import (
    BACKEND,
    X_GRADIENT,
    W,
    X,
    assert_close,
    assert_valid,
    differentiate_layer,
    normal,
    only_on,
    random_weights,
    to_numpy,
    w_layer,
    with_ties,
)

IMPLEMENTATIONS = ["auto", "patches"]
KINDS = {"max": "Max", "average": "Average"}


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize(
    ("axes", "window"),
    [(1, (3, 2, "same")), (2, (2,)), (2, ((3, 2), (2, 1), "SAME")), (3, (2, None, "same"))],
    ids=str,
)
@pytest.mark.parametrize("kind", KINDS)
def test_windows_equal_keras(kind, axes, window, data_format):
    x = with_ties(2, *(5, 6, 3)[:axes], 3)
    theirs = getattr(keras.layers, f"{KINDS[kind]}Pooling{axes}D")
    expected = to_numpy(theirs(*(w.lower() if w == "SAME" else w for w in window))(x))
    if data_format == "channels_first":
        x, expected = np.moveaxis(x, -1, 1), np.moveaxis(expected, -1, 1)
    ours = getattr(ko, f"OrdinalPooling{axes}D")(
        *window, data_format=data_format, kernel_initializer=kind
    )
    assert_close(ours(x), expected)
    assert ours(keras.Input(x.shape[1:])).shape[1:] == expected.shape[1:]


@pytest.mark.parametrize(
    "options", [{}, {"data_format": "channels_first", "keepdims": True}], ids=str
)
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_global_layers_equal_keras(kind, axes, options):
    x = with_ties(2, *(3,) * axes, 3)
    expected = to_numpy(getattr(keras.layers, f"Global{KINDS[kind]}Pooling{axes}D")(**options)(x))
    ours = getattr(ko, f"GlobalOrdinalPooling{axes}D")(**options, kernel_initializer=kind)
    assert_close(ours(x), expected)
    assert ours(keras.Input(x.shape[1:])).shape[1:] == expected.shape[1:]


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
class TestReportedFailures:
    def test_x(self, implementation):
        y, dx, _ = differentiate_layer(w_layer(implementation=implementation), X)
        assert_close(y, 3.0)
        assert_close(dx, X_GRADIENT)

    def test_padding_never_counts(self, implementation):  # tensorflow 45579
        options = {"kernel_initializer": "uniform", "implementation": implementation}
        assert_close(ko.OrdinalPooling2D(3, 1, "same", **options)(-np.ones((1, 4, 4, 1))), -1.0)

    @pytest.mark.parametrize(("start", "expected"), [("average", 15.0), ("max", 20.0)])
    def test_uneven_padding(self, implementation, start, expected):  # keras 23233
        options = {"kernel_initializer": start, "implementation": implementation}
        layer = ko.OrdinalPooling2D((1, 3), (1, 2), "same", **options)
        assert_close(layer(np.float32([10, 20]).reshape(1, 1, 2, 1)), expected)

    def test_same_shape(self, implementation):  # keras 19721
        layer = ko.OrdinalPooling2D(2, padding="same", implementation=implementation)
        assert layer(keras.Input(batch_shape=(1, 5, 8, 1))).shape == (1, 3, 4, 1)
        assert tuple(layer(normal(1, 5, 8, 1)).shape) == (1, 3, 4, 1)

    def test_window_too_large(self, implementation):  # keras 22916
        with pytest.raises(ValueError, match=r"\(6, 6\).*5 x 5"):
            ko.OrdinalPooling2D(6, implementation=implementation)(keras.Input((5, 5, 1)))
        layer = ko.OrdinalPooling2D(6, implementation=implementation)
        model = keras.Sequential([keras.Input((None, None, 1)), layer])
        with pytest.raises(ValueError, match=r"\(6, 6\).*5 x 5"):
            model(normal(1, 5, 5, 1))

    @only_on("tensorflow")
    def test_window_too_large_in_a_graph(self, implementation):  # keras 22916
        import tensorflow as tf

        layer = ko.OrdinalPooling2D(6, implementation=implementation)
        pool = tf.function(layer, [tf.TensorSpec((None, None, None, 1))])
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"\(6, 6\).*5 5"):
            pool(normal(1, 5, 5, 1))

    def test_channels_first(self, implementation):  # tensorflow 2660
        layer = w_layer(data_format="channels_first", implementation=implementation)
        y, dx, _ = differentiate_layer(layer, X.reshape(1, 1, 2, 2))
        assert_close(y, 3.0)
        assert_close(dx, X_GRADIENT.reshape(1, 1, 2, 2))

    @pytest.mark.parametrize(
        "jit_compile", [False, pytest.param(True, marks=only_on("tensorflow", "jax"))]
    )
    def test_nan_in_each_cell(self, implementation, jit_compile):  # tensorflow 117287
        layer = ko.OrdinalPooling2D(kernel_initializer="max", implementation=implementation)
        model = keras.Sequential([layer])
        model.compile(jit_compile=jit_compile)
        x = np.where(np.eye(4, dtype=bool).reshape(4, 2, 2, 1), np.float32("nan"), X)
        assert np.isnan(model.predict_on_batch(x)).all()

    def test_the_first_of_equal_cells_wins(self, implementation):  # tensorflow 4886
        layer = ko.OrdinalPooling2D(kernel_initializer="max", implementation=implementation)
        _, dx, _ = differentiate_layer(layer, np.float32([1, 2, 2, 2]).reshape(X.shape))
        assert_close(dx, np.reshape([0, 1, 0, 0], X.shape))

    @pytest.mark.parametrize(
        ("optimizer", "size"),
        [
            (lambda: keras.optimizers.SGD(10.0), 2),  # keras 18883
            (lambda: keras.optimizers.SGD(1.0, use_ema=True), 2),  # keras 18949
            (lambda: keras.optimizers.AdamW(0.1, weight_decay=0.5), 2),  # keras 18949
            (lambda: keras.optimizers.Adam(0.1), 3),  # keras 15818
        ],
    )
    def test_training_keeps_weights_valid(self, implementation, optimizer, size):
        options = {"kernel_initializer": "max", "implementation": implementation}
        layer = ko.OrdinalPooling2D(size, 2, "same", **options)
        model = keras.Sequential([layer])
        model.compile(optimizer(), "mse")
        model.fit(normal(8, 4, 4, 2), np.zeros((8, 2, 2, 2)), batch_size=4, verbose=0)
        assert_valid(layer.rank_weights)
        assert to_numpy(layer.rank_weights)[0].max() < 1

    def test_an_all_negative_kernel_is_the_average(self, implementation):  # keras 18883
        layer = w_layer(implementation=implementation)
        layer.set_weights([-W])
        y, dx, dkernel = differentiate_layer(layer, X)
        assert_close(y, 2.5)
        assert_close(dx, 0.25)
        assert_close(dkernel, 0.0)

    @pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float16"])
    def test_half_precision(self, implementation, policy):  # keras 18139
        layer = w_layer(dtype=policy, implementation=implementation)
        y, _, dkernel = differentiate_layer(layer, X)
        assert keras.backend.standardize_dtype(y.dtype) == policy.removeprefix("mixed_")
        assert layer.kernel.dtype == "float32"
        assert_close(y, 3.0)
        assert_close(dkernel, [[1], [0], [-1], [-2]])


def test_unknown_size_trains():  # tensorflow 11651
    layer = ko.OrdinalPooling2D()
    model = keras.Sequential([keras.Input((None, None, 3)), layer])
    model.compile("sgd", "mse")
    for sizes, pooled in [((8, 8), (4, 4)), ((7, 9), (3, 4)), ((5, 4), (2, 2))]:
        x, before = normal(2, *sizes, 3), to_numpy(layer.rank_weights)
        model.fit(x, np.ones((2, *pooled, 3)), verbose=0)
        assert_valid(layer.rank_weights)
        assert (to_numpy(layer.rank_weights) != before).any()
        assert_close(
            model.predict_on_batch(x), oracle.pool(x, to_numpy(layer.rank_weights), (2, 2))[0]
        )


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_a_mask(data_format):  # tensorflow 33260
    x = np.float32([1, 2, 100, 100]).reshape(
        (1, 4, 1) if data_format == "channels_last" else (1, 1, 4)
    )
    mask = keras.ops.convert_to_tensor([[True, True, False, False]])
    assert_close(ko.GlobalOrdinalPooling1D(data_format)(x, mask=mask), 1.5)


def test_an_embeddings_mask_is_used_and_ends_here():
    def model(pooling):
        embedding = keras.layers.Embedding(9, 2, mask_zero=True, weights=[normal(9, 2)])
        return keras.Sequential([keras.Input((None,), dtype="int32"), embedding, pooling])

    tokens = np.int32([[3, 1, 4, 0, 0], [1, 5, 8, 2, 6]])
    ours = model(ko.GlobalOrdinalPooling1D(num_ranks=3))
    expected = model(keras.layers.GlobalAveragePooling1D()).predict_on_batch(tokens)
    assert_close(ours.predict_on_batch(tokens), expected)
    ours.compile("adam", "mse")
    loss = ours.train_on_batch(tokens, np.zeros((2, 2)))
    assert_close(loss, np.mean(expected**2))


def test_max_can_move():
    layer = ko.OrdinalPooling2D(kernel_initializer="max")
    assert_close(differentiate_layer(layer, X)[2], [[0], [-1], [-2], [-3]])


def test_the_forward_pass_normalizes():
    layer = w_layer()
    layer.set_weights([np.float32([[6], [2], [-5], [0]])])
    assert_close(layer.rank_weights, [[0.75], [0.25], [0], [0]])
    assert_close(layer(X), 3.75)


def test_a_large_kernel_trains_as_steadily_as_an_8x8_one():
    def top_weight_after_a_step(side):
        layer = ko.GlobalOrdinalPooling2D(kernel_initializer="max")
        model = keras.Sequential([layer])
        model.compile("adam", "mse")
        model.train_on_batch(normal(2, side, side, 1), np.zeros((2, 1)))
        assert_valid(layer.rank_weights)
        return to_numpy(layer.rank_weights)[0, 0]

    assert 0.9 < top_weight_after_a_step(32) == pytest.approx(top_weight_after_a_step(8), abs=0.005)


@pytest.mark.parametrize("regularizer", [None, keras.regularizers.L2(1.0)])
def test_sgd_moves_a_large_kernel_as_far_as_an_8x8_one(regularizer):
    def moved(side):
        layer = ko.GlobalOrdinalPooling2D(kernel_initializer="max", kernel_regularizer=regularizer)
        model = keras.Sequential([layer])
        model.compile(keras.optimizers.SGD(1e-3), "mse")
        x = np.linspace(0, 1, side * side).reshape(1, side, side, 1)
        model.fit(np.tile(x, (10, 1, 1, 1)), np.zeros((10, 1)), batch_size=1, verbose=0)
        return 1 - to_numpy(layer.rank_weights)[0, 0]

    assert 0.2 < moved(224) == pytest.approx(moved(8), rel=0.1)


def test_sums_are_float32_under_mixed_precision():
    x = np.full((1, 3000, 1), 1000, "float32")
    assert_close(ko.GlobalOrdinalPooling1D(dtype="mixed_float16")(x), 1000.0)


@pytest.mark.skipif(BACKEND == "torch", reason="Keras computes in float32 on PyTorch")
@pytest.mark.parametrize("size", [3, 5])
def test_float64(size):
    if BACKEND == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
    try:
        # Cells that only float64 tells apart.
        x = 1 + 1e-9 * normal(2, 6, 6, 2).astype("float64")
        layer = ko.OrdinalPooling2D(size, 2, "same", kernel_initializer="uniform", dtype="float64")
        y = layer(x)
        assert_close(
            y, oracle.pool(x, to_numpy(layer.rank_weights), (size,) * 2, (2, 2), "same")[0], 1e-13
        )
        _, dx, _ = differentiate_layer(layer, keras.ops.convert_to_tensor(x, "float64"))
        assert_close(
            dx, oracle.pool(x, to_numpy(layer.rank_weights), (size,) * 2, (2, 2), "same")[1], 1e-13
        )
    finally:
        if BACKEND == "jax":
            jax.config.update("jax_enable_x64", False)


def test_num_ranks_serves_any_size():
    layer = ko.GlobalOrdinalPooling2D(num_ranks=4, kernel_initializer="max")
    model = keras.Sequential([keras.Input((None, None, 1)), layer])
    assert_close(model.predict_on_batch(np.arange(3.0).reshape(1, 1, 3, 1)), 2.0)
    assert_close(model.predict_on_batch(np.arange(8.0).reshape(1, 2, 4, 1)), 6.5)


def test_without_num_ranks_fewer_cells_are_exact_and_more_are_refused():
    layer = ko.GlobalOrdinalPooling1D(kernel_initializer="max")
    layer.build((None, 4, 1))
    assert_close(layer(np.arange(3.0).reshape(1, 3, 1)), 2.0)
    with pytest.raises(ValueError, match=r"4 cells.*`num_ranks`.*5"):
        layer(normal(1, 5, 1))


@pytest.mark.parametrize("cells", [4, 256])
def test_the_regularizer_sees_rank_weights(cells):
    layer = ko.GlobalOrdinalPooling1D(kernel_regularizer=keras.regularizers.L2(1.0))
    layer.build((None, cells, 3))
    assert_close(sum(layer.losses), 3 / cells)


def test_config_round_trip():
    options = {"kernel_initializer": ko.initializers.TopK(2), "kernel_regularizer": "l2"}
    options |= {"implementation": "patches", "name": "pool", "dtype": "mixed_float16"}
    for layer in [
        ko.OrdinalPooling2D((3, 2), 1, "same", "channels_first", **options),
        ko.GlobalOrdinalPooling2D("channels_first", True, num_ranks=5, trainable=False, **options),
    ]:
        copy = keras.layers.deserialize(keras.layers.serialize(layer))
        assert copy.get_config() == layer.get_config()
        assert (copy.implementation, copy.kernel_initializer.k, copy.name) == ("patches", 2, "pool")


def test_the_default_data_format_is_keras_s():
    keras.config.set_image_data_format("channels_first")
    try:
        assert ko.OrdinalPooling2D().compute_output_shape((1, 3, 4, 4)) == (1, 3, 2, 2)
    finally:
        keras.config.set_image_data_format("channels_last")


def test_any_keras_initializer_is_normalized():
    weights = random_weights(4, 2)
    layer = ko.OrdinalPooling2D(kernel_initializer=keras.initializers.Constant(5 * weights))
    layer.build((None, 2, 2, 2))
    assert_close(layer.kernel.value, weights)


@pytest.mark.parametrize(
    ("layer", "argument", "value"),
    [
        *((ko.OrdinalPooling2D, "pool_size", v) for v in (0, -1, 2.5, (2, 2, 2), "2", None, True)),
        (ko.OrdinalPooling2D, "strides", (1, 0)),
        (ko.OrdinalPooling1D, "padding", "causal"),
        (ko.OrdinalPooling3D, "data_format", "NHWC"),
        (ko.OrdinalPooling2D, "implementation", "fast"),
        (ko.OrdinalPooling2D, "kernel_initializer", "maximum"),
        (ko.GlobalOrdinalPooling2D, "num_ranks", 0),
        (ko.GlobalOrdinalPooling1D, "keepdims", "yes"),
    ],
)
def test_bad_arguments_fail_at_construction(layer, argument, value):
    with pytest.raises(ValueError, match=f"`{argument}` must be") as error:
        layer(**{argument: value})
    assert f"Received: {argument}={value!r}" in str(error.value)


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (ko.OrdinalPooling2D, (4, 4, None), "channel count must be known"),
        (ko.OrdinalPooling2D, (4, 3), "ndim=4"),
        (ko.GlobalOrdinalPooling2D, (None, 4, 3), r"`num_ranks`.*\(None, 4\)"),
    ],
)
def test_bad_shapes_fail_at_build(layer, shape, message):
    with pytest.raises(ValueError, match=message):
        layer()(keras.Input(shape))


def test_one_instance_serves_one_channel_count():
    with pytest.raises(ValueError, match="to have value 1"):
        w_layer()(normal(1, 2, 2, 3))
