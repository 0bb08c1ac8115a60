"""Running a plan's steps through XLA, whether or not the caller's own graph is compiled."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.ops.plan import Plan


def run_plain(step: Callable, plan: Plan, *inputs: Any) -> Any:
    return step(plan, *inputs)


def run_compiled(step: Callable, plan: Plan, *inputs: Any) -> Any:
    """Return `step(plan, *inputs)`. Each input is a tensor, a list of tensors or None."""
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
