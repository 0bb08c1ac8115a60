"""What TensorFlow compiles of a plan, beside the plan's own steps."""

import functools

import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.export import pool_for_export, pool_mixed_for_export
from keras_ordinal.ops.backend.tensorflow import parts
from keras_ordinal.ops.backend.tensorflow.gradients import pull_back
from keras_ordinal.ops.fast.by_sorting import BySorting
from keras_ordinal.ops.fast.plan import Plan
from keras_ordinal.ops.regions import Regions


def exported(plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
    """The twin of `Plan.value` that files hold."""
    pool = pool_mixed_for_export if plan.form == "mixed" else pool_for_export
    with tf.name_scope(""):  # A LiteRT file holds the full name of every tensor.
        return pool(Regions(x, plan.window, mask), x, weights)


def served(plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
    """The twin of `exported` that a server runs, where that would sort in stages."""
    return pool_for_export(Regions(x, plan.window, mask), x, weights, stages=False)


def value_anew(plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, ranks: list[Tensor]) -> Tensor:
    """As `Plan.value`. Without `ranks`, it finds them first if it needs them."""
    if not ranks and plan.needs_ranks:
        ranks = plan.rank(x, mask)
    return plan.value(x, mask, weights, ranks)


def input_gradient(
    plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, ranks: list[Tensor], dy: Tensor
) -> Tensor:
    zero = tf.zeros_like(x)
    return pull_back(lambda dx: plan.input_tangent(dx, mask, weights, ranks), [zero], dy)[0]


def kernel_gradient(
    plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, ranks: list[Tensor], dy: Tensor
) -> Tensor:
    zero = tf.zeros_like(weights)
    return pull_back(lambda dweights: plan.kernel_tangent(x, mask, dweights, ranks), [zero], dy)[0]


def both_gradients(
    plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, ranks: list[Tensor], dy: Tensor
) -> list[Tensor]:
    """Return the gradients of `x` and `weights`. Without `ranks`, it finds them first."""
    if ranks:
        return pull_back(lambda x, weights: plan.value(x, mask, weights, ranks), [x, weights], dy)
    inputs = (plan, x, mask, weights, plan.rank(x, mask), dy)
    return [input_gradient(*inputs), kernel_gradient(*inputs)]


def ranks_by_sorting(plan: Plan, x: Tensor, mask: Tensor) -> list[Tensor]:
    """The plain twin of counting: a cell's rank is where it stands in the order."""
    (order,) = BySorting(Regions(x, plan.window, mask)).rank(x)
    return [tf.linalg.matrix_transpose(tf.argsort(order))]


def short_order(plan: Plan, x: Tensor, mask: Tensor) -> Tensor:
    """Return a sort's order, in half the bytes if it fits."""
    return tf.cast(plan.rank(x, mask)[0], _order_dtype(Regions(x, plan.window)))


def short_order_in_parts(plan: Plan, x: Tensor, mask: Tensor) -> Tensor:
    regions, of_part = Regions(x, plan.window), functools.partial(short_order, plan)
    return parts.map_samples(of_part, regions, _order_dtype(regions), x, mask)


def _order_dtype(regions: Regions) -> tf.DType:
    return tf.int16 if regions.is_static and regions.length <= tf.int16.max else tf.int32


def value_in_parts(
    plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, ranks: list[Tensor]
) -> Tensor:
    """As `Plan.value`. Without `ranks`, each part finds its own."""

    def value(x: Tensor, mask: Tensor, ranks: list[Tensor]) -> Tensor:
        return value_anew(plan, x, mask, weights, ranks)

    return parts.map_samples(value, Regions(x, plan.window), x.dtype, x, mask, ranks)


def gradients_in_parts(
    plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, ranks: list[Tensor], dy: Tensor
) -> list[Tensor]:
    """As `both_gradients`."""

    def gradients(dy: Tensor, x: Tensor, mask: Tensor, ranks: list[Tensor]) -> list[Tensor]:
        return both_gradients(plan, x, mask, weights, ranks, dy)

    return parts.map_gradients(gradients, Regions(x, plan.window), weights, dy, x, mask, ranks)
