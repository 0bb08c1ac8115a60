"""Copying one layer: first its configuration, and once the copy is built, its state."""

import tempfile
from typing import Any

import keras

from keras_ordinal.traversal import walk


def copy_config(layer: keras.Operation) -> keras.Operation:
    """Return a new, unbuilt layer. Functions and classes are reused, so none needs registering."""
    try:
        return _from_config(layer, layer.get_config())
    except (NotImplementedError, TypeError, ValueError) as error:
        raise ValueError(
            f"Can't copy layer '{layer.name}' from its config. Give {type(layer).__name__} a "
            "`get_config` that returns its constructor's arguments."
        ) from error


def _from_config(layer: keras.Operation, config: dict[str, Any]) -> keras.Operation:
    if isinstance(layer, keras.layers.Lambda):
        # A serialized lambda loses the globals that it reads.
        config |= {"function": layer.function, "arguments": layer.arguments, "mask": layer.mask}
        if isinstance(config.get("output_shape"), dict):
            config["output_shape"] = layer.compute_output_shape
        return type(layer)(**config)
    known = {type(inner).__name__: type(inner) for inner in walk(layer)}
    for key, value in config.items():
        # Such as an activation or a regularizer that Keras has no name for.
        live = getattr(layer, key, None)
        is_custom = isinstance(value, dict) and not str(value.get("module")).startswith("keras.")
        if is_custom and callable(live) and not isinstance(live, keras.Layer):
            config[key] = live
    with keras.saving.custom_object_scope(known):
        return type(layer).from_config(config)


def copy_state(source: keras.Layer, copy: keras.Layer, trainable: bool = True) -> None:
    """Copy the weights, vocabularies and random state, and which of the weights train."""
    for old, new in zip(walk(source), walk(copy), strict=True):
        if old.built:
            # Unlike `set_weights`, this lets a layer such as Normalization refresh what it derives.
            store: dict[str, Any] = {}
            old.save_own_variables(store)
            new.load_own_variables(store)
        if hasattr(old, "save_assets"):
            with tempfile.TemporaryDirectory() as folder:
                old.save_assets(folder)
                new.load_assets(folder)
        new.trainable = old.trainable and trainable
    if not source.built:
        return
    weights = {id(weight) for weight in source.weights}
    for old, new in zip(source.variables, copy.variables, strict=True):
        if id(old) in weights:
            new.trainable = old.trainable and trainable
        else:
            new.assign(old)
