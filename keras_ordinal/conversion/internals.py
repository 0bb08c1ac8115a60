"""All that a copy must know of Keras's private attributes, for which it has no public way."""

from typing import Any

import keras

_CALLS = ("_inbound_nodes", "_outbound_nodes")
# What `compile`, `fit` and `predict` leave on a model.
_TRAINING = {
    *("optimizer", "loss", "compiled", "history", "ddp_model"),
    *("train_function", "test_function", "predict_function"),
    *("stop_training", "stop_evaluating", "stop_predicting"),
    *("_compile_config", "_compile_loss", "_compile_metrics", "_compiled_trainable_state"),
    *("_loss_tracker", "_jax_state", "_eval_epoch_iterator"),
}
# `trainable` is here because its setter would overwrite that of every layer inside.
_SETTINGS = (
    *("_trainable", "_dtype_policy", "_auto_config", "_remat_mode"),
    *("supports_jit", "activity_regularizer"),
)


def own_state(operation: keras.Operation) -> dict[str, Any]:
    """Return the attributes that `operation` would have if no graph or trainer had used it."""
    state = vars(operation) | {name: [] for name in _CALLS}
    if isinstance(operation, keras.Model):
        blank = vars(keras.Model(name=operation.name))
        state = {name: value for name, value in state.items() if name not in _TRAINING}
        state |= {name: blank[name] for name in _TRAINING & blank.keys()}
    return state


def added_state(model: keras.Model, bare: keras.Model) -> dict[str, Any]:
    """Return the attributes that `model` has beyond those of a new model with the same graph."""
    # PyTorch keeps the attributes that are layers apart.
    attributes = vars(model) | vars(model).get("_modules", {})
    own = _TRAINING | vars(bare).keys() | vars(bare).get("_modules", {}).keys() | {*_SETTINGS}
    own |= {name for name in attributes if name.startswith("_self_")}  # TensorFlow's tracking
    return {name: value for name, value in attributes.items() if name not in own}


def settings(model: keras.Model) -> dict[str, Any]:
    """Return the attributes that every model has, and that its graph doesn't decide."""
    return {name: value for name, value in vars(model).items() if name in _SETTINGS}


def unfreeze_container(layer: keras.Layer) -> None:
    """Make `layer` trainable, and leave the layers inside it as they are."""
    layer._trainable = True


def try_out(layer: keras.Layer, x: Any) -> Any:
    """Return tensors like `layer(x)`. The call is forgotten, or it would be `layer.output`."""
    outputs = layer(x)
    layer._inbound_nodes.pop()
    return keras.tree.map_structure(
        lambda y: keras.KerasTensor(y.shape, y.dtype, sparse=y.sparse, ragged=y.ragged), outputs
    )
