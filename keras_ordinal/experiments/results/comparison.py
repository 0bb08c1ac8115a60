"""The outcome of a paired experiment: its statistics and its files."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ordinal import plots, templates
from keras_ordinal.experiments.results import report, store
from keras_ordinal.experiments.results.run import ERRORS, Metric, Run
from keras_ordinal.experiments.results.statistics import Difference
from keras_ordinal.experiments.rivals import RIVAL_ARMS
from keras_ordinal.plots.runs import CURVES

ARMS = ("classic", *RIVAL_ARMS, "ordinal")
_LEFT_OUT = "Left out for lack of some seeds"


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. Print it for the report.

    Attributes:
        settings: What all runs have in common: the model, the data, the recipe and the backend.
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
    def gather(
        cls, settings: dict[str, Any], runs: store.Runs, notes: Sequence[str] = (), **more: Any
    ) -> "Comparison":
        """Take the seeds that the classic and ordinal arms finished, and the arms that have all."""
        seeds = sorted(runs["classic"].keys() & runs["ordinal"].keys())
        arms = [arm for arm in ARMS if runs.get(arm, {}).keys() >= {*seeds}]
        paired = {arm: [runs[arm][seed] for seed in seeds] for arm in arms}
        notes = [note for note in notes if not note.startswith(_LEFT_OUT)]
        if short := [arm for arm in ARMS if arm in runs and arm not in arms]:
            notes.append(f"{_LEFT_OUT}: {', '.join(short)}. Run seeds {seeds} to add.")
        return cls(
            settings, paired, untouched=runs.get("untouched", {}).get(0), notes=notes, **more
        )

    @classmethod
    def load(cls, folder: str | os.PathLike, metric: str | None = None) -> "Comparison":
        """Read the finished runs of a study's folder. This needs neither its model nor its data."""
        study, path = store.Store.open(folder), Path(folder, "summary.json")
        runs = study.read()
        if not runs.get("classic", {}).keys() & runs.get("ordinal", {}).keys():
            raise ValueError(
                f"{folder} holds no seed whose classic and ordinal runs have finished."
            )
        last = json.loads(path.read_bytes()) if path.exists() else {}
        metric = metric or last.get("metric") or next(iter(runs["classic"].values())).metrics[0]
        return cls.gather(study.settings, runs, last.get("notes", ()), metric=metric)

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
        if arm == "max" and self.settings.get("start"):
            return "max everywhere"
        return self.settings["pooling"] or arm if arm == "classic" else arm

    def difference(self, arm: str = "classic") -> Difference:
        """Return the ordinal arm's metric minus `arm`'s, which may also be "untouched"."""
        metric, runs = self._metric(self.metric), self._all_runs()
        ours, theirs = ([*map(metric.values, runs[name])] for name in ("ordinal", arm))
        if len({*map(len, ours + theirs)}) > 1:
            raise ValueError(f"Runs of two format versions can't be paired on '{metric.name}'.")
        step = metric.step(runs[arm][0], self.settings["data"]["test_samples"])
        return Difference.of(np.subtract(ours, theirs), step, metric.is_higher_better)

    def summary(self) -> dict[str, Any]:
        """Return the contents of `summary.json`."""
        metric = self._metric(self.metric)
        is_classifier = self.runs["ordinal"][0].ranks is not None
        shown = [self._metric("error"), metric] if is_classifier else [metric]
        arms = {
            arm: {
                **{f"test_{m.name}": [float(m.values(run).mean()) for run in runs] for m in shown},
                "parameters": runs[0].parameters,
                "step_seconds": float(np.median([run.step_seconds for run in runs])),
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
        name = self._metric(self.metric).name
        curves = CURVES | ({} if name in ("loss", *ERRORS) else {f"val_{name}": f"test {name}"})
        curves = {k: title for k, title in curves.items() if k in self.runs["ordinal"][0].history}
        figures = plots.kernel_figures(self.kernels) | {
            "learning_curves": plots.learning_curves(self.histories, curves),
            "paired_scatter": plots.paired_scatter(self.histories, metrics=curves),
        }
        for name, figure in figures.items():
            with store.atomically(Path(folder, f"{name}.png")) as path:
                figure.savefig(path, dpi=110)

    def __repr__(self) -> str:
        summary, metric = self.summary(), self._metric(self.metric)
        others = [arm for arm in self.runs if arm != "ordinal"] + ["untouched"] * bool(
            self.untouched
        )
        sections = [
            report.heading(self.settings, len(summary["seeds"])),
            report.arm_table({self.label(a): own for a, own in summary["arms"].items()}, metric),
            report.verdicts({self.label(arm): self.difference(arm) for arm in others}, metric),
            report.kernel_lines(self.kernels, summary["moved"]),
            [
                *report.cautions(self.settings, self.untouched, max(summary["moved"].values())),
                *self.notes,
            ],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _metric(self, text: str) -> Metric:
        first, *others = (run.metrics for runs in self._all_runs().values() for run in runs)
        return Metric.named(text, [name for name in first if all(name in own for own in others)])

    def _all_runs(self) -> dict[str, list[Run]]:
        return ({"untouched": [self.untouched]} if self.untouched else {}) | self.runs
