"""Finding the poolings that could only train by a backward pass through frozen layers."""

import warnings
from collections.abc import Iterator
from typing import Any

import keras

from keras_ordinal.conversion.replacement import is_classic_pooling
from keras_ordinal.traversal import has_graph

# What lies upstream of a tensor: None once any weight trains, and until then the poolings.
type Upstream = list[keras.Layer] | None


def behind_frozen_layers(model: keras.Model) -> list[keras.Layer]:
    """Return the poolings with frozen weights after them, and none that train before them."""
    found: list[keras.Layer] = []

    def cross(layer: Any, upstream: Upstream, is_frozen: bool) -> Upstream:
        if upstream is None or not isinstance(layer, keras.Layer):
            return upstream
        is_frozen = is_frozen or not layer.trainable
        if is_classic_pooling(layer):
            return [*upstream, layer]
        if isinstance(layer, keras.layers.TimeDistributed):
            return cross(layer.layer, upstream, is_frozen)
        if has_graph(layer):
            after: dict[str, Upstream] = {}
            steps, outputs = _wiring(layer)
            for inner, sources in steps:
                before = _join([after.get(name, upstream) for name in sources] or [upstream])
                after[inner.name] = cross(inner, before, is_frozen)
            return _join([after.get(name, upstream) for name in outputs])
        if layer.trainable_weights and not is_frozen:
            return None
        if any(weight.ndim > 1 for weight in layer.weights):
            found.extend(upstream)
        return upstream

    cross(model, [], False)
    return list(dict.fromkeys(found))


def _join(branches: list[Upstream]) -> Upstream:
    if None in branches:
        return None
    return list(dict.fromkeys(layer for branch in branches for layer in branch or ()))


def _wiring(model: keras.Model) -> tuple[list[tuple[Any, list[str]]], list[str]]:
    """Return each step with the names of those that feed it, and the names of the last steps."""
    if isinstance(model, keras.Sequential):
        names = [layer.name for layer in model.layers]
        return [(x, names[max(i - 1, 0) : i]) for i, x in enumerate(model.layers)], names[-1:]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About lambdas, which nobody will load from this.
        config = keras.Model(model.input, model.output).get_config()
    steps = {step.name: step for step in model.operations}
    wired = [(steps[own["name"]], [*_sources(own["inbound_nodes"])]) for own in config["layers"]]
    return wired, [name for name in keras.tree.flatten(config["output_layers"]) if name in steps]


def _sources(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value.get("keras_history", ())[:1]
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _sources(item)
