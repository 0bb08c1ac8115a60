"""JAX: one jitted function with a forward rule, from which JAX derives every other mode."""

import functools

import jax

from keras_ordinal._types import Tensor
from keras_ordinal.ops import mixed
from keras_ordinal.ops.fast.plan import Plan, choose
from keras_ordinal.ops.regions import Regions, Window


def pool(x: Tensor, weights: Tensor, window: Window | None, mask: Tensor, form: str) -> Tensor:
    on_gpu = jax.default_backend() != "cpu"
    plan = choose(Regions(x, window, mask), compiled=True, on_gpu=on_gpu, form=form)
    return _compiled(plan, x, mask, weights)


@functools.partial(jax.jit, static_argnums=0)
def _compiled(plan: Plan, x: Tensor, mask: Tensor, weights: Tensor) -> Tensor:
    x = x.astype(weights.dtype)
    return _value(plan, x, mask, weights, plan.rank(jax.lax.stop_gradient(x), mask))


_value = jax.custom_jvp(Plan.value, nondiff_argnums=(0,))


@_value.defjvp
def _jvp(plan: Plan, inputs: tuple, tangents: tuple) -> tuple[Tensor, Tensor]:
    (x, mask, weights, ranks), (dx, _, dweights, _) = inputs, tangents
    of_input = plan.input_tangent(dx, mask, weights, ranks)
    if plan.form == "mixed":
        of_kernel = mixed.mix(_statistics(plan, x, mask, ranks), dweights)
    else:
        of_kernel = plan.kernel_tangent(x, mask, dweights, ranks)
    return _value(plan, *inputs), of_input + of_kernel


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _statistics(plan: Plan, x: Tensor, mask: Tensor, ranks: list[Tensor]) -> list[Tensor]:
    """The max, mean and min that `ranks` holds, with the slopes that a second derivative needs."""
    return ranks[2:]


@_statistics.defjvp
def _statistics_jvp(plan: Plan, inputs: tuple, tangents: tuple) -> tuple[list, list]:
    (x, mask, ranks), (dx, _, _) = inputs, tangents
    alone = jax.numpy.eye(mixed.NUM_SHARES, dtype=x.dtype)[..., None]
    return _statistics(plan, *inputs), [plan.input_tangent(dx, mask, w, ranks) for w in alone]
