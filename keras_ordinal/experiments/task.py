"""What a classifier's outputs mean, and which loss and labels go with them."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.experiments.data import Data


@dataclass(frozen=True)
class Task:
    """A classifier's loss, the labels that it takes, and the threshold of a single output."""

    loss: Any
    units: int
    takes_indices: bool
    threshold: float

    @classmethod
    def of(cls, model: keras.Model, loss: Any, inputs: Tensor, data: Data) -> "Task":
        """Use `loss`, or with None the cross-entropy that suits the outputs for `inputs`."""
        output = predict(model, inputs)
        units = output.shape[-1]
        # Indices made from folder names mean nothing unless every class is there.
        fits = max(units, 2) == data.classes if data.class_names else max(units, 2) >= data.classes
        if output.ndim != 2 or not fits:
            raise ValueError(
                f"Model '{model.name}' must give one output for each of the {data.classes} classes "
                f"of '{data.name}', or one for two classes. Its outputs are {output.shape[1:]}."
            )
        if loss is None:
            losses, from_logits = keras.losses, _gives_logits(model, output)
            kind = losses.BinaryCrossentropy if units == 1 else losses.SparseCategoricalCrossentropy
            loss = kind(from_logits=from_logits)
        loss = keras.losses.get(keras.tree.flatten(loss)[0])
        name, is_stock = _name(loss).lower(), loss.__module__.startswith("keras.")
        is_signed = getattr(loss, "from_logits", False) or "hinge" in name
        # Keras lets a sigmoid pass with `from_logits=True`.
        is_signed &= _last_activation(model) is not keras.activations.sigmoid
        takes_indices = "sparse" in name if is_stock else not data.is_one_hot
        return cls(loss, units, takes_indices, 0.0 if is_signed else 0.5)

    def describe(self) -> dict[str, Any]:
        options = self.loss.get_config() if isinstance(self.loss, keras.Loss) else {}
        ignored = ("name", "axis", "dtype", "fn", "reduction")
        plain = {
            k: v
            for k, v in options.items()
            if k not in ignored and v is not None and v is not False
        }
        return {"name": _name(self.loss), **plain}

    def targets(self, labels: Tensor) -> Tensor:
        if self.units == 1:
            return tf.cast(labels, "float32")[:, None]
        return labels if self.takes_indices else tf.one_hot(labels, self.units)

    def score(self, labels: Tensor, output: Tensor) -> Tensor:
        """Return two columns: how many classes come before the true one, and the loss."""
        output = tf.cast(output, "float32")
        per_sample = self.loss.call if isinstance(self.loss, keras.Loss) else self.loss
        losses = tf.reshape(per_sample(self.targets(labels), output), [-1])
        if self.units == 1:
            output = tf.concat([tf.fill(tf.shape(output), self.threshold), output], axis=1)
        own = tf.gather(output, labels[:, None], batch_dims=1)
        # Among equal outputs the first wins, as with argmax.
        is_earlier = tf.range(output.shape[1]) < labels[:, None]
        is_ahead = tf.where(is_earlier, output >= own, output > own)
        ranks = tf.reduce_sum(tf.cast(is_ahead, "float32"), axis=1)
        return tf.stack([ranks, tf.broadcast_to(losses, tf.shape(ranks))], axis=1)


def predict(model: keras.Model, inputs: Tensor) -> np.ndarray:
    # Augmentation layers take a missing `training` to mean True.
    return np.asarray(keras.tree.flatten(model(inputs, training=False))[0], "float32")


def _name(loss: Any) -> str:
    return getattr(loss, "__name__", type(loss).__name__)


def _last_activation(layer: keras.Layer) -> Any:
    while isinstance(layer, keras.Model):
        layer = layer.layers[-1]
    activation = getattr(layer, "activation", None)
    # A linear layer with no weights only passes on what came before it.
    return None if activation is keras.activations.linear and not layer.weights else activation


def _gives_logits(model: keras.Model, output: np.ndarray) -> bool:
    # Logits may all happen to lie between 0 and 1, so the last layer has the first word.
    is_linear = _last_activation(model) is keras.activations.linear
    return is_linear or output.min() < 0 or output.max() > 1
