"""Choosing a model's poolings, and making them ordinal."""

import itertools
import warnings
from collections.abc import Iterable
from typing import Any

import keras

from keras_ordinal.conversion import checking, inputs
from keras_ordinal.conversion.rebuilding import copy_model, replace_poolings, require_graph
from keras_ordinal.conversion.replacement import (
    InexactError,
    is_approximated,
    is_convertible,
    replacement,
)
from keras_ordinal.conversion.surveying import survey
from keras_ordinal.layers import GlobalOrdinalPooling1D
from keras_ordinal.traversal import walk


class PoolingLeftWarning(UserWarning):
    """`convert` left a pooling as it was."""


class UncheckedWarning(UserWarning):
    """`convert` could not run the model, so it could not check its work."""


class OutputsMovedWarning(UserWarning):
    """`convert` gave full layers the nearest mixed kernel, which changes the outputs."""


def convert(
    model: keras.Model,
    layers: Iterable[str | keras.Layer] | str | keras.Layer | None = None,
    input_shape: Any = None,
    num_ranks: int | None = None,
    *,
    form: str = "full",
    kernel_initializer: Any = None,
    sample: Any = None,
) -> keras.Model:
    """Return a copy of `model` whose max and average poolings are ordinal ones.

    The copy is uncompiled, shares no weights, keeps the names and gives the same predictions
    until it trains. The new kernels train, even in a frozen backbone, and every other weight
    stays as frozen as it was. A pooling that can't be kept exact stays, with a warning.
    Both models are run on a sample and compared layer by layer, which leaves `model` as it was.

    Args:
        model: A Sequential or functional model. Nested models are entered.
        layers: The poolings to convert, as layers or names. A nested model stands for all the
            poolings in it. Defaults to all.
        input_shape: One sample's shape, to fix sizes that the model leaves unknown. For
            several inputs, a list of shapes, or a dict of them by the inputs' names.
        num_ranks: The ranks of each average over a whole map. Defaults to one a cell, or to 64
            where the size is unknown. A global max always has one a cell, which keeps it exact.
        form: The new layers' form, `"full"` or `"mixed"`. Ordinal layers of the other form are
            converted too. A full one gets the nearest mixed kernel, and a warning says how far
            that moved the outputs on the sample.
        kernel_initializer: A start for all the new kernels, such as `"mixed"`, for a model that
            will train from scratch. The predictions then change, and nothing is compared.
        sample: A batch of inputs for the check, as arrays like those that `predict` takes. Its
            first 32 rows are used. Defaults to a made-up batch, with padding and negative values.

    Raises:
        ValueError: If nothing could be converted, or if a layer of the copy gives other outputs.

    Example:
        >>> model = ko.convert(ko.models.lenet5(), layers=["pooling_2"])
        >>> [layer.name for layer in ko.ordinal_layers(model)]
        ['pooling_2']
    """
    if not isinstance(model, keras.Model):
        raise TypeError(f"`model` must be a Keras model. Received: model={model!r}")
    # A layer checks these three, alone and together.
    GlobalOrdinalPooling1D(
        num_ranks=num_ranks,
        form=form,
        kernel_initializer="average" if kernel_initializer is None else kernel_initializer,
        name="arguments",
    )
    require_graph(model)
    chosen, shapes = choose(model, layers, form), inputs.batch_shapes(model, input_shape)
    if not chosen:
        raise ValueError(
            f"Converted nothing in '{model.name}'. It has no max or average pooling, "
            "and no ordinal one of the other form."
        )
    if not inputs.accepts(model, shapes):
        # The check must run the source, and may not build it.
        positions = [layer in chosen for layer in choose(model, None, form)]
        model = copy_model(model, input_shape)
        chosen = list(itertools.compress(choose(model, None, form), positions))
    found = survey(model, shapes, sample)

    def replace(pooling: keras.Layer, x: keras.KerasTensor) -> keras.Layer:
        if reason := found.obstacle(pooling):
            raise InexactError(reason)
        return replacement(pooling, x, num_ranks, form, kernel_initializer)

    rebuilt = replace_poolings(model, chosen, replace, input_shape)
    notes = [f"Left '{name}' as it is: {why}." for name, why in rebuilt.left.items()]
    if not rebuilt.replaced:
        raise ValueError(f"Converted nothing in '{model.name}'. {' '.join(notes)}")
    if kernel_initializer is None and found.run:
        checking.check(model, rebuilt, found.run)
        if names := [old.name for old, _ in rebuilt.replaced if is_approximated(old)]:
            batch = (
                "a made-up batch (pass real inputs as `sample`)" if sample is None else "`sample`"
            )
            warnings.warn(
                f"Gave {names} the nearest mixed kernel. On {batch}, the outputs of "
                f"'{model.name}' {checking.describe_move(rebuilt, found.run)}.",
                OutputsMovedWarning,
                stacklevel=2,
            )
    elif kernel_initializer is None:
        warnings.warn(
            f"The copy of '{model.name}' is unchecked, because the model fails on a made-up "
            f"batch. Pass a real one as `sample`. The failure: {found.failure}",
            UncheckedWarning,
            stacklevel=2,
        )
    for note in notes:
        warnings.warn(note, PoolingLeftWarning, stacklevel=2)
    return rebuilt.model


def choose(model: keras.Model, layers: Any, form: str | None = None) -> list[keras.Layer]:
    """Return the poolings that `layers` stands for: with `form`, those of the other form too."""
    everything = walk(model)
    poolings = [layer for layer in everything if is_convertible(layer, form)]
    if layers is None:
        return poolings
    chosen = []
    for wanted in [layers] if isinstance(layers, str | keras.Layer) else layers:
        matches = [layer for layer in everything if wanted is layer or wanted == layer.name]
        found = [inner for layer in matches for inner in walk(layer) if is_convertible(inner, form)]
        if not found:
            raise ValueError(
                f"`layers` must be among the poolings of '{model.name}': "
                f"{[layer.name for layer in poolings]}. "
                f"Received: {getattr(wanted, 'name', wanted)!r}"
            )
        chosen += found
    return chosen
