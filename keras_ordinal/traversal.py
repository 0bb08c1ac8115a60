"""Finding layers at any depth."""

import itertools
from collections.abc import Container

import keras

from keras_ordinal.layers import OrdinalLayer


def walk(root: keras.Layer) -> list[keras.Layer]:
    """Return `root` and every layer inside it, each once, parents before their children."""
    found: dict[int, keras.Layer] = {}

    def visit(value: object) -> None:
        if isinstance(value, keras.Layer) and id(value) not in found:
            found[id(value)] = value
            # Only models list their layers. Other layers hold theirs in attributes.
            visit(value.layers if isinstance(value, keras.Model) else vars(value))
        elif isinstance(value, dict | list | tuple):
            for item in value.values() if isinstance(value, dict) else value:
                visit(item)

    visit(root)
    return list(found.values())


def has_graph(layer: object) -> bool:
    """Whether `layer` is a Sequential or functional model, whose layers can be wired anew."""
    return isinstance(layer, keras.Model) and isinstance(layer, keras.Sequential | keras.Function)


def ordinal_layers(model: keras.Layer) -> list[OrdinalLayer]:
    """Return every ordinal layer of `model`, those in nested models and custom layers too.

    Example:
        >>> [layer.name for layer in ko.ordinal_layers(ko.models.baseline(ordinal=True))]
        ['pooling_1', 'global_pooling']
    """
    return [layer for layer in walk(model) if isinstance(layer, OrdinalLayer)]


def unused_name(name: str, taken: Container[str]) -> str:
    """Return `name`, or else the first of `name_2`, `name_3`, ... that is free."""
    candidates = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)
