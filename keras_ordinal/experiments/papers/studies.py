"""The papers' training studies as data: what to run, and what each paper found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from keras_ordinal.experiments.recipes import FULL_MNIST, Recipe
from keras_ordinal.experiments.rivals import RIVAL_ARMS


@dataclass(frozen=True)
class Cell:
    """One model on one data set. Studies that share a cell share its runs.

    Attributes:
        paper: The paper's test errors in percent, with classic and then with ordinal pooling.
        recipe: Replaces the model's own.
    """

    model: str
    data: str
    pooling: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    paper: Sequence[float] = ()
    arms: Sequence[str] = ("classic", "ordinal")
    recipe: Recipe | None = None

    @property
    def words(self) -> list[str]:
        chosen = [f"{key}={value}" for key, value in self.options.items()]
        return [self.model, self.data, *filter(None, [self.pooling]), *chosen]

    def folder(self, epochs: int | str) -> str:
        return "-".join([*self.words, f"{epochs}epochs"]).replace("=", "_")


@dataclass(frozen=True)
class Study:
    about: str
    cells: Sequence[Cell]
    seeds: int  # the paper's, where it says
    needs_gpu: bool = False


_MNIST_ERRORS = {
    "baseline": {"average": (1.22, 0.89), "max": (0.98, 0.82), "min": (1.48, 0.97)},
    "baseline2": {"average": (1.26, 1.00), "max": (1.01, 0.89), "min": (1.34, 1.02)},
    "lenet5": {"average": (0.79, 0.75), "max": (0.74, 0.71), "min": (0.94, 0.84)},
}
_ACTIVATION_ERRORS = {
    None: {"average": (49.50, 1.13), "max": (3.69, 1.01), "min": (3.82, 1.05)},
    "tanh": {"average": (1.62, 0.99), "max": (1.58, 0.90), "min": (1.55, 0.90)},
}
_DENSENET_ERRORS = {
    "cifar10": {"relu": (5.45, 5.53), "tanh": (6.85, 6.35), None: (59.39, 12.51)},
    "cifar100": {"relu": (24.74, 24.73), "tanh": (27.05, 27.01), None: (81.61, 37.39)},
}
_A_LENET5_ERRORS = {"plain": [23.0], "a": [], "b": [21.0], "c": [], "d": [21.9], "e": [23.5]}
_VGG_ERRORS = {"a_vgg6": 6.4, "a_vgg8": 6.0, "a_vgg13": 4.5, "a_vgg14": 4.6, "a_vgg16": 4.5}
_VGG_ERRORS |= {"vgg8": 8.5, "vgg16": 6.5}

# The first paper's Table 1: ordinal pooling's change, in percent, to the mean and the variance
# over seeds of the training loss, the test loss and the test error.
PAPER_CHANGES = {
    "baseline": [(-59, -70), (-25, -5), (-28, -26)],
    "baseline2": [(-37, -66), (-21, -8), (-22, -18)],
    "lenet5": [(-8, -25), (-5, -23), (-4, -7)],
}

_MNIST = {
    (model, start): Cell(model, "mnist", start, paper=errors, recipe=FULL_MNIST)
    for model, starts in _MNIST_ERRORS.items()
    for start, errors in starts.items()
}
_WITH_RIVALS = ("classic", *(rival for rival in RIVAL_ARMS if rival != "max"), "ordinal")

STUDIES = {
    "table1": Study(
        "Ordinal pooling, Table 1 and Figures 2 and 3: three MNIST networks",
        [cell for cell in _MNIST.values() if cell.pooling != "min"],
        seeds=100,
    ),
    "table2": Study(
        "Ordinal pooling, Table 2: initializers and activations",
        [*_MNIST.values()]
        + [
            replace(_MNIST["baseline2", start], options={"activation": activation}, paper=errors)
            for activation, starts in _ACTIVATION_ERRORS.items()
            for start, errors in starts.items()
        ],
        seeds=100,
    ),
    "rivals": Study(
        "Baseline-2 against five other poolings, which neither paper tried",
        [replace(_MNIST["baseline2", "average"], arms=_WITH_RIVALS), _MNIST["baseline2", "max"]],
        seeds=5,
    ),
    "a-lenet5": Study(
        "Pooling near the output, Figure 3B: LeNet5 and A-LeNet5",
        [
            Cell(f"a_lenet5_{variant}", "cifar10", paper=errors, arms=arms)
            for variant, errors in _A_LENET5_ERRORS.items()
            for arms in [("classic", "ordinal") if variant in ("plain", "b") else ("classic",)]
        ],
        seeds=5,
    ),
    "a-vgg": Study(
        "Pooling near the output, Table 1: A-VGG and VGG",
        [Cell(model, "cifar10", paper=[error]) for model, error in _VGG_ERRORS.items()],
        seeds=5,
        needs_gpu=True,
    ),
    "five-block": Study(
        "Ordinal pooling, section 4.4: the five-block network",
        [
            Cell("cifar_cnn", "cifar10", "average", paper=(14.21, 13.16)),
            Cell("cifar_cnn", "cifar10", "max"),
        ],
        seeds=5,
        needs_gpu=True,
    ),
    "densenet": Study(
        "Ordinal pooling, section 4.4: DenseNet-BC-100-12",
        [
            Cell("densenet_bc", data, "average", {"activation": activation}, errors)
            for data, activations in _DENSENET_ERRORS.items()
            for activation, errors in activations.items()
        ],
        seeds=5,
        needs_gpu=True,
    ),
    "quantized": Study(
        "Ordinal pooling, section 4.4: quantized ResNet-14 and -20",
        [
            Cell(f"quantized_resnet{depth}", "cifar10", "max", {"precision": w, "activation": a})
            for depth in (14, 20)
            for w, a in [(1, 1), (1, 4), ("ternary", "ternary"), ("ternary", 4)]
        ],
        seeds=5,
        needs_gpu=True,
    ),
}
