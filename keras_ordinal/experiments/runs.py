"""What one model did under one seed, and the metrics that can be read from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Run:
    """One arm under one seed.

    Attributes:
        history: `loss`, `val_loss` and `val_error` after each epoch. `val_` is the test set,
            which is only reported: nothing is chosen on it.
        step_seconds: The median time of a training step.
        moved: For each ordinal layer, the share of its weight that went to other ranks.
        kernels: Each ordinal layer's final weights.
        labels, ranks, losses: For each test sample at the end, its class, how many classes the
            model put before that one, and its loss.
    """

    seed: int
    history: dict[str, list[float]]
    parameters: int
    step_seconds: float
    moved: dict[str, float]
    kernels: dict[str, np.ndarray]
    labels: np.ndarray
    ranks: np.ndarray
    losses: np.ndarray

    @property
    def test_error(self) -> float:
        return float(np.mean(self.ranks > 0))


def _balanced_error(run: Run) -> np.ndarray:
    _, own_class, sizes = np.unique(run.labels, return_inverse=True, return_counts=True)
    return (run.ranks > 0) * (sizes.mean() / sizes[own_class])


# Each gives one number a test sample, whose mean is the metric. Lower is better.
METRICS: dict[str, Callable[[Run], np.ndarray]] = {
    "error": lambda run: (run.ranks > 0).astype("float64"),
    "balanced_error": _balanced_error,
    "top5_error": lambda run: (run.ranks >= 5).astype("float64"),
    "loss": lambda run: run.losses.astype("float64"),
}
