"""Graphs that hold plain operations, and run compiled ones in the process that traced them.

Among functions that implement one API, TensorFlow's graph optimizer picks the one that prefers
the device at hand. The fast twin is registered with this process and not with the graph, so a
converter or a server that is handed the graph never meets it.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_ordinal.ops.backend.tensorflow.compiling import signature, trace
from keras_ordinal.ops.backend.tensorflow.context import is_tracing_for_xla
from keras_ordinal.ops.fast.plan import Plan


def with_twin(plain: Callable, fast: Callable, plan: Plan, *inputs: Any) -> Any:
    """Return `plain(plan, *inputs)`, or `fast`'s equal result where TensorFlow swaps that in."""
    if tf.executing_eagerly() or is_tracing_for_xla():
        return fast(plan, *inputs)
    return _twins(plain, fast, plan, signature(inputs))[0](*inputs)


def with_saved_twin(plain: Callable, fast: Callable, plan: Plan, *inputs: Any) -> Any:
    """As `with_twin`, for a SavedModel that holds both: a server runs `fast` on its CPU."""
    plain_twin, cpu_twin, *_ = _twins(plain, fast, plan, signature(inputs))
    # This never runs. A file keeps only functions that are called, and the optimizer would
    # change the signature of one whose output nothing reads.
    tf.negative(cpu_twin(*inputs))
    return plain_twin(*inputs)


@functools.lru_cache(maxsize=1024)
def _twins(plain: Callable, fast: Callable, plan: Plan, specs: tuple) -> list[Callable]:
    """Return the plain twin and then the fast ones, which stay registered while they are kept."""
    # An API may have one signature only, also across models loaded into one process.
    digest = hashlib.sha256(repr((fast.__name__, plan, specs)).encode()).hexdigest()

    def implement(step: Callable, device: str) -> Any:
        api = {"api_implements": f"ordinal_pooling_{digest[:16]}", "api_preferred_device": device}
        return trace(step, plan, specs, experimental_attributes=api)

    devices = ["CPU", "GPU"] if tf.config.get_visible_devices("GPU") else ["CPU"]
    fast_twins = [implement(fast, device) for device in devices]
    with tf.init_scope():
        for twin in fast_twins:
            twin.add_to_graph()
    return [implement(plain, "CONVERTER"), *fast_twins]
