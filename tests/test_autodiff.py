"""A custom gradient must not take away what plain operations would have given."""

import numpy as np
import pytest
from keras import ops

import keras_ordinal as ko
from tests import oracle
from tests.helpers import BACKEND, assert_close, normal, only_on, random_weights, with_ties

# Packed, counted with a network, and counted without one, all with borders. Then 2x2 mixed.
pytestmark = pytest.mark.parametrize(
    "size", [2, *(pytest.param(size, marks=pytest.mark.slow) for size in (5, 9, "mixed"))]
)


class Problem:
    """The loss sum(y**3) / 3, with its derivatives from the oracle."""

    def __init__(self, size):
        self.form = "mixed" if size == "mixed" else "full"
        size = 2 if size == "mixed" else size
        self.parts = oracle.max_mean_min(4) if self.form == "mixed" else np.eye(size * size)
        self.geometry = {"pool_size": (size, size), "strides": (2, 2), "padding": "same"}
        self.arrays = with_ties(2, 3, 5, 2), random_weights(self.parts.shape[1], 2)
        self.steps = [normal(*array.shape) for array in self.arrays]
        self.inputs = tuple(map(ops.convert_to_tensor, self.arrays))
        self.tangents = tuple(map(ops.convert_to_tensor, self.steps))
        self.y, self.dx, _ = self.oracle(*self.arrays)

    def oracle(self, x, weights, dy=None):
        y, dx, dweights = oracle.pool(x, self.parts @ weights, dy=dy, **self.geometry)
        return y, dx, self.parts.T @ dweights

    def pool(self, x, weights):
        return ko.ops.ordinal_pool(x, weights, **self.geometry, form=self.form)

    def loss(self, x, weights):
        return ops.sum(self.pool(x, weights) ** 3) / 3

    def along_steps(self, function):
        """Return the derivative of `function` along `steps`, by differences that keep the order."""
        x, weights = self.arrays
        # Break ties by the rule, by far more than the step and far less than the tolerance.
        x = x - 1e-6 * np.arange(x[0].size).reshape(x.shape[1:]) / x[0].size
        ahead, behind = (
            function(x + h * self.steps[0].astype(float), weights + h * self.steps[1].astype(float))
            for h in (2e-9, -2e-9)
        )
        return [(a - b) / 4e-9 for a, b in zip(ahead, behind, strict=True)]

    def check_jvp(self, actual):
        (expected,) = self.along_steps(lambda x, w: self.oracle(x, w)[:1])
        assert_close(actual, expected, 1e-3)

    def check_hessian_product(self, actual):
        def gradients(x, weights):
            y = self.oracle(x, weights)[0]
            return self.oracle(x, weights, y**2)[1:]

        for got, expected in zip(actual, self.along_steps(gradients), strict=True):
            assert_close(got, expected, 1e-3)

    def check_jacobian(self, jacobian):
        assert_close(ops.sum(jacobian, axis=(0, 1, 2, 3)), self.dx)


@only_on("tensorflow")
@pytest.mark.slow
@pytest.mark.parametrize("mode", ["eager", "graph", "unknown size", "tape around a graph"])
class TestTensorFlow:
    def run(self, mode, problem, function):
        import tensorflow as tf

        if mode == "tape around a graph":
            problem.pool = tf.function(problem.pool, autograph=False)
        elif mode != "eager":
            specs = [tf.TensorSpec((None, None, None, 2)), tf.TensorSpec(problem.arrays[1].shape)]
            function = tf.function(function, specs if mode != "graph" else None, autograph=False)
        return function(*problem.inputs)

    def test_second_order(self, size, mode):
        import tensorflow as tf

        problem = Problem(size)

        def hessian_product(*inputs):
            with tf.GradientTape() as outer:
                outer.watch(inputs)
                with tf.GradientTape() as inner:
                    inner.watch(inputs)
                    loss = problem.loss(*inputs)
                gradients = inner.gradient(loss, inputs)
            return outer.gradient(gradients, inputs, problem.tangents)

        problem.check_hessian_product(self.run(mode, problem, hessian_product))

    def test_forward_mode(self, size, mode):
        import tensorflow as tf

        problem = Problem(size)

        def jvp(*inputs):
            with tf.autodiff.ForwardAccumulator(inputs, problem.tangents) as accumulator:
                y = problem.pool(*inputs)
            return accumulator.jvp(y)

        problem.check_jvp(self.run(mode, problem, jvp))

    def test_jacobian(self, size, mode):
        import tensorflow as tf

        problem = Problem(size)

        def jacobian(x, weights):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = problem.pool(x, weights)
            return tape.jacobian(y, x)

        problem.check_jacobian(self.run(mode, problem, jacobian))

    def test_per_sample_gradients(self, size, mode):
        import tensorflow as tf

        problem = Problem(size)

        def per_sample(x, weights):
            def gradient(sample):
                with tf.GradientTape() as tape:
                    tape.watch(sample)
                    y = problem.pool(sample[None], weights)
                return tape.gradient(y, sample)

            return tf.vectorized_map(gradient, x)

        assert_close(self.run(mode, problem, per_sample), problem.dx)

    def test_recompute_grad(self, size, mode):
        import tensorflow as tf

        problem = Problem(size)

        def gradient(x, weights):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = tf.recompute_grad(problem.pool)(x, weights)
            return tape.gradient(y, x)

        assert_close(self.run(mode, problem, gradient), problem.dx)


@only_on("jax", "torch")
class TestFunctionTransforms:
    @pytest.fixture
    def transforms(self):
        import importlib

        return importlib.import_module({"jax": "jax", "torch": "torch.func"}[BACKEND])

    def test_forward_mode(self, size, transforms):
        problem = Problem(size)
        problem.check_jvp(transforms.jvp(problem.pool, problem.inputs, problem.tangents)[1])

    def test_second_order(self, size, transforms):
        problem = Problem(size)
        gradients = transforms.grad(problem.loss, (0, 1))
        problem.check_hessian_product(
            transforms.jvp(gradients, problem.inputs, problem.tangents)[1]
        )
        problem.check_hessian_product(
            transforms.vjp(gradients, *problem.inputs)[1](problem.tangents)
        )

    def test_jacobians(self, size, transforms):
        problem = Problem(size)
        problem.check_jacobian(transforms.jacrev(problem.pool)(*problem.inputs))
        problem.check_jacobian(transforms.jacfwd(problem.pool)(*problem.inputs))

    def test_per_sample_gradients(self, size, transforms):
        problem = Problem(size)
        x, weights = problem.inputs
        gradient = transforms.grad(lambda sample: problem.pool(sample[None], weights).sum())
        assert_close(transforms.vmap(gradient)(x), problem.dx)


@only_on("torch")
def test_second_order_by_autograd(size):
    import torch

    problem = Problem(size)
    product = torch.autograd.functional.vhp(problem.loss, problem.inputs, problem.tangents)[1]
    problem.check_hessian_product(product)
