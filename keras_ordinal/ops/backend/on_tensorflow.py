"""TensorFlow: compiled steps under a custom gradient, with plain operations for converters."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.tensorflow_twins import is_tracing_for_xla, with_twin
from keras_ordinal.ops.exportable import pool_for_export
from keras_ordinal.ops.history import ShapeHistory
from keras_ordinal.ops.methods.by_sorting import BySorting
from keras_ordinal.ops.plan import Plan
from keras_ordinal.ops.regions import Regions, Window

# Small inputs share one padded size, which takes about as long as calling any function.
_MIN_PADDED_ELEMENTS = 2**16


def pool(
    x: Tensor, weights: Tensor, window: Window | None, mask: Tensor, history: ShapeHistory | None
) -> Tensor:
    # XLA compiles once for each size, so it must not see sizes that keep changing.
    size_is_fixed = x.shape[1:].is_fully_defined()
    if tf.executing_eagerly() and history is not None:
        size_is_fixed = history.should_compile(tuple(x.shape))
    if window and not size_is_fixed:
        return _pool_any_size(x, weights, window)
    return _pool(x, weights, window, mask, size_is_fixed, exports=True)


def _pool(
    x: Tensor, weights: Tensor, window: Window | None, mask: Tensor, compiled: bool, exports: bool
) -> Tensor:
    plan = Plan.choose(x, window, mask, compiled)
    run = _run_compiled if compiled else _run
    # TensorFlow's own sort is quicker than XLA's.
    rank = functools.partial(_run if plan.method is BySorting else run, Plan.rank, plan)

    @tf.custom_gradient
    def pooled(x: Tensor, weights: Tensor) -> tuple[Tensor, Callable]:
        # Enclosing tapes would otherwise differentiate the compiled functions too.
        fixed_x, fixed_weights = tf.stop_gradient(x), tf.stop_gradient(weights)
        ranks = [] if plan.has_network else rank(fixed_x, mask)

        @tf.custom_gradient
        def gradients(x: Tensor, weights: Tensor, dy: Tensor) -> tuple[Tensor, Callable]:
            fixed = (fixed_x, mask, fixed_weights, ranks or rank(fixed_x, mask))
            backward = functools.partial(_second_order, window, mask, x, weights, dy)
            return run(_transpose, plan, *fixed, tf.stop_gradient(dy)), backward

        value = functools.partial(run, Plan.value, plan)
        inputs = (fixed_x, mask, fixed_weights, ranks)
        y = _call_or_export(value, window, inputs) if exports else value(*inputs)
        return y, lambda dy: gradients(x, weights, tf.convert_to_tensor(dy))

    return pooled(x, weights)


def _pool_any_size(x: Tensor, weights: Tensor, window: Window) -> Tensor:
    """Pool the windows as one long batch, padded to a power of two so that XLA sees few shapes."""

    def value(x: Tensor, _: None, weights: Tensor) -> Tensor:
        regions = Regions(x, window)
        batch = tf.reshape(regions.stack(regions.fill(x, 0.0)), (-1, regions.length, x.shape[-1]))
        count = tf.shape(batch)[0]
        least = tf.maximum(count, _MIN_PADDED_ELEMENTS // (regions.length * x.shape[-1]))
        sizes = [2**exponent for exponent in range(31)]
        padding = (0, tf.gather(sizes, tf.searchsorted(sizes, [least])[0]) - count)
        mask = None
        if regions.is_padded:
            mask = tf.reshape(regions.stack(regions.real_cells()), (-1, regions.length))
            mask = tf.pad(tf.tile(mask, (tf.shape(x)[0], 1)), [padding, (0, 0)])
        batch = tf.pad(batch, [padding, (0, 0), (0, 0)])
        y = _pool(batch, weights, None, mask, compiled=True, exports=False)
        return tf.reshape(y[:count], (-1, *regions.outputs, x.shape[-1]))

    @tf.custom_gradient
    def pooled(x: Tensor, weights: Tensor) -> tuple[Tensor, Callable]:
        def gradients(dy: Tensor) -> list[Tensor]:
            return _pull_back(lambda x, weights: value(x, None, weights), [x, weights], dy)

        inputs = (tf.stop_gradient(x), None, tf.stop_gradient(weights))
        return _call_or_export(value, window, inputs), gradients

    return pooled(x, weights)


def _call_or_export(value: Callable, window: Window | None, inputs: tuple) -> Tensor:
    """Call `value` so that, in a graph, converters find operations they know instead."""
    if tf.executing_eagerly() or is_tracing_for_xla():
        return value(*inputs)

    def exportable(x: Tensor, mask: Tensor, weights: Tensor, *_: Any) -> Tensor:
        return pool_for_export(Regions(x, window, mask), x, weights)

    return with_twin(exportable, value, repr(window), inputs)


def _pull_back(function: Callable, sources: list[Tensor], dy: Tensor) -> list[Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(sources)
        y = function(*sources)
    return [tf.convert_to_tensor(gradient) for gradient in tape.gradient(y, sources, dy)]


def _transpose(
    plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, ranks: list[Tensor], dy: Tensor
) -> list[Tensor]:
    """Return the gradients of `x` and `weights`."""
    if plan.has_network:
        tangent = functools.partial(plan.tangent, x, mask, weights, ranks)
        return _pull_back(tangent, [tf.zeros_like(x), tf.zeros_like(weights)], dy)
    return _pull_back(lambda x, weights: plan.value(x, mask, weights, ranks), [x, weights], dy)


def _second_order(
    window: Window | None, mask: Tensor, x: Tensor, weights: Tensor, dy: Tensor, *upstream: Tensor
) -> list[Tensor]:
    """Differentiate the gradients, in plain operations that can be differentiated again."""
    plan = Plan(window, BySorting, has_network=False)
    ranks = plan.rank(x, mask)

    def pairing(x: Tensor, weights: Tensor, dy: Tensor) -> Tensor:
        return tf.reduce_sum(dy * plan.tangent(x, mask, weights, ranks, *upstream))

    return _pull_back(pairing, [x, weights, dy], None)


def _run(step: Callable, plan: Plan, *inputs: Any) -> Any:
    return step(plan, *inputs)


def _run_compiled(step: Callable, plan: Plan, *inputs: Any) -> Any:
    specs = tuple(
        tuple(map(_spec, value)) if isinstance(value, list) else _spec(value) for value in inputs
    )
    return _compile(step, plan, specs)(*inputs)


def _spec(value: Tensor) -> tf.TensorSpec | None:
    return None if value is None else tf.TensorSpec(value.shape, value.dtype)


@functools.lru_cache(maxsize=1024)
def _compile(step: Callable, plan: Plan, specs: tuple) -> Callable:
    def ordinal_pooling(*inputs: Any) -> Any:
        return step(plan, *inputs)

    # A concrete function stays compiled under `tf.config.run_functions_eagerly`.
    function = tf.function(ordinal_pooling, jit_compile=True, autograph=False)
    return function.get_concrete_function(*(list(s) if isinstance(s, tuple) else s for s in specs))
