"""Functional models whose constructor makes the graph, as KerasHub's do.

Such a model saves its constructor's arguments, which know nothing of replaced poolings.
"""

import functools
from typing import Any

import keras

from keras_ordinal.conversion.replacement import is_classic_pooling
from keras_ordinal.layers import OrdinalLayer
from keras_ordinal.traversal import walk


@functools.cache
def functional_class() -> Any:
    """Return the class of plain functional models, which Keras doesn't export."""
    x = keras.Input((1,), name="x")
    return type(keras.Model(x, keras.layers.Identity(name="y")(x), name="graph"))


def saves_no_graph(model: keras.Model) -> bool:
    """Whether loading `model` leaves the graph to its constructor, as KerasHub's models do."""
    if type(model) is functional_class():
        return False
    try:
        return "input_layers" not in model.get_config()
    except NotImplementedError:
        return True


def adds_only_a_constructor(kind: type) -> bool:
    added = set(dir(kind)) - set(dir(functional_class()))
    own = [base for base in kind.__mro__ if base not in functional_class().__mro__]
    added |= {name for base in own for name in vars(base)}
    return all(name.startswith("__") or name in ("get_config", "from_config") for name in added)


class SavesPoolings:
    """Saves the poolings beside the config of the model class that it is mixed into."""

    def get_config(self: Any) -> dict[str, Any]:
        kind: Any = type(self).__bases__[-1]
        source = {
            "module": kind.__module__,
            "class_name": kind.__name__,
            "registered_name": keras.saving.get_registered_name(kind),
            "config": kind.get_config(self),
        }
        replaced = [
            None if is_classic_pooling(layer) else keras.saving.serialize_keras_object(layer)
            for layer in poolings(self)
        ]
        shapes = [list(x.shape[1:]) for x in self.inputs]
        return {"source": source, "poolings": replaced, "input_shapes": shapes}


@functools.cache
def mixed_in(mixin: type, kind: type) -> type:
    """Return a subclass of `kind` that is saved under the name of `mixin`, and loaded by it."""
    if issubclass(kind, mixin):
        return kind
    subclass = type(kind.__name__, (mixin, kind), {"__module__": mixin.__module__})
    return keras.saving.register_keras_serializable("keras_ordinal", mixin.__name__)(subclass)


def poolings(model: keras.Model) -> list[keras.Layer]:
    return [x for x in walk(model) if is_classic_pooling(x) or isinstance(x, OrdinalLayer)]
