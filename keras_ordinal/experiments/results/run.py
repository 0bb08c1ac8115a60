"""What one model did under one seed, and the metrics that can be read from it."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Run:
    """One arm under one seed.

    Attributes:
        history: The training `loss` after each epoch, and each metric as `val_NAME`. `val_` is
            the test set, which is only reported: nothing is chosen on it.
        step_seconds: The time of a training step once it is compiled.
        moved: For each ordinal layer, the share of its weight that went to other ranks.
        kernels: Each ordinal layer's final weights.
        scores: The loss and each compiled metric at the end, for each block of the test set.
        labels, ranks: For a classifier, each test sample's class, and how many classes the model
            put before that one.
    """

    seed: int
    history: dict[str, list[float]]
    parameters: int
    step_seconds: float
    moved: dict[str, float]
    kernels: dict[str, np.ndarray]
    scores: dict[str, np.ndarray]
    labels: Any = None
    ranks: Any = None

    @property
    def test_error(self) -> float:
        return float(np.mean(self.ranks > 0))

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys([*(() if self.ranks is None else ERRORS), *self.scores]))


def _class_weights(run: Run) -> np.ndarray:
    _, own_class, sizes = np.unique(run.labels, return_inverse=True, return_counts=True)
    return sizes.mean() / sizes[own_class]


# A classifier's own metrics. Each gives one number a test sample, whose mean is the metric.
ERRORS: dict[str, Callable[[Run], np.ndarray]] = {
    "error": lambda run: (run.ranks > 0).astype("float64"),
    "balanced_error": lambda run: (run.ranks > 0) * _class_weights(run),
    "top5_error": lambda run: (run.ranks >= 5).astype("float64"),
}

# Words in the names of Keras's metrics.
_SHARES = {"acc", "accuracy", "auc", "f1", "fbeta", "iou", "precision", "recall"}
_SHARES |= {"sensitivity", "specificity"}
_HIGHER = _SHARES | {"correlation", "r2", "similarity", "true"}
_LOWER = {"crossentropy", "divergence", "error", "false", "hinge", "logcosh", "loss", "poisson"}
_LOWER |= {"mae", "mape", "mse", "msle", "rmse"}


@dataclass(frozen=True)
class Metric:
    """What a verdict is about. A share lies between 0 and 1."""

    name: str
    is_higher_better: bool
    is_share: bool

    @classmethod
    def named(cls, text: str, known: Collection[str]) -> "Metric":
        """Read one of the `known` names, which may end in ":max" or ":min"."""
        name, _, best = text.partition(":")
        if name not in known or best not in ("", "max", "min"):
            raise ValueError(f"`metric` must be one of {list(known)}. Received: metric={text!r}")
        words = {*re.split("[^a-z0-9]", name.lower().replace("io_u", "iou"))}
        is_higher, is_lower = bool(words & _HIGHER), bool(words & _LOWER)
        if not best and is_higher == is_lower:
            raise ValueError(
                f"Say which way '{name}' is better, with the metric '{name}:max' or '{name}:min'."
            )
        is_share = name in ERRORS or bool(words & _SHARES and not is_lower)
        return cls(name, best == "max" if best else is_higher, is_share)

    def values(self, run: Run) -> np.ndarray:
        """Return one number for each test sample or block. Their mean is the metric."""
        if run.ranks is not None and self.name in ERRORS:
            return ERRORS[self.name](run)
        return run.scores[self.name].astype("float64")

    def step(self, run: Run, samples: int) -> float:
        """Return how far one of the test `samples` can move a share. 0 for other metrics."""
        weight = _class_weights(run).max() if self.name == "balanced_error" else 1
        return self.is_share * float(weight) / samples
