"""Choosing a model's poolings, and making them ordinal."""

import functools
import warnings
from collections.abc import Iterable
from typing import Any

import keras

from keras_ordinal import _arguments
from keras_ordinal.conversion.rebuilding import rebuild
from keras_ordinal.conversion.replacement import is_classic_pooling, replacement
from keras_ordinal.traversal import walk


class PoolingLeftWarning(UserWarning):
    """`convert` left a pooling as it was."""


def convert(
    model: keras.Model,
    layers: Iterable[str | keras.Layer] | str | keras.Layer | None = None,
    input_shape: Any = None,
    num_ranks: int | None = None,
) -> keras.Model:
    """Return a copy of `model` whose max and average poolings are ordinal ones.

    The copy is uncompiled, shares no weights, keeps the names and gives the same predictions
    until it trains. The new kernels train, even in a frozen backbone, and every other weight
    stays as frozen as it was. A pooling that can't be kept exact stays, with a warning.

    Args:
        model: A Sequential or functional model. Nested models are entered.
        layers: The poolings to convert, as layers or names. A nested model stands for all the
            poolings in it. Defaults to all.
        input_shape: One sample's shape, to fix sizes that the model leaves unknown. For
            several inputs, a list or dict of shapes.
        num_ranks: The ranks of each global average. Defaults to one a cell, or to 64 where the
            size is unknown. A global max always has one a cell, which keeps it exact.

    Raises:
        ValueError: If nothing could be converted.

    Example:
        >>> model = ko.convert(ko.models.lenet5(), layers=["pooling_2"])
        >>> [layer.name for layer in ko.ordinal_layers(model)]
        ['pooling_2']
    """
    if not isinstance(model, keras.Model):
        raise TypeError(f"`model` must be a Keras model. Received: model={model!r}")
    if num_ranks is not None:
        _arguments.positive_int("num_ranks", num_ranks)
    replace = functools.partial(replacement, num_ranks=num_ranks)
    converted, replaced, left = rebuild(model, choose(model, layers), input_shape, replace)
    notes = [f"Left '{name}' as it is: {why}." for name, why in left.items()]
    if not replaced:
        reason = " ".join(notes) or "It has no max or average pooling."
        raise ValueError(f"Converted nothing in '{model.name}'. {reason}")
    for note in notes:
        warnings.warn(note, PoolingLeftWarning, stacklevel=2)
    return converted


def choose(model: keras.Model, layers: Any) -> list[keras.Layer]:
    """Return the poolings that `layers` stands for."""
    everything = walk(model)
    poolings = list(filter(is_classic_pooling, everything))
    if layers is None:
        return poolings
    chosen = []
    for wanted in [layers] if isinstance(layers, str | keras.Layer) else layers:
        matches = [layer for layer in everything if wanted is layer or wanted == layer.name]
        found = [inner for layer in matches for inner in walk(layer) if is_classic_pooling(inner)]
        if not found:
            raise ValueError(
                f"`layers` must be among the poolings of '{model.name}': "
                f"{[layer.name for layer in poolings]}. "
                f"Received: {getattr(wanted, 'name', wanted)!r}"
            )
        chosen += found
    return chosen
