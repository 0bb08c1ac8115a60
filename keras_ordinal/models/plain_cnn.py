"""The ordinal pooling paper's plain networks: blocks of convolution, activation and pooling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras

from keras_ordinal.models import _parts


@dataclass(frozen=True)
class _Architecture:
    name: str
    convolutions: Sequence[tuple[int, int, str]]  # filters, kernel size, padding
    ends_in_global_pooling: bool
    hidden_units: Sequence[int] = ()


_BASELINE = _Architecture("baseline", [(32, 5, "valid"), (64, 5, "valid")], True)
_BASELINE2 = _Architecture("baseline2", [(16, 3, "same"), (32, 3, "same"), (64, 3, "same")], True)
_LENET5 = _Architecture("lenet5", [(6, 5, "same"), (16, 5, "valid")], False, (120, 84))
_CIFAR_CNN = _Architecture("cifar_cnn", [(128, 3, "same")] * 5, False)


def baseline(
    ordinal: bool = False,
    input_shape: Sequence[int] = (28, 28, 1),
    classes: int = 10,
    pooling: str = "average",
    activation: Any = "relu",
) -> keras.Model:
    """Baseline: two 5x5 convolutions, with a 2x2 pooling between them and a global one after.

    Args:
        ordinal: Whether the poolings learn. They start out as the classic ones, so under one
            seed both forms give the same predictions until trained.
        input_shape: The shape of one image.
        classes: The number of softmax outputs.
        pooling: `"average"`, `"max"` or `"min"`, for the 2x2 poolings. The global pooling is
            the average, or starts as it.
        activation: What follows each convolution: a Keras activation, or None.

    Example:
        >>> ko.models.baseline().count_params(), ko.models.baseline(ordinal=True).count_params()
        (52746, 56970)
    """
    return _build(_BASELINE, ordinal, input_shape, classes, pooling, activation)


def baseline2(
    ordinal: bool = False,
    input_shape: Sequence[int] = (28, 28, 1),
    classes: int = 10,
    pooling: str = "average",
    activation: Any = "relu",
) -> keras.Model:
    """Baseline-2: three 3x3 convolutions, two 2x2 poolings and a global one. See `baseline`."""
    return _build(_BASELINE2, ordinal, input_shape, classes, pooling, activation)


def lenet5(
    ordinal: bool = False,
    input_shape: Sequence[int] = (28, 28, 1),
    classes: int = 10,
    pooling: str = "average",
    activation: Any = "relu",
) -> keras.Model:
    """LeNet5 for MNIST, whose dense layers always use ReLU. See `baseline`."""
    return _build(_LENET5, ordinal, input_shape, classes, pooling, activation)


def cifar_cnn(
    ordinal: bool = False,
    input_shape: Sequence[int] = (32, 32, 3),
    classes: int = 10,
    pooling: str = "average",
    activation: Any = "relu",
) -> keras.Model:
    """Five blocks of a 3x3 convolution with 128 filters and a 2x2 pooling. See `baseline`."""
    return _build(_CIFAR_CNN, ordinal, input_shape, classes, pooling, activation)


def _build(
    architecture: _Architecture,
    ordinal: bool,
    input_shape: Sequence[int],
    classes: int,
    pooling: str,
    activation: Any,
) -> keras.Model:
    layers = []
    for block, (filters, size, padding) in enumerate(architecture.convolutions, 1):
        options = {"padding": padding, "activation": activation, "name": f"conv_{block}"}
        layers.append(keras.layers.Conv2D(filters, size, **options))
        if architecture.ends_in_global_pooling and block == len(architecture.convolutions):
            layers.append(_parts.global_average_layer(ordinal))
        else:
            layers.append(_parts.pooling_layer((pooling, 2), ordinal, f"pooling_{block}"))
    if not architecture.ends_in_global_pooling:
        layers += _parts.dense_stack(architecture.hidden_units)
    return _parts.chain([*layers, _parts.classifier(classes)], input_shape, architecture.name)
