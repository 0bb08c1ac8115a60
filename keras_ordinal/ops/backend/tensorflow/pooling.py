"""Running a plan on TensorFlow: through XLA where that may be, and otherwise without."""

import functools
from collections.abc import Callable

import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.export.full import sorts_in_stages
from keras_ordinal.ops.backend.tensorflow import any_size, context, looping, parts, steps
from keras_ordinal.ops.backend.tensorflow.compiling import run, run_at_any_size
from keras_ordinal.ops.backend.tensorflow.gradients import with_fast_gradient
from keras_ordinal.ops.backend.tensorflow.twins import with_saved_twin, with_twin
from keras_ordinal.ops.fast.by_sorting import BySorting
from keras_ordinal.ops.fast.plan import Plan, choose
from keras_ordinal.ops.regions import Regions, Window


def pool(x: Tensor, weights: Tensor, window: Window | None, mask: Tensor, form: str) -> Tensor:
    # Keras's conversion lets variables through, and a custom gradient can't read them.
    weights = tf.convert_to_tensor(weights)
    x = tf.cast(tf.convert_to_tensor(x), weights.dtype)
    regions, on_gpu = Regions(x, window, mask), bool(tf.config.get_visible_devices("GPU"))
    plain = choose(regions, compiled=False, on_gpu=on_gpu, form=form)

    def definition(x: Tensor, mask: Tensor, weights: Tensor) -> Tensor:
        return plain.input_tangent(x, mask, weights, plain.rank(x, mask))

    if context.checks_numerics():
        return definition(x, mask, weights)
    if context.is_being_saved():
        fast = functools.partial(_pool_for_a_file, plain)
    else:
        compiled = context.has_xla() and _keeps_its_size(x, window)
        plan = choose(regions, compiled, on_gpu, form, context.may_call_python())
        if plan.in_loops:
            fast = functools.partial(_pool_in_loops, plan)
        elif window and context.has_xla() and not compiled:
            fast = functools.partial(_pool_any_size, plan)
        else:
            fast = functools.partial(_pool_by_plan, plan)
    return with_fast_gradient(fast, definition, x, mask, weights)


def _keeps_its_size(x: Tensor, window: Window | None) -> bool:
    """XLA compiles once for each size, so it must not see sizes that keep changing."""
    if tf.executing_eagerly():
        return context.is_worth_compiling((window, x.shape[-1]), tuple(x.shape))
    return x.shape[1:].is_fully_defined()


def _pool_for_a_file(
    plan: Plan, x: Tensor, mask: Tensor, weights: Tensor
) -> tuple[Tensor, Callable]:
    gradients = functools.partial(steps.both_gradients, plan, x, mask, weights, [])
    inputs: tuple = (plan, x, mask, weights, [])
    if plan.form == "full" and sorts_in_stages(Regions(x, plan.window)):
        return with_saved_twin(steps.exported, steps.served, *inputs), gradients
    return steps.exported(*inputs), gradients


def _pool_in_loops(plan: Plan, x: Tensor, mask: Tensor, weights: Tensor) -> tuple[Tensor, Callable]:
    def gradients(dy: Tensor) -> list[Tensor]:
        inputs: tuple = (plan, x, mask, weights, [], dy)
        if not context.may_call_python():  # XLA or a strategy came in after the forward pass.
            return steps.both_gradients(*inputs)
        return with_twin(steps.both_gradients, looping.gradients_in_loops, *inputs)

    return with_twin(steps.exported, looping.value_in_loops, plan, x, mask, weights, []), gradients


def _pool_any_size(plan: Plan, *inputs: Tensor) -> tuple[Tensor, Callable]:
    def gradients(dy: Tensor) -> list[Tensor]:
        return run_at_any_size(any_size.gradients, plan, *inputs, dy)

    return with_twin(steps.exported, _value_at_any_size, plan, *inputs, []), gradients


def _value_at_any_size(plan: Plan, x: Tensor, mask: None, weights: Tensor, _: list) -> Tensor:
    return run_at_any_size(any_size.value, plan, x, mask, weights)


def _pool_by_plan(plan: Plan, x: Tensor, mask: Tensor, weights: Tensor) -> tuple[Tensor, Callable]:
    regions = Regions(x, plan.window, mask)
    in_parts = plan.is_bulky and not parts.fits_one_part(regions, x)
    ranks = _ranks_to_keep(plan, x, mask, in_parts)

    def gradients(dy: Tensor) -> list[Tensor]:
        # One call is quicker eagerly, and lets the gradients of padded windows share memory.
        # In the mixed form it lets both gradients share the max and the min.
        at_once = tf.executing_eagerly() or regions.is_padded or plan.form == "mixed"
        if in_parts or at_once or not plan.compiled:
            step = steps.gradients_in_parts if in_parts else steps.both_gradients
            return run(step, plan, x, mask, weights, ranks, dy)
        # With three, a graph ranks while it waits for `dy`, goes on to the next layer without
        # the kernel's gradient, and leaves that out if the kernel is frozen.
        inputs = (plan, x, mask, weights, ranks or run(Plan.rank, plan, x, mask), dy)
        return [run(steps.input_gradient, *inputs), run(steps.kernel_gradient, *inputs)]

    value = _value_in_parts if in_parts and not plan.has_network else _value
    return with_twin(steps.exported, value, plan, x, mask, weights, ranks), gradients


def _rank(plan: Plan, *inputs: Tensor) -> list[Tensor]:
    return run(Plan.rank, plan, *inputs)


def _value(plan: Plan, *inputs: Tensor) -> Tensor:
    return run(Plan.value, plan, *inputs)


def _value_in_parts(plan: Plan, *inputs: Tensor) -> Tensor:
    return run(steps.value_in_parts, plan, *inputs)


def _ranks_to_keep(plan: Plan, x: Tensor, mask: Tensor, in_parts: bool) -> list[Tensor]:
    """Return the ranks that the output and the gradients share, or none if each finds its own."""
    if plan.method is not BySorting:
        # Parts count again, since kept ranks would take a number for each cell of each window.
        if in_parts or not plan.needs_ranks:
            return []
        return with_twin(steps.ranks_by_sorting, _rank, plan, x, mask)
    # Not compiled, because TensorFlow's own sort is quicker than XLA's.
    if not in_parts:
        return plan.rank(x, mask)
    # LiteRT can't convert the loop, even though nothing there reads its result.
    return [with_twin(steps.short_order, steps.short_order_in_parts, plan, x, mask)]
