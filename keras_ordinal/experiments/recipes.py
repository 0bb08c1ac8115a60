"""How each model is trained. Every arm of a comparison gets the same recipe."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras

from keras_ordinal import _arguments, models
from keras_ordinal.experiments.data.preprocessing import SCALINGS
from keras_ordinal.experiments.rivals import Rival
from keras_ordinal.layers import OrdinalLayer
from keras_ordinal.models.a_lenet import VARIANTS
from keras_ordinal.optimizers import GroupedOptimizer
from keras_ordinal.traversal import walk


@dataclass(frozen=True)
class Update:
    """How a group of weights is updated.

    Attributes:
        learning_rate: The rate before any drop.
        momentum: That of SGD with Nesterov momentum, or None for Adam.
        decay: The multiple of a weight that is added to its gradient. Poolings are spared.
        drops: Pairs of a fraction of the run and the multiple of the rate from there on.
            None is a cosine decay to 0.
    """

    learning_rate: float
    momentum: float | None = None
    decay: float = 0.0
    drops: tuple[tuple[float, float], ...] | None = None

    def __post_init__(self) -> None:
        if not 0 < self.learning_rate < float("inf"):
            raise ValueError(f"`learning_rate` must be positive. Received: {self.learning_rate}")
        if self.drops is not None:  # JSON gives lists, which can't be hashed.
            object.__setattr__(self, "drops", tuple(map(tuple, self.drops)))

    def optimizer(self, steps: int) -> keras.Optimizer:
        schedules, rate = keras.optimizers.schedules, self.learning_rate
        if self.drops is None:
            rate = schedules.CosineDecay(rate, steps)
        elif self.drops:
            last_steps = [round(fraction * steps) - 1 for fraction, _ in self.drops]
            rates = [rate * multiple for _, multiple in [(0, 1.0), *self.drops]]
            rate = schedules.PiecewiseConstantDecay(last_steps, rates)
        if self.momentum is None:
            return keras.optimizers.Adam(rate)
        return keras.optimizers.SGD(rate, self.momentum, nesterov=True)

    def __str__(self) -> str:
        name = "Adam" if self.momentum is None else f"Nesterov SGD ({self.momentum:g})"
        schedule = "cosine decay" if self.drops is None else "stepped" if self.drops else "constant"
        decay = f", weight decay {self.decay:g}" if self.decay else ""
        return f"{name} at rate {self.learning_rate:g}, {schedule}{decay}"


@dataclass(frozen=True)
class Recipe:
    """The updates, the length of a run, and what is done to the images.

    Attributes:
        update: How the weights are updated.
        epochs: The length of a full run. Schedules stretch or shrink to another length.
        batch_size: Samples a step.
        scaling: What pixels from 0 to 255 become. See `compare`.
        flip: Whether to mirror half of the training images.
        shift: The most pixels that a training image moves along each axis, filled with 0.
        dense_update: Replaces `update` for the dense layers.
        kernel_rate: The multiple of `update`'s rate for ordinal kernels and rivals' weights.

    Example:
        >>> model = ko.models.a_lenet5(ordinal=True)
        >>> optimizer = ko.experiments.recipes.A_LENET5.optimizer(model, steps=1000)
        >>> model.compile(optimizer, "sparse_categorical_crossentropy")
    """

    update: Update
    epochs: int
    batch_size: int
    scaling: str = "unit"
    flip: bool = False
    shift: int = 0
    dense_update: Update | None = None
    kernel_rate: float = 1

    def __post_init__(self) -> None:
        _arguments.positive_int("epochs", self.epochs)
        _arguments.positive_int("batch_size", self.batch_size)
        _arguments.one_of("scaling", self.scaling, SCALINGS)
        if not 0 < self.kernel_rate < float("inf"):
            raise ValueError(f"`kernel_rate` must be positive. Received: {self.kernel_rate}")

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Recipe":
        """Undo `dataclasses.asdict`."""
        updates: Any = {
            key: Update(**value) for key, value in fields.items() if isinstance(value, dict)
        }
        return cls(**fields | updates)

    def optimizer(self, model: keras.Model, steps: int) -> keras.Optimizer:
        """Return a fresh optimizer for `model`, whose schedules end after `steps` steps."""
        rate = self.kernel_rate * self.update.learning_rate
        kinds = {
            OrdinalLayer | Rival: replace(self.update, learning_rate=rate, decay=0.0),
            keras.layers.Dense: self.dense_update or self.update,
        }
        special = {
            id(weight): update
            for kind, update in kinds.items()
            for layer in walk(model)
            if isinstance(layer, kind)
            for weight in layer.weights
        }
        updates = [special.get(id(weight), self.update) for weight in model.trainable_weights]
        decays = [update.decay for update in updates]
        # Weights that differ only in their decay share an optimizer.
        first, *rules = (replace(update, decay=0.0) for update in [self.update, *updates])
        distinct = list(dict.fromkeys([first, *rules]))
        if len(distinct) == 1 and not self.update.decay and not any(decays):
            return first.optimizer(steps)
        groups = list(map(distinct.index, rules))
        return GroupedOptimizer([rule.optimizer(steps) for rule in distinct], groups, decays)

    def at_rate(self, learning_rate: float) -> "Recipe":
        """Return this recipe at another rate. A separate rate for dense layers keeps its ratio."""
        dense, factor = self.dense_update, learning_rate / self.update.learning_rate
        update = replace(self.update, learning_rate=learning_rate)
        dense = dense and replace(dense, learning_rate=factor * dense.learning_rate)
        return replace(self, update=update, dense_update=dense)

    def __str__(self) -> str:
        words = [str(self.update)] + [f"dense layers: {self.dense_update}"] * bool(
            self.dense_update
        )
        words += [f"poolings at {self.kernel_rate:g} times the rate"] * (self.kernel_rate != 1)
        words.append(f"batches of {self.batch_size}")
        words += ["flips"] * self.flip + [f"shifts up to {self.shift}"] * bool(self.shift)
        return "; ".join(words)


# Where ordinal kernels start when a model trains from scratch.
RECOMMENDED_START = "mixed"

FROM_SCRATCH = Recipe(Update(1e-3), epochs=10, batch_size=32)
FINE_TUNING = Recipe(Update(1e-4), epochs=5, batch_size=32, kernel_rate=10)

MNIST = Recipe(Update(5e-3), epochs=10, batch_size=32)
# For the same networks on the bundled sample, where the first run must be short.
SAMPLE = Recipe(Update(7e-3), epochs=2, batch_size=32)
# For the studies on all of MNIST: the best of `scripts/choose_mnist_recipe.py`.
FULL_MNIST = Recipe(Update(7e-3), epochs=10, batch_size=64, shift=2)
CIFAR_CNN = Recipe(Update(1e-3), 100, 64, "signed", flip=True, shift=4)
DENSENET = Recipe(
    Update(0.1, 0.9, 1e-4, ((0.5, 0.1), (0.75, 0.01))), 300, 64, "imagenet", flip=True, shift=4
)
QUANTIZED = Recipe(
    Update(0.01, drops=((0.4, 0.1), (0.6, 0.01))), 200, 128, "signed", flip=True, shift=3
)
A_LENET5 = Recipe(
    Update(0.01, 0.9, 1e-4, ((0.5, 0.5), (0.75, 0.1))), 200, 100, "signed", flip=True, shift=4
)
# The convolutions' rate falls every 20 epochs, the first time before the first step.
A_VGG = replace(
    A_LENET5,
    update=Update(0.011, 0.98, 1.15e-3, tuple((i / 10, 0.6 ** (i + 1)) for i in range(10))),
    dense_update=Update(0.007, 0.982, 1.35e-3, drops=()),
)

# The models that `compare` knows by name.
CATALOG: dict[str, tuple[Callable[..., keras.Model], Recipe]] = {
    "baseline": (models.baseline, MNIST),
    "baseline2": (models.baseline2, MNIST),
    "lenet5": (models.lenet5, MNIST),
    "cifar_cnn": (models.cifar_cnn, CIFAR_CNN),
    "densenet_bc": (models.densenet_bc, DENSENET),
    **{
        f"quantized_resnet{depth}": (partial(models.quantized_resnet, depth), QUANTIZED)
        for depth in (14, 20)
    },
    **{f"a_vgg{n}": (partial(models.a_vgg, n), A_VGG) for n in (6, 8, 11, 13, 14, 16)},
    **{f"vgg{depth}": (partial(models.vgg, depth), A_VGG) for depth in (8, 16)},
    **{f"a_lenet5_{v}": (partial(models.a_lenet5, v), A_LENET5) for v in VARIANTS},
}
