"""Folding a stack of linear dense layers into one."""

import keras
import numpy as np


def fold_linear(model: keras.Model) -> keras.Model:
    """Return `model` with its last dense layer and the linear ones just before it made into one.

    The predictions stay the same. The earlier layers are shared with `model`, not copied.

    Raises:
        ValueError: If the model doesn't end in a dense layer that follows a linear one.

    Example:
        >>> stack = [keras.layers.Dense(100), keras.layers.Dense(2, "softmax")]
        >>> model = keras.Sequential([keras.Input((3,)), *stack])
        >>> model.count_params(), ko.models.fold_linear(model).count_params()
        (602, 8)
    """
    stack = _linear_stack(model)
    if len(stack) < 2:
        raise ValueError(
            f"Model '{model.name}' must be built, and end in a dense layer that follows one with "
            "no activation, as `a_vgg(linear=True)` does."
        )
    last = stack[-1]
    # From the output backwards, so that every product is as narrow as the output.
    kernel, bias = np.eye(last.units), np.zeros(last.units)
    for layer in reversed(stack):
        if layer.use_bias:
            bias = bias + keras.ops.convert_to_numpy(layer.bias) @ kernel
        kernel = keras.ops.convert_to_numpy(layer.kernel) @ kernel
    folded = keras.layers.Dense(
        last.units, last.activation, name=last.name, dtype=last.dtype_policy
    )
    if isinstance(model, keras.Sequential):
        (image,), kept = model.inputs, model.layers[: -len(stack)]
        start = keras.Input(batch_shape=image.shape, dtype=image.dtype, name=image.name)
        result = keras.Sequential([start, *kept, folded], name=model.name)
    else:
        result = keras.Model(model.input, folded(stack[0].input), name=model.name)
    folded.set_weights([kernel, bias])
    return result


def _linear_stack(model: keras.Model) -> list[keras.layers.Dense]:
    """Return the dense layers that end `model` and have no activation between them."""
    if len(getattr(model, "outputs", ())) != 1:
        return []
    stack: list[keras.layers.Dense] = []
    for layer in reversed(model.layers):
        if type(layer) is not keras.layers.Dense or layer.quantization_mode:
            break
        if stack and layer.activation is not keras.activations.linear:
            break
        reader = stack[0].input if stack else model.outputs[0]
        if not isinstance(model, keras.Sequential) and layer.output is not reader:
            break
        stack.insert(0, layer)
    return stack
