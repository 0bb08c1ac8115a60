"""A copy of a model in which what was left to chance is drawn again."""

import random

import keras

from keras_ordinal.conversion.rebuilding import copy_model
from keras_ordinal.traversal import has_graph, walk


def fresh_copy(model: keras.Model, seed: int, weights: bool = False) -> keras.Model:
    """Return a copy whose random layers draw under `seed`. This sets Keras's global seed.

    With `weights`, the trainable weights are initialized again too, and so are the statistics
    of each trainable batch normalization.
    """
    copy = copy_model(model)
    keras.utils.set_random_seed(seed)
    done = set(map(id, copy.weights))
    for state in copy.variables:
        if id(state) not in done:  # The variables that aren't weights are seed generators' states.
            state.assign([random.randint(1, 10**9), 0])
    if weights and copy.trainable:
        done = set()
        for layer in _children_first(copy):
            is_norm = isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
            due = [w for w in layer.weights if id(w) not in done and (is_norm or w.trainable)]
            if due and not has_graph(layer):
                _initialize(layer, due)
            done |= set(map(id, layer.weights))
    return copy


def _children_first(model: keras.Model) -> list[keras.Layer]:
    return sorted(walk(model), key=lambda layer: len(walk(layer)))


def _initialize(layer: keras.Layer, weights: list[keras.Variable]) -> None:
    """A weight forgets its initializer, so take the values from a new layer of the same config."""
    try:
        new = _from_config(layer)
        if not new.built:
            new.build_from_config(layer.get_build_config())
        # A layer lists its own weights before those of the layers inside it.
        drawn = list(new.weights)
        for weight in weights:
            fits = [w for w in drawn if w.shape == weight.shape]
            match = next((w for w in fits if w.name == weight.name), None)
            match = fits[0] if match is None else match
            drawn = [w for w in drawn if w is not match]
            weight.assign(match.numpy())
    except (IndexError, NotImplementedError, TypeError, ValueError) as error:
        raise ValueError(
            f"Can't initialize layer '{layer.name}' again. Give {type(layer).__name__} a "
            "`get_config` that returns its constructor's arguments."
        ) from error


def _from_config(layer: keras.Layer) -> keras.Layer:
    """Return a new layer. Functions and classes are reused, so none needs registering."""
    config = layer.get_config()
    for key, value in config.items():
        # Such as an activation or an initializer that Keras has no name for.
        live = getattr(layer, key, None)
        is_custom = isinstance(value, dict) and not str(value.get("module")).startswith("keras.")
        if is_custom and callable(live) and not isinstance(live, keras.Layer):
            config[key] = live
    known = {type(inner).__name__: type(inner) for inner in walk(layer)}
    with keras.saving.custom_object_scope(known):
        return type(layer).from_config(config)
