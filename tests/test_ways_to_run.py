"""Compilation, determinism, wrappers, freezing and many devices."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

import keras_ordinal as ko
from tests import oracle
from tests.helpers import (
    BACKEND,
    assert_close,
    assert_valid,
    differentiate,
    normal,
    only_on,
    random_weights,
    run_python,
    to_numpy,
)


def small_model(**options):
    keras.utils.set_random_seed(0)
    pooling = [ko.OrdinalPooling2D(3, 2, **options), ko.GlobalOrdinalPooling2D(**options)]
    convolution = keras.layers.Conv2D(3, 2, **options)
    return keras.Sequential([keras.Input((12, 10, 1)), convolution, *pooling])


def fit(model, optimizer="sgd", **options):
    model.compile(optimizer, "mse", **options)
    model.fit(normal(10, 12, 10, 1), normal(10, 3), batch_size=4, shuffle=False, verbose=0)
    return model.get_weights()


def assert_same_weights(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(np.array(got), np.array(wanted))


@pytest.fixture(scope="module")
def trained():
    weights = fit(small_model(), jit_compile=False)
    assert all((a != b).any() for a, b in zip(weights, small_model().get_weights(), strict=True))
    return weights


@pytest.mark.parametrize(
    "options",
    [
        {"run_eagerly": True},
        pytest.param({"jit_compile": True}, marks=[pytest.mark.slow] * (BACKEND == "torch")),
        pytest.param({"steps_per_execution": 2}, marks=only_on("tensorflow", "jax")),
    ],
    ids=str,
)
def test_every_way_to_fit_reaches_the_same_weights(options, trained):
    assert_same_weights(fit(small_model(), **options), trained)


@only_on("tensorflow")
def test_run_functions_eagerly():
    import tensorflow as tf

    x = normal(1, 4, 4, 4, 2)
    tf.config.run_functions_eagerly(True)
    try:
        model = keras.Sequential([ko.OrdinalPooling3D()])
        model.compile("sgd", "mse")
        loss = model.train_on_batch(x, np.zeros((1, 2, 2, 2, 2)))
    finally:
        tf.config.run_functions_eagerly(False)
    assert_close(loss, np.mean(to_numpy(keras.layers.AveragePooling3D(2)(x)) ** 2))


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_fit_in_mixed_precision(policy):
    layer = ko.OrdinalPooling2D(dtype=policy)
    model, x = keras.Sequential([layer]), normal(8, 4, 4, 2)
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(0.1), 4.0), "mse")
    model.fit(x, keras.layers.MaxPooling2D()(x), epochs=10, verbose=0)
    assert_valid(layer.rank_weights)
    assert to_numpy(layer.rank_weights)[0].min() > 0.6


def test_a_frozen_layer_stays_and_passes_gradients_on():
    model = small_model()
    model.layers[1].trainable = False
    before, after = model.get_weights(), fit(model)
    assert [(a != b).any() for a, b in zip(before, after, strict=True)] == [True, True, False, True]


@pytest.mark.parametrize("steps", [3, None])
def test_time_distributed(steps):
    layer, x = ko.OrdinalPooling2D(kernel_initializer="max"), normal(2, 3, 4, 4, 2)
    model = keras.Sequential([keras.Input((steps, 4, 4, 2)), keras.layers.TimeDistributed(layer)])
    expected = x.reshape(2, 3, 2, 2, 2, 2, 2).max(axis=(3, 5))
    assert_close(model.predict_on_batch(x), expected)
    model.compile("adam", "mse")
    model.train_on_batch(x, expected * 0)
    assert to_numpy(layer.rank_weights)[0].max() < 1


def test_rematerialization(trained):
    first = small_model().layers[0]
    with keras.RematScope(mode="full"):
        pooling = [ko.OrdinalPooling2D(3, 2), ko.GlobalOrdinalPooling2D()]
    model = keras.Sequential([keras.Input((12, 10, 1)), first, *pooling])
    assert_same_weights(fit(model), trained)


@only_on("tensorflow")
@pytest.mark.parametrize("steps", [4, 70])
def test_a_gradient_through_a_branch_of_a_graph(steps):
    import tensorflow as tf

    layer = ko.GlobalOrdinalPooling1D(kernel_initializer="uniform")
    x, mask = tf.constant(normal(2, steps, 3)), normal(2, steps) > -0.5
    layer.build(x.shape)

    @tf.function(autograph=False)
    def branch(x, mask):
        return tf.cond(tf.reduce_any(mask), lambda: layer(x, mask=mask), lambda: x[:, 0])

    with tf.GradientTape() as tape:
        tape.watch(x)
        y = branch(x, mask)
    expected = oracle.pool(x.numpy(), to_numpy(layer.rank_weights), mask=mask)
    assert_close(tape.gradient(y, x), expected[1])


@only_on("tensorflow")
@pytest.mark.parametrize("cells", [4, pytest.param(20, marks=pytest.mark.slow), 300])
def test_a_gradient_around_a_vectorized_map(cells):
    import tensorflow as tf

    x, weights = normal(3, cells, 2), random_weights(cells, 2)

    def pool(x, weights):
        one = tf.function(ko.ops.global_ordinal_pool, autograph=False)
        return tf.vectorized_map(lambda row: one(row[None], weights)[0], x)

    for got, wanted in zip(differentiate(pool, [x, weights]), oracle.pool(x, weights), strict=True):
        assert_close(got, wanted, 1e-4)


@only_on("torch")
def test_what_pytorch_may_do_around_a_pooling():
    import torch

    arrays, masks = (normal(2, 20, 3), random_weights(20, 3)), normal(2, 2, 20) > -0.5
    x, weights = (torch.tensor(array, requires_grad=True) for array in arrays)
    y, dx, _ = oracle.pool(*arrays, mask=masks[0])

    def pool(mask):
        return ko.ops.global_ordinal_pool(x, weights, mask=mask)

    mask = torch.tensor(masks[0])
    assert_close(torch.func.vmap(pool)(torch.tensor(masks))[0], y)
    assert_close(torch.func.vmap(lambda h: h * pool(mask))(torch.ones(2))[0], y)
    with torch.autograd.graph.save_on_cpu():
        assert_close(torch.autograd.grad(pool(mask).sum(), x, create_graph=True)[0], dx)
    pooled = pool(mask)
    mask.logical_not_()
    assert_close(torch.autograd.grad(pooled.sum(), x)[0], dx)
    whole = torch.compile(lambda x, w: ko.ops.ordinal_pool(x, w), backend="eager", fullgraph=True)
    assert_close(whole(x, weights[:2]), oracle.pool(arrays[0], arrays[1][:2], (2,))[0])


@only_on("tensorflow")
def test_inside_a_data_pipeline():
    import tensorflow as tf

    layer, x = ko.OrdinalPooling2D(kernel_initializer="uniform"), normal(2, 4, 4, 2)
    layer.build(x.shape)
    (y,) = tf.data.Dataset.from_tensor_slices(x).batch(2).map(layer)
    assert_close(y, oracle.pool(x, to_numpy(layer.rank_weights), (2, 2))[0])


@only_on("tensorflow")
@pytest.mark.slow
def test_op_determinism():  # tensorflow 62067
    run_python("""
        import tensorflow as tf
        tf.config.experimental.enable_op_determinism()
        from tests.test_ways_to_run import fit, small_model
        first, second = fit(small_model(), "adam"), fit(small_model(), "adam")
        assert all((a == b).all() for a, b in zip(first, second))
        """)


@only_on("tensorflow")
@pytest.mark.slow
def test_mirrored_strategy(trained):  # tensorflow 37834
    printed = run_python("""
        import json, tensorflow as tf
        (cpu,) = tf.config.list_physical_devices("CPU")
        two = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, two)
        from tests.test_ways_to_run import fit, small_model
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            print(json.dumps([weight.tolist() for weight in fit(small_model())]))
        """)
    assert_same_weights(json.loads(printed), trained)


def custom_loop(strategy):
    import tensorflow as tf

    with strategy.scope():
        model, optimizer = small_model(), keras.optimizers.SGD(0.5)
        optimizer.build(model.trainable_weights)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((model(x) - y) ** 2) / 12
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    data = tf.data.Dataset.from_tensor_slices((normal(8, 12, 10, 1), normal(8, 3))).batch(4)
    run = tf.function(lambda batch: strategy.run(step, batch))
    for batch in strategy.experimental_distribute_dataset(data):
        run(batch)
    return [weight.tolist() for weight in model.get_weights()]


@only_on("tensorflow")
@pytest.mark.slow
def test_multi_worker_mirrored_strategy():
    import tensorflow as tf

    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    code = """
        import json, tensorflow as tf
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        from tests.test_ways_to_run import custom_loop
        assert strategy.num_replicas_in_sync == 2
        print(json.dumps(custom_loop(strategy)))
        """

    def work(index):
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        return json.loads(run_python(code, TF_CONFIG=json.dumps(config)))

    with ThreadPoolExecutor(2) as pool:
        workers = list(pool.map(work, range(2)))
    expected = custom_loop(tf.distribute.get_strategy())
    for weights in workers:
        assert_same_weights(weights, expected)


@pytest.mark.slow
def test_importing_loads_nothing_heavy():
    run_python("""
        import sys, keras
        before = {name.split(".")[0] for name in sys.modules}
        import keras_ordinal
        added = {name.split(".")[0] for name in sys.modules} - before - sys.stdlib_module_names
        assert added == {"keras_ordinal"}, added
        """)
