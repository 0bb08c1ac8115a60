"""The poolings that compete in the suite."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import keras
from keras import ops

import keras_ordinal.layers
from keras_ordinal._types import Tensor
from keras_ordinal.conversion.replacement import is_classic_pooling
from keras_ordinal.experiments import rivals
from keras_ordinal.experiments.recipes import RECOMMENDED_START

PAPERS_MAX = "max, global average"
FIXED = ("average", PAPERS_MAX, "max")


@dataclass(frozen=True)
class Ordinal:
    """One way to train ordinal pooling.

    Attributes:
        smoothing: The penalty on squared steps between neighbouring ranks, averaged over channels.
        sharing: The same on each channel's distance from the mean of all channels.
    """

    form: str = "full"
    start: str = RECOMMENDED_START
    kernel_rate: float = 1
    smoothing: float = 0
    sharing: float = 0

    def __str__(self) -> str:
        values = ((field.name, getattr(self, field.name)) for field in fields(self)[2:])
        chosen = [f"{name.replace('_', ' ')} {value:g}" for name, value in values if value]
        return ", ".join([f"{self.form} form from {self.start}", *chosen])

    def penalty(self, kernel: Tensor) -> Tensor:
        steps, apart = ops.diff(kernel, axis=0), kernel - ops.mean(kernel, axis=1, keepdims=True)
        total = self.smoothing * ops.sum(steps**2) + self.sharing * ops.sum(apart**2)
        return total / kernel.shape[1]


type Arm = str | Ordinal

# The defaults of `Ordinal` are the recipe that `scripts/choose_ordinal_recipe.py` favours.
ARMS: dict[str, Arm] = {name: name for name in (*FIXED, "gem", "gated")} | {
    "ordinal": Ordinal(),
    "ordinal, mixed form": Ordinal("mixed"),
}


def with_arm(network: keras.Model, arm: Arm, keeps_head: bool) -> keras.Model:
    """Return a model of `network`'s own layers, with the arm in place of its average poolings."""

    def replace(layer: keras.Layer) -> keras.Layer:
        is_global = not hasattr(layer, "pool_size")
        if not is_classic_pooling(layer) or (is_global and (keeps_head or arm == PAPERS_MAX)):
            return layer
        size = {} if is_global else {"pool_size": layer.pool_size}
        return _maker(arm, is_global, layer.input_spec.ndim - 2)(**size)

    return keras.models.clone_model(network, clone_function=replace)


def _maker(arm: Arm, is_global: bool, axes: int) -> Callable[..., keras.Layer]:
    name = "Global" * is_global + "{}" + f"Pooling{axes}D"
    if isinstance(arm, Ordinal):
        options: dict[str, Any] = {"form": arm.form, "kernel_initializer": arm.start}
        options["kernel_regularizer"] = arm.penalty if arm.smoothing or arm.sharing else None
        return lambda **size: getattr(keras_ordinal.layers, name.format("Ordinal"))(
            **size | options
        )
    # Keras's own global max over a sequence would ignore a mask.
    if arm not in FIXED or (arm, is_global, axes) == ("max", True, 1):
        return rivals.RIVALS[arm]
    return getattr(keras.layers, name.format("Average" if arm == "average" else "Max"))
