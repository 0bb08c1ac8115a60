"""Optimizers that treat groups of weights differently."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_ordinal._types import Tensor
from keras_ordinal.constraints import NonNegUnitSum


class _SettableSchedule:
    """An optimizer's schedule, until a callback assigns a rate. Keras refuses that otherwise."""

    def __init__(self, optimizer: keras.Optimizer, rate: keras.Variable) -> None:
        self.config = optimizer.get_config()["learning_rate"]
        self.schedule = keras.optimizers.schedules.deserialize(self.config)
        self.optimizer, self.rate = optimizer, rate

    def __call__(self) -> Tensor:
        scheduled = keras.ops.cast(self.schedule(self.optimizer.iterations), self.rate.dtype)
        return keras.ops.where(self.rate.value < 0, scheduled, self.rate.value)

    def assign(self, rate: float) -> None:
        self.rate.assign(rate)

    def get_config(self) -> dict[str, Any]:
        return self.config


@keras.saving.register_keras_serializable("keras_ordinal")
class GroupedOptimizer(keras.optimizers.Optimizer):
    """Gives each weight to one of several optimizers, after adding its decay to its gradient.

    That is PyTorch's weight decay, which momentum then carries. Keras's own bypasses momentum.
    `learning_rate` is the first group's. Setting it keeps the groups' ratios, and ends their
    schedules, so callbacks such as `LearningRateScheduler` can take over.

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
        self._ratios = [1.0] * len(self.optimizers)
        self._set_rates = []
        early_rates = []
        for optimizer in self.optimizers:
            if _has_schedule(optimizer):
                unset = keras.initializers.Constant(-1)
                self._set_rates.append(self.add_variable((), unset, name="set_rate"))
                settable = _SettableSchedule(optimizer, self._set_rates[-1])
                optimizer.learning_rate = settable
                early_rates.append(settable.schedule(1))  # A warm-up starts at 0.
            else:
                early_rates.append(optimizer.learning_rate)
        self._note_ratios(early_rates)

    @property
    def learning_rate(self) -> Tensor:
        return self.optimizers[0].learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._note_ratios([optimizer.learning_rate for optimizer in self.optimizers])
        for optimizer, ratio in zip(self.optimizers, self._ratios, strict=True):
            optimizer.learning_rate = rate * ratio

    def _note_ratios(self, rates: Sequence[Tensor]) -> None:
        values = [float(keras.ops.convert_to_numpy(rate)) for rate in rates]
        if values[0]:  # A schedule may start or end at 0, which has no ratios.
            self._ratios = [own / values[0] for own in values]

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
            if any(gradient is not None for gradient in self._members(group, decayed)):
                optimizer.apply(self._members(group, decayed), self._members(group, variables))
        self.iterations.assign_add(1)

    def finalize_variable_values(self, var_list: Sequence[keras.Variable]) -> None:
        """Let each optimizer that keeps moving averages put them in its weights."""
        if not self.built:
            return
        # `var_list` holds the weights that are trainable now, and a callback may have frozen some.
        for group, optimizer in enumerate(self.optimizers):
            optimizer.finalize_variable_values(self._members(group, self._trained()))

    def set_weights(self, weights: Sequence[Any]) -> None:
        for variable, value in zip(self.variables, weights, strict=True):
            variable.assign(value)

    def load_own_variables(self, store: Any) -> None:
        older = [v for v in self.variables if not any(v is rate for rate in self._set_rates)]
        if len(store.keys()) != len(older):
            super().load_own_variables(store)
            return
        # Files from version 0.1 have no set rates.
        for index, variable in enumerate(older):
            variable.assign(store[str(index)])

    def _members(self, group: int, values: Sequence[Any]) -> list[Any]:
        return [value for value, own in zip(values, self.groups, strict=True) if own == group]

    def get_config(self) -> dict[str, Any]:
        optimizers = list(map(keras.optimizers.serialize, self.optimizers))
        for config in (optimizer["config"] for optimizer in optimizers):
            rate = config["learning_rate"]
            if isinstance(rate, dict) and rate["class_name"] == _SettableSchedule.__name__:
                config["learning_rate"] = rate["config"]
        return {"optimizers": optimizers, "groups": self.groups, "decays": self.decays}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "GroupedOptimizer":
        optimizers = list(map(keras.optimizers.deserialize, config["optimizers"]))
        return cls(optimizers, config["groups"], config["decays"])


@keras.saving.register_keras_serializable("keras_ordinal")
class KernelRate(GroupedOptimizer):
    """Trains the ordinal kernels at a multiple of an optimizer's learning rate.

    At a fine-tuning rate they hardly move otherwise. They get a copy of the optimizer, so a
    schedule of your own must be registered with Keras, and `global_clipnorm` clips them apart from
    the other weights. Schedules and callbacks that set the rate keep the multiple.

    Args:
        optimizer: A new Keras optimizer, or its name.
        multiple: The kernels' rate over that of the other weights.

    Example:
        >>> model = ko.convert(ko.models.lenet5())
        >>> optimizer = ko.optimizers.KernelRate(keras.optimizers.Adam(1e-4), 10)
        >>> model.compile(optimizer, "sparse_categorical_crossentropy")
    """

    def __init__(self, optimizer: keras.Optimizer | str, multiple: float = 10.0) -> None:
        if not 0 < multiple < float("inf"):
            raise ValueError(f"`multiple` must be positive. Received: multiple={multiple!r}")
        own = keras.optimizers.get(optimizer)
        config = own.get_config()
        if "learning_rate" not in config:
            raise ValueError(
                f"`optimizer` must have one rate of its own. Wrap `KernelRate` in a "
                f"`LossScaleOptimizer`, and not the other way. Received: {type(own).__name__}"
            )
        rate = config["learning_rate"]
        faster = _Multiple(rate, multiple) if isinstance(rate, dict) else rate * multiple
        super().__init__([own, type(own).from_config(config | {"learning_rate": faster})], [], [])
        self.multiple, self.loss_scale_factor = multiple, own.loss_scale_factor
        self._ratios = [1.0, multiple]

    def build(self, variables: Sequence[keras.Variable]) -> None:
        self.groups = [int(isinstance(v.constraint, NonNegUnitSum)) for v in variables]
        self.decays = [0.0] * len(variables)
        super().build(variables)

    def get_config(self) -> dict[str, Any]:
        return {"optimizer": super().get_config()["optimizers"][0], "multiple": self.multiple}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "KernelRate":
        return cls(keras.optimizers.deserialize(config["optimizer"]), config["multiple"])


@keras.saving.register_keras_serializable("keras_ordinal")
class _Multiple(keras.optimizers.schedules.LearningRateSchedule):
    """A multiple of the schedule that has this config."""

    def __init__(self, schedule: dict[str, Any], multiple: float) -> None:
        self.config, self.multiple = schedule, multiple
        self.schedule = keras.optimizers.schedules.deserialize(schedule)

    def __call__(self, step: Tensor) -> Tensor:
        return self.multiple * self.schedule(step)

    def get_config(self) -> dict[str, Any]:
        return {"schedule": self.config, "multiple": self.multiple}


def _has_schedule(optimizer: keras.Optimizer) -> bool:
    rate = optimizer.get_config()["learning_rate"]
    return isinstance(rate, dict) and (
        rate.get("module") == "keras.optimizers.schedules"
        or rate["class_name"] == _Multiple.__name__
    )
