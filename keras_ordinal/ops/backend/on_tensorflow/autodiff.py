"""Fast gradients that take away nothing that plain operations would have given."""

from collections.abc import Callable

import tensorflow as tf

from keras_ordinal._types import Tensor


def with_fast_gradient(
    fast: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Callable]],
    plain: Callable[[Tensor, Tensor, Tensor], Tensor],
    x: Tensor,
    mask: Tensor,
    weights: Tensor,
) -> Tensor:
    """Pool with `fast`, which returns the output and a function from its gradient to the inputs'.

    TensorFlow never differentiates `fast`. Forward mode and higher orders go through `plain`.
    """

    def plain_gradients(x: Tensor, mask: Tensor, weights: Tensor, dy: Tensor) -> list[Tensor]:
        return pull_back(lambda x, weights: plain(x, mask, weights), [x, weights], dy)

    @tf.custom_gradient
    def pooled(x: Tensor, weights: Tensor) -> tuple[Tensor, Callable]:
        y, fast_gradients = fast(tf.stop_gradient(x), mask, tf.stop_gradient(weights))

        def backward(dy: Tensor) -> list[Tensor]:
            # The next order's graph can reach only tensors of this one's.
            own_mask = None if mask is None else tf.identity(mask)
            inputs = [tf.identity(x), tf.identity(weights), tf.convert_to_tensor(dy)]
            if _is_being_saved() or _is_in_forward_mode(*inputs):
                return plain_gradients(inputs[0], own_mask, *inputs[1:])

            @tf.custom_gradient
            def gradients(*inputs: Tensor) -> tuple[list[Tensor], Callable]:
                def again(x: Tensor, weights: Tensor, dy: Tensor) -> list[Tensor]:
                    return plain_gradients(x, own_mask, weights, dy)

                result = fast_gradients(tf.stop_gradient(inputs[-1]))
                return result, lambda *upstream: pull_back(again, list(inputs), list(upstream))

            return gradients(*inputs)

        return y, backward

    return plain(x, mask, weights) if _is_in_forward_mode(x, weights) else pooled(x, weights)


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


def _is_being_saved() -> bool:
    """Whether this gradient is being traced for a SavedModel, which names that graph so.

    It can't hold a custom gradient's own custom gradient, and would warn each time it loads.
    """
    return getattr(tf.compat.v1.get_default_graph(), "name", "") == "internal_grad_fn"


def _is_in_forward_mode(*inputs: Tensor) -> bool:
    """Whether a `ForwardAccumulator` watches: only then is a gradient called for at once.

    In a graph, an accumulator discards custom gradients and would report zeros.
    """
    calls = []

    @tf.custom_gradient
    def probe(*inputs: Tensor) -> tuple[Tensor, Callable]:
        def backward(dy: Tensor) -> list[Tensor]:
            calls.append(dy)
            return [tf.zeros_like(tensor) for tensor in inputs]

        return tf.zeros(()), backward

    probe(*inputs)
    return bool(calls)
