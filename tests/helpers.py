import os
import subprocess
import sys
import textwrap
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_ordinal as ko
from tests import oracle

BACKEND = keras.backend.backend()
ROOT = Path(__file__).parents[1]
X = np.float32([[1, 4], [3, 2]]).reshape(1, 2, 2, 1)
W = np.float32([[0.4], [0.3], [0.2], [0.1]])
X_GRADIENT = np.float32([[0.1, 0.4], [0.3, 0.2]]).reshape(X.shape)


def only_on(*backends):
    return pytest.mark.skipif(BACKEND not in backends, reason=f"needs one of {backends}")


def to_numpy(x):
    if keras.ops.is_tensor(x) and "bfloat16" in str(x.dtype):
        x = keras.ops.cast(x, "float32")
    return keras.ops.convert_to_numpy(x)


def assert_close(actual, expected, tolerance=1e-5):
    actual = to_numpy(actual)
    assert actual.shape == np.shape(expected) or np.isscalar(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def assert_valid(weights):
    assert to_numpy(weights).min() >= 0
    assert_close(to_numpy(weights).sum(0), 1.0)


def with_ties(*shape, seed=0):
    """Return few distinct values, of both signs and with both zeros."""
    values = np.float32([-3.5, -2, -1, -0.0, 0, 0.5, 2, 3])
    return np.random.default_rng(seed).choice(values, shape)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def random_weights(ranks, channels, seed=0):
    return oracle.normalize(np.random.default_rng(seed).random((ranks, channels))).astype("float32")


def w_layer(**options):
    """Return the 2x2 layer with weights W, which pools X to 3.0."""
    layer = ko.OrdinalPooling2D(2, **options)
    layer.build((None, 1, 2, 2) if layer.data_format == "channels_first" else X.shape)
    layer.set_weights([W])
    return layer


def differentiate(function, inputs, dy=None, wrap=lambda step: step):
    """Return `function(*inputs)` and its gradients by the backend's own autodiff."""
    inputs = [keras.ops.convert_to_tensor(value) for value in inputs]

    def upstream(y):
        return keras.ops.ones_like(y) if dy is None else keras.ops.cast(dy, y.dtype)

    if BACKEND == "jax":
        import jax

        y, pull_back = jax.vjp(function, *inputs)
        return y, *pull_back(upstream(y))
    if BACKEND == "torch":
        import torch

        inputs = [value.detach().requires_grad_() for value in inputs]
        y = function(*inputs)
        return y, *torch.autograd.grad(y, inputs, upstream(y))
    import tensorflow as tf

    def step(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = function(*inputs)
        return y, *tape.gradient(y, inputs, upstream(y))

    return wrap(step)(*inputs)


def differentiate_layer(layer, x, dy=None, **options):
    """Return the output and the gradients of the input and of the kernel."""
    if not layer.built:
        layer.build(np.shape(x))

    def call(x, kernel):
        return layer.stateless_call([kernel], [], keras.ops.cast(x, layer.input_dtype))[0]

    return differentiate(call, [x, layer.get_weights()[0]], dy, **options)


def run_python(code, *arguments, **environment):
    """Run `code` in a new process, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout
