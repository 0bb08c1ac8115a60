"""Fast gradients that take away nothing that plain operations would have given."""

import weakref
from collections.abc import Callable

import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.tensorflow.context import is_being_saved


def with_fast_gradient(
    fast: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Callable]],
    plain: Callable[[Tensor, Tensor, Tensor], Tensor],
    x: Tensor,
    mask: Tensor,
    weights: Tensor,
) -> Tensor:
    """Pool with `fast`, which returns the output and a function from its gradient to the inputs'.

    No tape records `fast`. Forward mode and higher orders go through `plain`.
    """

    # In a branch of `tf.cond`, a gradient can reach only tensors that the branch has made.
    x, mask, weights = (t if t is None else tf.identity(t) for t in (x, mask, weights))

    def plain_gradients(x: Tensor, mask: Tensor, weights: Tensor, dy: Tensor) -> list[Tensor]:
        return pull_back(lambda x, weights: plain(x, mask, weights), [x, weights], dy)

    @_custom_gradient
    def pooled(x: Tensor, weights: Tensor) -> tuple[list[Tensor], Callable]:
        y, fast_gradients = fast(_off_the_tape(x), mask, _off_the_tape(weights))

        def backward(dy: Tensor) -> list[Tensor]:
            # The next order's graph can reach only tensors of this one's.
            own_mask = None if mask is None else tf.identity(mask)
            inputs = [tf.identity(x), tf.identity(weights), tf.convert_to_tensor(dy)]
            # A SavedModel can't hold XLA, nor a custom gradient's own custom gradient.
            if is_being_saved() or _is_in_forward_mode(*inputs):
                return plain_gradients(inputs[0], own_mask, *inputs[1:])

            @_custom_gradient
            def gradients(*inputs: Tensor) -> tuple[list[Tensor], Callable]:
                def again(x: Tensor, weights: Tensor, dy: Tensor) -> list[Tensor]:
                    return plain_gradients(x, own_mask, weights, dy)

                result = fast_gradients(tf.stop_gradient(inputs[-1]))
                return result, lambda *upstream: pull_back(again, list(inputs), list(upstream))

            return gradients(*inputs)

        return [y], backward

    return plain(x, mask, weights) if _is_in_forward_mode(x, weights) else pooled(x, weights)[0]


def pull_back(function: Callable, sources: list[Tensor], dy: Tensor) -> list[Tensor]:
    """Return the gradients of `function`, whose output has the gradient `dy`."""
    if tf.executing_eagerly():
        with tf.GradientTape() as tape:
            tape.watch(sources)
            y = function(*sources)
        gradients = tape.gradient(y, sources, dy)
    else:
        # Copies, because one source may have been computed from another.
        sources = [tf.identity(source) for source in sources]
        gradients = tf.gradients(function(*sources), sources, dy)
    return [tf.convert_to_tensor(gradient) for gradient in gradients]


def _off_the_tape(x: Tensor) -> Tensor:
    """Hide `x` from tapes, but leave a graph's edges as they are.

    `tf.vectorized_map` drops a custom gradient and follows those. Past `stop_gradient` it would
    find zeros.
    """
    if tf.executing_eagerly():
        return tf.stop_gradient(x)
    return x.graph.create_op("Identity", [x], [x.dtype]).outputs[0]


def _custom_gradient(function: Callable) -> Callable:
    """`tf.custom_gradient` for a `function` that returns a list, leaving its graph free to go.

    TensorFlow registers the gradient function and the returned list for the life of the process.
    Their tensors would keep the whole graph, and with it the model's weights.
    """

    def call(*inputs: Tensor) -> list[Tensor]:
        if tf.executing_eagerly():
            return tf.custom_gradient(function)(*inputs)
        registered: list[Tensor] = []

        def forward(*inputs: Tensor) -> tuple[list[Tensor], Callable]:
            registered[:], backward = function(*inputs)
            # The graph owns it, under a key that is no string and so is never saved.
            tf.compat.v1.add_to_collection(_custom_gradient, backward)
            weak = weakref.proxy(backward)
            return registered, lambda *upstream: weak(*upstream)

        outputs = tf.custom_gradient(forward)(*inputs)
        registered[:] = [None] * len(outputs)
        return outputs

    return call


def _is_in_forward_mode(*inputs: Tensor) -> bool:
    """Whether a `ForwardAccumulator` watches: only then is a gradient called for at once.

    In a graph, an accumulator discards custom gradients and would report zeros.
    """
    calls = []

    @_custom_gradient
    def probe(*inputs: Tensor) -> tuple[list[Tensor], Callable]:
        def backward(dy: Tensor) -> list[Tensor]:
            calls.append(dy)
            return [tf.zeros_like(tensor) for tensor in inputs]

        return [tf.zeros(())], backward

    probe(*inputs)
    return bool(calls)
