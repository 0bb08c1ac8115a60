"""What TensorFlow is doing around a call, which decides whether XLA may be used."""

import functools
import platform
from collections import Counter, defaultdict
from collections.abc import Hashable

import tensorflow as tf

from keras_ordinal._types import Shape

# A compilation costs about as much as this many uncompiled calls.
_CALLS_BEFORE_COMPILING = 20
_eager_calls: defaultdict[Hashable, Counter[Shape]] = defaultdict(Counter)


def is_being_saved() -> bool:
    """Whether a SavedModel is being written. No public name tells, so a test watches this one."""
    from tensorflow.python.saved_model import save_context

    return save_context.in_save_context()


def checks_numerics() -> bool:
    """Whether a debugger, such as `enable_check_numerics`, adds operations that XLA lacks."""
    with tf.Graph().as_default() as graph:
        tf.raw_ops.Neg(x=1.0)
        return len(graph.get_operations()) > 2


@functools.cache
def has_xla() -> bool:
    """Whether XLA runs on the default device. Keras doesn't use it on Apple's GPUs either."""
    if platform.system() == "Darwin" and tf.config.list_physical_devices("GPU"):
        return False
    with tf.init_scope():
        try:
            tf.function(lambda x: -x, jit_compile=True).get_concrete_function(tf.ones(2))(
                tf.ones(2)
            )
        except tf.errors.OpError:
            return False
    return True


def is_tracing_for_xla() -> bool:
    """Whether the graph being traced will be compiled whole, which swaps no twin in.

    TensorFlow has no public flag for this, but exactly then it builds a slice's gradient from
    an XLA operation. A wrong answer would cost speed and change no result.
    """
    probe = tf.zeros(2)
    (gradient,) = tf.gradients(tf.slice(probe, [0], [1]), probe)
    return gradient.op.type.startswith("Xla")


def may_call_python() -> bool:
    """Whether an operation may call into this process. A strategy can send it to another."""
    is_in_xla = not tf.executing_eagerly() and is_tracing_for_xla()
    return not is_in_xla and not tf.distribute.has_strategy()


def is_worth_compiling(pooling: Hashable, shape: Shape) -> bool:
    """Record an eager call, so that inputs of ever new sizes never stall a pooling.

    Its first shape compiles at once, and others when they keep coming.
    """
    calls = _eager_calls[pooling]
    calls[shape] += 1
    return shape == next(iter(calls)) or calls[shape] > _CALLS_BEFORE_COMPILING
