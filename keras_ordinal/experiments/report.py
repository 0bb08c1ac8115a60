"""A comparison, or a model's kernels, in words."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_ordinal import templates
from keras_ordinal.experiments.preprocessing import SCALINGS
from keras_ordinal.experiments.recipes import Recipe

if TYPE_CHECKING:
    from keras_ordinal.experiments.comparison import Comparison

_LEGEND = "w1 = max; w12 = mean of the two largest; ..."
# Below this share of their weight, the kernels are still the classic pooling.
_BARELY_MOVED = 0.01


def describe(comparison: "Comparison") -> str:
    summary, settings = comparison.summary(), comparison.settings
    is_loss, metric = comparison.metric == "loss", comparison.metric.replace("_", " ")
    form = ".4f" if is_loss else ".2%"
    lines = [*_heading(settings, len(summary["seeds"])), ""]
    lines.append(
        f"{'pooling':11}{'test ' + metric:>19}{'parameters':>13}{'ms a step':>11}   by seed"
    )
    for arm, result in summary["arms"].items():
        values = result[f"test_{comparison.metric}"]
        row = f"{comparison.label(arm):11}{np.mean(values):19{form}}{result['parameters']:13,}"
        if arm != "untouched":
            row += f"{1000 * result['step_seconds']:11.1f}   "
            row += " ".join(f"{value:{form}}" for value in values[:8]) + " ..." * (len(values) > 8)
        lines.append(row)
    unit = "" if is_loss else " in points"
    lines += ["", f"Ordinal's {metric}{unit}, with a 95% interval over seeds and test samples:"]
    for arm in summary["ordinal_minus"]:
        gap = comparison.difference(arm)
        lines.append(
            f"  against {comparison.label(arm)}: {gap.text(1, 4) if is_loss else gap.text()}, "
            f"lower on {gap.wins} of {gap.seeds} seeds: {gap.verdict}"
        )
    lines += ["", f"What the kernels became ({_LEGEND}):"]
    for name, weights in comparison.kernels.items():
        lines.append(
            f"  {name}: {summary['moved'][name]:.1%} of the weight moved; {_shape(weights)}"
        )
    notes = [*_cautions(comparison, summary), *comparison.notes]
    return "\n".join(lines + [""] * bool(notes) + notes)


def kernel_table(kernels: Mapping[str, np.ndarray]) -> str:
    width = max(len("layer"), *map(len, kernels))
    lines = [f"{'layer':{width}}  ranks  channels  {'mean weights':27}nearest templates"]
    for name, weights in kernels.items():
        means = [f"{mean:.2f}" for mean in weights.mean(axis=1)]
        shown = " ".join(means if len(means) <= 5 else [*means[:3], "...", means[-1]])
        ranks, channels = weights.shape
        lines.append(f"{name:{width}}{ranks:7}{channels:10}  {shown:27}{_shape(weights)}")
    return "\n".join([*lines, "", f"Weights run from the largest cell down ({_LEGEND})."])


def _heading(settings: dict[str, Any], seeds: int) -> list[str]:
    data, recipe = settings["data"], Recipe.from_dict(settings["recipe"])
    shape = "x".join(str(size or "any") for size in data["shape"])
    options = settings["model"]["identity"]
    chosen = f" {options}" if options and isinstance(options, dict) else ""
    start = "Fine-tuned from its weights" if settings["fine_tuned"] else "Trained from scratch"
    return [
        f"{settings['model']['name']}{chosen} on {data['name']}: {data['train_samples']:,} "
        f"training and {data['test_samples']:,} test samples",
        f"Inputs of {shape}, scaled {SCALINGS[recipe.scaling][0]}",
        f"{start}; epochs: {recipe.epochs}; seeds: {seeds}; {recipe}",
    ]


def _cautions(comparison: "Comparison", summary: dict[str, Any]) -> list[str]:
    notes, untouched = [], comparison.untouched
    if comparison.settings["data"]["held_out"]:
        seen = " The trained model may have seen them." if untouched else ""
        notes.append(f"The test samples are a fifth of the data, the same in every run.{seen}")
    if untouched and untouched.test_error > 0.9 * _error_of_one_answer(untouched.labels):
        notes.append(
            "The untouched model does little better than one that always names the same class. "
            "Check the scaling and the order of the classes, or train from scratch."
        )
    if max(summary["moved"].values()) < _BARELY_MOVED:
        notes.append("The kernels barely moved. More epochs or a higher rate would tell more.")
    return notes


def _error_of_one_answer(labels: np.ndarray) -> float:
    return 1 - np.bincount(labels).max() / len(labels)


def _shape(weights: np.ndarray) -> str:
    if len(weights) <= templates.MAX_SHORT_NAME_RANKS:
        common = list(templates.distribution(weights).items())[:4]
        return ", ".join(f"{template} {share:.0%}" for template, share in common)
    top = len(weights) // 4
    return (
        f"the top {top} of {len(weights)} ranks hold {weights[:top].sum(axis=0).mean():.0%} "
        f"(average pooling: {top / len(weights):.0%})"
    )
