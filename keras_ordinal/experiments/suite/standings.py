"""The test runs of all arms, and how they rank."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import stats

from keras_ordinal.experiments.papers.tables import markdown
from keras_ordinal.experiments.results.statistics import Difference
from keras_ordinal.experiments.suite.arms import ARMS, FIXED
from keras_ordinal.experiments.suite.runs import NotRunError, TaskRuns
from keras_ordinal.experiments.suite.tasks import TASKS

SEEDS = 5


@dataclass(frozen=True)
class Standing:
    """One task's result: for each arm, its (seeds, test samples) mistakes."""

    mistakes: dict[str, np.ndarray]

    @classmethod
    def of(cls, runs: TaskRuns, seeds: list[int]) -> "Standing":
        return cls({k: np.array([runs.mistakes(arm, s) for s in seeds]) for k, arm in ARMS.items()})

    @property
    def errors(self) -> dict[str, float]:
        return {arm: 100 * float(own.mean()) for arm, own in self.mistakes.items()}

    @property
    def best_fixed(self) -> str:
        """Picked with hindsight, which makes it the hardest to beat."""
        return min(sorted(FIXED), key=self.errors.__getitem__)  # A tie gets the short name.

    def verdict(self, arm: str, opponent: str) -> str:
        gaps = self.mistakes[arm] - self.mistakes[opponent]
        gap = Difference.of(gaps, step=1 / gaps.shape[1])
        return f"{gap.text()}: {gap.verdict}"


def read(folder: Path, seeds: list[int]) -> dict[str, Standing]:
    """Return the tasks whose runs in `folder` are complete."""
    standings = {}
    for name in TASKS:
        with contextlib.suppress(NotRunError):
            standings[name] = Standing.of(TaskRuns(name, folder), seeds)
    return standings


def error_table(standings: Mapping[str, Standing]) -> str:
    """A row for each task, with the lowest error in bold, and one for the arms' mean ranks."""

    def cells(values: list[float]) -> list[str]:
        return [f"**{v:.2f}**" if v == min(values) else f"{v:.2f}" for v in values]

    errors = {name: [*own.errors.values()] for name, own in standings.items()}
    rows = [
        [task.about, *(cells(errors[name]) if name in errors else ["not run"] * len(ARMS))]
        for name, task in TASKS.items()
    ]
    if errors:
        ranks = stats.rankdata([*errors.values()], axis=1).mean(axis=0)
        rows.append([f"mean rank over {len(errors)} of the tasks", *cells(ranks.tolist())])
    return markdown(["test error, %", *ARMS], rows)


def verdict_table(standings: Mapping[str, Standing]) -> str:
    """Both forms against max pooling everywhere, and against the best fixed pooling."""
    forms = [arm for arm in ARMS if arm.startswith("ordinal")]
    rows = []
    for name, own in standings.items():
        for opponent in dict.fromkeys(["max", own.best_fixed]):
            label = opponent + " (best fixed)" * (opponent == own.best_fixed)
            rows.append([name, label, *(own.verdict(form, opponent) for form in forms)])
    return markdown(["task", "against", *(f"{form}, less that" for form in forms)], rows)
