"""The outcome of a paired experiment: its statistics, its text and its files."""

import json
import os
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from keras_ordinal import plots, templates
from keras_ordinal.experiments.training import Run

FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. Print it for the report.

    Attributes:
        settings: The model, data, pooling, seeds and epochs.
        runs: One `Run` a seed for the arms "classic", "ordinal" and, where it ran, "max".
    """

    settings: dict[str, Any]
    runs: dict[str, list[Run]]

    @property
    def histories(self) -> dict[str, list[dict[str, list[float]]]]:
        """Each arm's learning curves under its label, as `ko.plots` takes them."""
        return {self._label(arm): [run.history for run in runs] for arm, runs in self.runs.items()}

    @property
    def kernels(self) -> dict[str, np.ndarray]:
        """Each ordinal layer's weights, with the channels of all seeds side by side."""
        found = [run.kernels for run in self.runs["ordinal"]]
        # By position, since Keras numbers unnamed layers anew in each model.
        by_layer = zip(*(kernels.values() for kernels in found), strict=True)
        return dict(zip(found[0], map(np.hstack, by_layer), strict=True))

    def difference(self, arm: str) -> dict[str, Any]:
        """Return ordinal's test error minus `arm`'s: the mean, its interval and ordinal's wins.

        The interval is the 95% t interval over seeds on this test set. It is None for one seed,
        or where all seeds give the same difference.
        """
        pairs = zip(self.runs["ordinal"], self.runs[arm], strict=True)
        gaps = np.round([ours.test_error - theirs.test_error for ours, theirs in pairs], 12)
        interval = list(stats.ttest_1samp(gaps, 0).confidence_interval()) if np.ptp(gaps) else None
        return {"mean": gaps.mean(), "interval": interval, "wins": int((gaps < 0).sum())}

    def summary(self) -> dict[str, Any]:
        """Return the contents of `summary.json`."""
        arms = {
            arm: {
                "test_error": [run.test_error for run in runs],
                "parameters": runs[0].parameters,
                "step_seconds": statistics.median(run.step_seconds for run in runs),
                "history": [run.history for run in runs],
            }
            for arm, runs in self.runs.items()
        }
        return {
            "format_version": FORMAT_VERSION,
            "settings": self.settings,
            "arms": arms,
            "ordinal_minus": {arm: self.difference(arm) for arm in arms if arm != "ordinal"},
            "templates": {name: templates.distribution(w) for name, w in self.kernels.items()},
        }

    def save(self, folder: str | os.PathLike) -> None:
        """Write `summary.json` and the pictures."""
        folder = claim(folder, self.settings)
        (folder / "summary.json").write_text(json.dumps(self.summary(), indent=1) + "\n")
        figures = {
            "learning_curves": plots.learning_curves(self.histories),
            "paired_scatter": plots.paired_scatter(self.histories),
            "weight_against_rank": plots.weight_against_rank(self.kernels),
        }
        if min(map(len, self.kernels.values())) <= templates.MAX_SHORT_NAME_RANKS:
            figures["templates"] = plots.template_distribution(self.kernels)
        for name, figure in figures.items():
            figure.savefig(folder / f"{name}.png", dpi=110)

    def __repr__(self) -> str:
        summary, settings = self.summary(), self.settings
        seeds = len(settings["seeds"])
        lines = [
            "{model} on {data}: {train_samples:,} training and {test_samples:,} test samples, "
            "epochs: {epochs}, seeds: {count}".format(**settings, count=seeds),
            "",
            f"{'pooling':9}{'test error':>11}{'parameters':>12}{'ms a step':>11}   error by seed",
        ]
        for arm, result in summary["arms"].items():
            errors = result["test_error"]
            lines.append(
                f"{self._label(arm):9}{np.mean(errors):11.2%}{result['parameters']:12,}"
                f"{1000 * result['step_seconds']:11.1f}   {' '.join(f'{e:.2%}' for e in errors)}"
            )
        lines += ["", "Ordinal's error, in points (95% interval over seeds, on this test set):"]
        for arm, gap in summary["ordinal_minus"].items():
            interval = gap["interval"] and "{:+.2f} to {:+.2f}".format(
                *np.multiply(gap["interval"], 100)
            )
            lines.append(
                f"  against {self._label(arm)}: {100 * gap['mean']:+.2f} "
                f"({interval or 'no interval'}), lower on {gap['wins']} of {seeds} seeds"
            )
        lines += ["", "What the kernels became (w1 = max; w12 = mean of the two largest; ...):"]
        lines += [f"  {name}: {_describe(weights)}" for name, weights in self.kernels.items()]
        return "\n".join(lines)

    def _label(self, arm: str) -> str:
        return self.settings["pooling"] or arm if arm == "classic" else arm


def claim(folder: str | os.PathLike, settings: dict[str, Any]) -> Path:
    """Create `folder`, unless it holds the results of other settings."""
    earlier = Path(folder) / "summary.json"
    if earlier.exists():
        try:
            is_same = json.loads(earlier.read_bytes())["settings"] == settings
        except (ValueError, KeyError, TypeError):
            is_same = False
        if not is_same:
            raise FileExistsError(f"{earlier} holds other results. Choose another folder.")
    earlier.parent.mkdir(parents=True, exist_ok=True)
    return earlier.parent


def _describe(weights: np.ndarray) -> str:
    if len(weights) <= templates.MAX_SHORT_NAME_RANKS:
        common = list(templates.distribution(weights).items())[:4]
        return ", ".join(f"{template} {share:.0%}" for template, share in common)
    top = len(weights) // 4
    return (
        f"the top {top} of {len(weights)} ranks hold {weights[:top].sum(axis=0).mean():.0%} of "
        f"the weight (average pooling: {top / len(weights):.0%})"
    )
