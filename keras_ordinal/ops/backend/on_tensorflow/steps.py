"""What TensorFlow compiles of a plan, beside the plan's own steps."""

import functools

import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.on_tensorflow import parts
from keras_ordinal.ops.backend.on_tensorflow.autodiff import pull_back
from keras_ordinal.ops.plan import Plan
from keras_ordinal.ops.regions import Regions


def transpose(
    plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, ranks: list[Tensor], dy: Tensor
) -> list[Tensor]:
    """Return the gradients of `x` and `weights`. Without `ranks`, it finds them first."""
    if ranks:
        return pull_back(lambda x, weights: plan.value(x, mask, weights, ranks), [x, weights], dy)
    tangent = functools.partial(plan.tangent, x, mask, weights, plan.rank(x, mask))
    return pull_back(tangent, [tf.zeros_like(x), tf.zeros_like(weights)], dy)


def value_in_parts(plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, ranks: list) -> Tensor:
    """As `Plan.value` for windows, which have no `mask`. Each part finds its own `ranks`."""

    def value(x: Tensor) -> Tensor:
        return plan.value(x, mask, weights, plan.rank(x, mask))

    return parts.map_samples(value, Regions(x, plan.window), x)


def transpose_in_parts(
    plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, ranks: list, dy: Tensor
) -> list[Tensor]:
    """As `transpose`, in the same way."""

    def gradients(x: Tensor, dy: Tensor) -> list[Tensor]:
        return transpose(plan, x, mask, weights, [], dy)

    return parts.map_gradients(gradients, Regions(x, plan.window), x, weights, dy)
