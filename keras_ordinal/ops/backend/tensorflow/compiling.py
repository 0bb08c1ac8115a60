"""Running a plan's steps through XLA, whether or not the caller's own graph is compiled."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_ordinal.ops.fast.plan import Plan


def run(step: Callable, plan: Plan, *inputs: Any) -> Any:
    """Return `step(plan, *inputs)`. Each input is a tensor, a tuple or list of them, or None."""
    if not plan.compiled:
        return step(plan, *inputs)
    return _trace_once(step, plan, signature(inputs), jit_compile=True)(*inputs)


def run_at_any_size(step: Callable, plan: Plan, x: Any, mask: None, weights: Any, *dy: Any) -> Any:
    """As `run`, in one graph for all sizes. A loop that ran eagerly would copy at every turn."""
    if not tf.executing_eagerly():
        return step(plan, x, mask, weights, *dy)
    spec = tf.TensorSpec([None] * (x.shape.rank - 1) + [x.shape[-1]], x.dtype)
    specs = (spec, None, signature(weights), *[spec] * len(dy))
    return _trace_once(step, plan, specs, jit_compile=False)(x, mask, weights, *dy)


def signature(inputs: Any) -> Any:
    """Return the inputs' specs, in a form that can be a cache's key."""
    if isinstance(inputs, list | tuple):
        return tuple(map(signature, inputs))
    return None if inputs is None else tf.TensorSpec(inputs.shape, inputs.dtype)


def trace(step: Callable, plan: Plan, specs: tuple, **options: Any) -> Callable:
    """Return `step` for this plan as a graph function. The options are `tf.function`'s."""

    def ordinal_pooling(*inputs: Any) -> Any:
        return step(plan, *inputs)

    # A concrete function stays compiled under `tf.config.run_functions_eagerly`.
    function = tf.function(ordinal_pooling, autograph=False, **options)
    with tf.init_scope():
        lists = (list(spec) if isinstance(spec, tuple) else spec for spec in specs)
        return function.get_concrete_function(*lists)


_trace_once = functools.lru_cache(maxsize=1024)(trace)
