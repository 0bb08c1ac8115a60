"""A-LeNet5: LeNet5 for CIFAR-10, with all of its pooling after the second convolution."""

from collections.abc import Sequence

import keras

from keras_ordinal import _arguments
from keras_ordinal.models import _parts
from keras_ordinal.models._parts import Pooling

# name: the poolings after the first convolution, and those after the second
VARIANTS: dict[str, tuple[list[Pooling], list[Pooling]]] = {
    "a": ([], [("average", 2), ("max", 2)]),
    "b": ([], [("max", 2), ("average", 2)]),
    "c": ([], [("average", 3), ("max", 2)]),
    "d": ([], [("max", 3), ("average", 2)]),
    "e": ([], [("average", 2), ("max", 3)]),
    "max4": ([], [("max", 4)]),
    "average4": ([], [("average", 4)]),
    "plain": ([("max", 2)], [("max", 2)]),
}


def a_lenet5(
    variant: str | Sequence[Pooling] = "b",
    ordinal: bool = False,
    input_shape: Sequence[int] = (32, 32, 3),
    classes: int = 10,
) -> keras.Model:
    """A-LeNet5: two 5x5 convolutions, a chain of poolings and three dense layers.

    Args:
        variant: `"a"` to `"e"` for the paper's chains, `"max4"` or `"average4"` for a single
            4x4 pooling, or a chain of your own in order of application. `"plain"` is the LeNet5
            that they are compared with, which has a 2x2 max pooling after each convolution.
        ordinal: Whether the poolings learn. See `baseline`.
        input_shape: The shape of one image.
        classes: The number of softmax outputs.

    Example:
        >>> model = ko.models.a_lenet5([("max", 2), ("min", 2), ("average", 3)])
        >>> model.get_layer("flatten").output.shape
        (None, 64)
    """
    if isinstance(variant, str):
        name, chains = (
            f"a_lenet5_{variant}",
            VARIANTS[_arguments.one_of("variant", variant, VARIANTS)],
        )
    else:
        name, chains = "a_lenet5", ([], list(variant))
    layers, pooled = [], 0
    for i, (filters, chain) in enumerate(zip((6, 16), chains, strict=True), 1):
        layers.append(keras.layers.Conv2D(filters, 5, activation="relu", name=f"conv_{i}"))
        for pooling in chain:
            pooled += 1
            layers.append(_parts.pooling_layer(pooling, ordinal, f"pooling_{pooled}"))
    layers += [*_parts.dense_stack((120, 84)), _parts.classifier(classes)]
    return _parts.chain(layers, input_shape, name)
