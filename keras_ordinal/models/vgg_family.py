"""A-VGGm, which pools near the output, and the VGG networks that it is compared with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras

from keras_ordinal import _arguments
from keras_ordinal.models import _parts
from keras_ordinal.models._parts import Pooling


@dataclass(frozen=True)
class _Architecture:
    filters: Sequence[int]
    poolings: Mapping[int, Pooling | None]  # by the number of convolutions before each
    hidden_units: Sequence[int] = ()


_FIVE = (64, 128, 256, 512, 512)
_TEN = (64, 64, 128, 128, 256, 256, 256, 512, 512, 512)
_THIRTEEN = (*_TEN, 512, 512, 512)

_A_VGG = {
    6: _Architecture(_FIVE, {3: ("average", 2), 5: ("max", 8)}),
    8: _Architecture(_FIVE, {3: ("average", 2), 5: ("max", 4)}, (8192, 8192)),
    11: _Architecture(_TEN, {7: ("average", 4), 10: ("max", 4)}),
    13: _Architecture(_TEN, {7: ("average", 4), 10: ("max", 4)}, (2048, 2048)),
    14: _Architecture(_THIRTEEN, {7: ("average", 4), 13: ("max", 2)}),
    16: _Architecture(_THIRTEEN, {7: ("average", 4), 13: ("max", 2)}, (4096, 4096)),
}
_VGG = {
    8: _Architecture(_FIVE, dict.fromkeys([1, 2, 3, 4, 5], ("max", 2)), (8192, 8192)),
    16: _Architecture(_THIRTEEN, dict.fromkeys([2, 4, 7, 10, 13], ("max", 2)), (4096, 4096)),
}


def a_vgg(
    depth: int = 16,
    ordinal: bool = False,
    input_shape: Sequence[int] = (32, 32, 3),
    classes: int = 10,
    poolings: Sequence[Pooling | None] | None = None,
    linear: bool = False,
) -> keras.Model:
    """A-VGG: VGG's convolutions, with one pooling before the widest ones and one after them.

    Args:
        depth: The number of layers with weights: 6, 8, 11, 13, 14 or 16.
        ordinal: Whether the poolings learn. See `baseline`.
        input_shape: The shape of one image.
        classes: The number of softmax outputs.
        poolings: The two poolings, each like `("max", 2)`, or None for no pooling there.
            Defaults to the paper's. `[None, ("max", 32)]` pools after the last convolution only.
        linear: Whether the hidden dense layers have no activation. See `fold_linear`.

    Example:
        >>> model = ko.models.a_vgg(6, poolings=[None, ("max", 32)])
        >>> model.get_layer("flatten").output.shape
        (None, 512)
    """
    paper = _A_VGG[_arguments.one_of("depth", depth, _A_VGG)]
    placed = paper.poolings
    if poolings is not None:
        if len(poolings) != 2:
            raise ValueError(f"`poolings` must have two entries. Received: poolings={poolings!r}")
        placed = dict(zip(paper.poolings, poolings, strict=True))
    architecture = _Architecture(paper.filters, placed, paper.hidden_units)
    return _build(f"a_vgg{depth}", architecture, ordinal, input_shape, classes, linear)


def vgg(
    depth: int = 16,
    ordinal: bool = False,
    input_shape: Sequence[int] = (32, 32, 3),
    classes: int = 10,
    linear: bool = False,
) -> keras.Model:
    """VGG8 or VGG16, with batch norm and five 2x2 max poolings along the way. See `a_vgg`."""
    architecture = _VGG[_arguments.one_of("depth", depth, _VGG)]
    return _build(f"vgg{depth}", architecture, ordinal, input_shape, classes, linear)


def _build(
    name: str,
    architecture: _Architecture,
    ordinal: bool,
    input_shape: Sequence[int],
    classes: int,
    linear: bool,
) -> keras.Model:
    layers, pooled = [], 0
    for i, filters in enumerate(architecture.filters, 1):
        layers += [
            keras.layers.Conv2D(filters, 3, padding="same", name=f"conv_{i}", **_as_in_pytorch()),
            _parts.batch_norm(f"norm_{i}"),
            keras.layers.ReLU(name=f"relu_{i}"),
        ]
        if (pooling := architecture.poolings.get(i)) is not None:
            pooled += 1
            layers.append(_parts.pooling_layer(pooling, ordinal, f"pooling_{pooled}"))
    activation = None if linear else "relu"
    layers += _parts.dense_stack(architecture.hidden_units, activation, _as_in_pytorch)
    layers.append(_parts.classifier(classes, use_bias=False, **_as_in_pytorch()))
    return _parts.chain(layers, input_shape, name)


def _as_in_pytorch() -> dict[str, Any]:
    """The recipe's rates were tuned in PyTorch, which starts weights within 1 / sqrt(fan-in)."""
    return {"kernel_initializer": keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")}
