"""An optimizer that treats groups of weights differently."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_ordinal._types import Tensor


@keras.saving.register_keras_serializable("keras_ordinal")
class GroupedOptimizer(keras.optimizers.Optimizer):
    """Gives each weight to one of several optimizers, after adding its decay to its gradient.

    That is PyTorch's weight decay, which momentum then carries. Keras's own bypasses momentum.

    Args:
        optimizers: One for each group.
        groups: For each of the model's trainable weights, the index of its optimizer.
        decays: For each, the multiple of the weight that is added to its gradient.
    """

    def __init__(
        self, optimizers: Sequence[keras.Optimizer], groups: Sequence[int], decays: Sequence[float]
    ) -> None:
        super().__init__(learning_rate=0.0, name="grouped")
        self.optimizers, self.groups, self.decays = list(optimizers), list(groups), list(decays)

    @property
    def learning_rate(self) -> Tensor:
        return self.optimizers[0].learning_rate

    @property
    def variables(self) -> list[keras.Variable]:
        return super().variables + [v for inner in self.optimizers for v in inner.variables]

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if len(variables) != len(self.groups):
            raise ValueError(
                f"This optimizer was made for {len(self.groups)} trainable weights, and got "
                f"{len(variables)}. Make a new one after you freeze or unfreeze layers."
            )
        super().build(variables)
        # Behind a function, or Keras would count the model's weights as this optimizer's own.
        self._trained = lambda: variables
        for group, optimizer in enumerate(self.optimizers):
            optimizer.build(self._members(group, variables))

    def apply(self, grads: Sequence[Tensor], trainable_variables: Any = None) -> None:
        if not self.built:
            self.build(trainable_variables)
        variables = self._trained() if trainable_variables is None else trainable_variables
        decayed = [
            gradient + decay * variable if decay and gradient is not None else gradient
            for gradient, variable, decay in zip(grads, variables, self.decays, strict=True)
        ]
        for group, optimizer in enumerate(self.optimizers):
            if group in self.groups:
                optimizer.apply(self._members(group, decayed), self._members(group, variables))
        self.iterations.assign_add(1)

    def _members(self, group: int, values: Sequence[Any]) -> list[Any]:
        return [value for value, own in zip(values, self.groups, strict=True) if own == group]

    def get_config(self) -> dict[str, Any]:
        optimizers = list(map(keras.optimizers.serialize, self.optimizers))
        return {"optimizers": optimizers, "groups": self.groups, "decays": self.decays}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "GroupedOptimizer":
        optimizers = list(map(keras.optimizers.deserialize, config["optimizers"]))
        return cls(optimizers, config["groups"], config["decays"])
