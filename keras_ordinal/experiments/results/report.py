"""A study's summary, or a model's kernels, in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_ordinal import templates
from keras_ordinal.experiments.data.preprocessing import SCALINGS
from keras_ordinal.experiments.recipes import Recipe
from keras_ordinal.experiments.results.run import Metric, Run
from keras_ordinal.experiments.results.statistics import MOST_SEEDS_ADVISED, Difference
from keras_ordinal.experiments.results.store import backend_of

_LEGEND = "w1 = max; w12 = mean of the two largest; ..."
# Below this share of their weight, the kernels are still the classic pooling.
_BARELY_MOVED = 0.01


def heading(settings: dict[str, Any], seeds: int) -> list[str]:
    data, recipe = settings["data"], Recipe.from_dict(settings["recipe"])
    shape = "x".join(str(size or "any") for size in data["shape"]) or "one value"
    options = settings["model"]["identity"]
    chosen = f" {options}" if options and isinstance(options, dict) else ""
    start = "Fine-tuned from its weights" if settings["fine_tuned"] else "Trained from scratch"
    how = ", ".join(filter(None, [backend_of(settings), settings.get("precision")]))
    held_out = " (a fifth of the data, the same in every run)" * data["held_out"]
    scaled = "as given" if recipe.scaling == "raw" else f"scaled {SCALINGS[recipe.scaling][0]}"
    return [
        f"{settings['model']['name']}{chosen} on {data['name']}: {data['train_samples']:,} "
        f"training and {data['test_samples']:,} test samples{held_out}",
        f"Inputs of {shape}, {scaled}; loss: {settings['loss']['name']}",
        f"{start} on {how}; epochs: {recipe.epochs}; seeds: {seeds}; {recipe}",
        f"Ordinal pooling: {settings.get('form', 'full')} form; start: "
        f"{settings.get('start') or 'the classic pooling'}",
    ]


def arm_table(arms: Mapping[str, dict[str, Any]], metric: Metric) -> list[str]:
    """Return a row for each arm's part of the summary, under its label."""
    form, title = ".2%" if metric.is_share else "#.4g", f"test {metric.name}"
    width = max(16, len(title) + 1)
    lines = [f"{'pooling':14}{title:>{width}}{'parameters':>13}{'ms a step':>11}   by seed"]
    for label, result in arms.items():
        values = result[f"test_{metric.name}"]
        row = f"{label:14}{format(np.mean(values), form):>{width}}{result['parameters']:13,}"
        if result["step_seconds"]:
            row += f"{1000 * result['step_seconds']:11.1f}   "
            row += " ".join(f"{value:{form}}" for value in values[:8]) + " ..." * (len(values) > 8)
        lines.append(row)
    return lines


def verdicts(gaps: Mapping[str, Difference], metric: Metric) -> list[str]:
    """Return what each difference means. The first is the one against the classic arm."""
    scale, form, unit = (100, ".2f", " points") if metric.is_share else (1, ".3g", "")
    lines = [
        f"Ordinal's {metric.name} minus the other's{', in points' * metric.is_share}, with a 95% "
        "interval over seeds and test samples:"
    ]
    for label, gap in gaps.items():
        outcome = f", better on {gap.wins} of {gap.seeds} seeds: {gap.verdict}"
        if label == "untouched":
            outcome = ", which counts the further training too"
        lines.append(f"  against {label}: {gap.text(scale, '+' + form)}{outcome}")
        if not gap.is_clear and label != "untouched":
            bounds = sorted(gap.interval or (), reverse=gap.is_higher_better)
            sizes = [f"{scale * abs(end):{form}}{unit}" for end in bounds]
            ruled_out = "Gains above {} and losses above {} are ruled out. " * bool(sizes)
            lines.append(f"    {ruled_out.format(*sizes)}{_way_to_settle(gap)}")
    return lines


def kernel_lines(kernels: Mapping[str, np.ndarray], moved: Mapping[str, float]) -> list[str]:
    lines = [f"What the kernels became ({_LEGEND}):"]
    for name, weights in kernels.items():
        lines.append(f"  {name}: {moved[name]:.1%} of the weight moved; {_shape(weights)}")
    return lines


def cautions(settings: dict[str, Any], untouched: Run | None, most_moved: float) -> list[str]:
    notes = []
    if untouched and settings["data"]["held_out"]:
        notes.append(
            "The test samples were held out here, so the trained model may have seen them."
        )
    if untouched and untouched.ranks is not None:
        error_of_one_answer = 1 - np.bincount(untouched.labels).max() / len(untouched.labels)
        if untouched.test_error > 0.9 * error_of_one_answer:
            notes.append(
                "The untouched model does little better than one that always names the same class. "
                "Check the scaling and the order of the classes, or train from scratch."
            )
    if most_moved < _BARELY_MOVED:
        notes.append("The kernels barely moved. More epochs or a higher rate would tell more.")
    return notes


def kernel_table(kernels: Mapping[str, np.ndarray]) -> str:
    width = max(len("layer"), *map(len, kernels))
    lines = [f"{'layer':{width}}  ranks  channels  {'mean weights':27}nearest templates"]
    for name, weights in kernels.items():
        means = [f"{mean:.2f}" for mean in weights.mean(axis=1)]
        shown = " ".join(means if len(means) <= 5 else [*means[:3], "...", means[-1]])
        ranks, channels = weights.shape
        lines.append(f"{name:{width}}{ranks:7}{channels:10}  {shown:27}{_shape(weights)}")
    return "\n".join([*lines, "", f"Weights run from the largest cell down ({_LEGEND})."])


def _way_to_settle(gap: Difference) -> str:
    if gap.interval is None:
        return f"An interval takes more {'seeds' if gap.seeds == 1 else 'test data'}."
    if gap.seeds_needed:
        return f"About {gap.seeds_needed} seeds would settle a difference of this size."
    return (
        f"Even {max(MOST_SEEDS_ADVISED, gap.seeds)} seeds would not settle a difference this small "
        "without more test data."
    )


def _shape(weights: np.ndarray) -> str:
    if len(weights) <= templates.MAX_SHORT_NAME_RANKS:
        common = list(templates.distribution(weights).items())[:4]
        return ", ".join(f"{template} {share:.0%}" for template, share in common)
    top = len(weights) // 4
    return (
        f"the top {top} of {len(weights)} ranks hold {weights[:top].sum(axis=0).mean():.0%} "
        f"(average pooling: {top / len(weights):.0%})"
    )
