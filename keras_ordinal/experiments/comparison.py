"""The outcome of a paired experiment: its statistics and its files."""

import os
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ordinal import plots, templates
from keras_ordinal.experiments import report, store
from keras_ordinal.experiments.rivals import RIVALS
from keras_ordinal.experiments.runs import METRICS, Run
from keras_ordinal.experiments.verdict import Difference

ARMS = ("untouched", "classic", *RIVALS, "ordinal")


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. Print it for the report.

    Attributes:
        settings: What all runs have in common: the model, the data and the recipe.
        runs: One `Run` a seed for the arms "classic", "ordinal", "max" and the rivals that ran.
        metric: What the verdict is about.
        untouched: For a trained model, its score before any fine-tuning.
        notes: What a reader should know before trusting the figures.
        model: With `keep=True`, the ordinal model of the first seed.
    """

    settings: dict[str, Any]
    runs: dict[str, list[Run]]
    metric: str = "error"
    untouched: Run | None = None
    notes: Sequence[str] = ()
    model: keras.Model | None = None

    @classmethod
    def gather(cls, settings: dict[str, Any], runs: store.Runs, **more: Any) -> "Comparison":
        """Take the seeds that the classic and ordinal arms finished, and the arms that have all."""
        seeds = sorted(set.intersection(*({*runs[a]} for a in ("classic", "ordinal") if a in runs)))
        arms = [arm for arm in ARMS[1:] if runs.get(arm, {}).keys() >= {*seeds}]
        paired = {arm: [runs[arm][seed] for seed in seeds] for arm in arms}
        if short := [arm for arm in ARMS[1:] if arm in runs and arm not in arms]:
            note = f"Left out for lack of some seeds: {', '.join(short)}. Run seeds {seeds} to add."
            more["notes"] = [*more.get("notes", ()), note]
        return cls(settings, paired, untouched=runs.get("untouched", {}).get(0), **more)

    @classmethod
    def load(cls, folder: str | os.PathLike, metric: str = "error") -> "Comparison":
        """Read the finished runs of a study's folder. This needs neither its model nor its data."""
        study = store.Store.open(folder)
        runs = study.read()
        if not runs.get("classic", {}).keys() & runs.get("ordinal", {}).keys():
            raise ValueError(
                f"{folder} holds no seed whose classic and ordinal runs have finished."
            )
        return cls.gather(study.settings, runs, metric=metric)

    @property
    def histories(self) -> dict[str, list[dict[str, list[float]]]]:
        """Each arm's learning curves under its label, as `ko.plots` takes them."""
        return {self.label(arm): [run.history for run in runs] for arm, runs in self.runs.items()}

    @property
    def kernels(self) -> dict[str, np.ndarray]:
        """Each ordinal layer's weights, with the channels of all seeds side by side."""
        found = [run.kernels for run in self.runs["ordinal"]]
        # By position, since Keras numbers unnamed layers anew in each model.
        by_layer = zip(*(kernels.values() for kernels in found), strict=True)
        return dict(zip(found[0], map(np.hstack, by_layer), strict=True))

    def label(self, arm: str) -> str:
        return self.settings["pooling"] or arm if arm == "classic" else arm

    def difference(self, arm: str = "classic") -> Difference:
        """Return the ordinal arm's metric minus `arm`'s, which may also be "untouched"."""
        ours, theirs = (
            np.array([METRICS[self.metric](run) for run in self._all_runs()[name]])
            for name in ("ordinal", arm)
        )
        return Difference.of(ours - theirs)

    def summary(self) -> dict[str, Any]:
        """Return the contents of `summary.json`."""
        arms = {
            arm: {
                "test_error": [run.test_error for run in runs],
                f"test_{self.metric}": [float(METRICS[self.metric](run).mean()) for run in runs],
                "parameters": runs[0].parameters,
                "step_seconds": statistics.median(run.step_seconds for run in runs),
                "history": [run.history for run in runs],
            }
            for arm, runs in self._all_runs().items()
        }
        gaps = {arm: self.difference(arm) for arm in arms if arm != "ordinal"}
        moved = np.mean([[*run.moved.values()] for run in self.runs["ordinal"]], axis=0)
        return {
            "format_version": store.FORMAT_VERSION,
            "settings": self.settings,
            "seeds": [run.seed for run in self.runs["ordinal"]],
            "metric": self.metric,
            "arms": arms,
            "ordinal_minus": {arm: asdict(d) | {"verdict": d.verdict} for arm, d in gaps.items()},
            "moved": dict(zip(self.kernels, moved.tolist(), strict=True)),
            "templates": {
                name: dict([*templates.distribution(weights).items()][:32])
                for name, weights in self.kernels.items()
            },
            "notes": list(self.notes),
        }

    def save(self, folder: str | os.PathLike) -> None:
        """Write the runs, `summary.json` and the pictures, unless `folder` holds another study."""
        study = store.Store(folder, self.settings)
        study.claim()
        stored = study.read()
        for arm, runs in self._all_runs().items():
            for run in runs:
                if run.seed not in stored.get(arm, ()):
                    study.write(arm, run)
        store.write_json(Path(folder, "summary.json"), self.summary())
        figures = plots.kernel_figures(self.kernels) | {
            "learning_curves": plots.learning_curves(self.histories),
            "paired_scatter": plots.paired_scatter(self.histories),
        }
        for name, figure in figures.items():
            figure.savefig(Path(folder, f"{name}.png"), dpi=110)

    def __repr__(self) -> str:
        return report.describe(self)

    def _all_runs(self) -> dict[str, list[Run]]:
        return ({"untouched": [self.untouched]} if self.untouched else {}) | self.runs
