"""A study's results beside its paper's, as Markdown tables."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_ordinal.experiments.papers.studies import PAPER_CHANGES, Cell
from keras_ordinal.experiments.results.comparison import Comparison
from keras_ordinal.experiments.results.run import Run
from keras_ordinal.experiments.results.statistics import half_width
from keras_ordinal.experiments.results.store import Store
from keras_ordinal.plots.runs import CURVES

Results = Sequence[tuple[Cell, Comparison | None]]


def markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Return a table that also lines up as plain text."""
    cells = [list(map(str, row)) for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def read(cell: Cell, folder: Path) -> Comparison | None:
    """Return the finished seeds of `cell`'s arms, if there are any."""
    if not (folder / "study.json").exists():
        return None
    store = Store.open(folder)
    runs = store.read()
    seeds = set.intersection(*({*runs.get(arm, ())} for arm in cell.arms))
    paired = {arm: [runs[arm][seed] for seed in sorted(seeds)] for arm in cell.arms if seeds}
    return Comparison(store.settings, paired) if seeds else None


def opponents(results: Results) -> list[tuple[Cell, Comparison | None, str]]:
    """Return each arm that ordinal pooling is set against, after its cell and its runs."""
    return [(cell, found, arm) for cell, found in results for arm in cell.arms if arm != "ordinal"]


def errors(results: Results) -> str:
    """Return one row for each of the `opponents`."""
    header = ["model", "pooling", "seeds", "error, %", "with ordinal", "difference", "wins"]
    rows = []
    for cell, comparison, arm in opponents(results):
        model = ", ".join(word for word in cell.words if word != cell.pooling)
        ours = ["not run", "", "", "", ""]
        if comparison:
            ours[:2] = str(len(comparison.runs[arm])), _mean_error(comparison.runs[arm])
        if comparison and "ordinal" in cell.arms:
            gap = comparison.difference(arm)
            ours[2:] = _mean_error(comparison.runs["ordinal"]), gap.text(), str(gap.wins)
        paper = [f"{error:.2f}" for error in cell.paper] if arm == "classic" else []
        label = cell.pooling or "its own" if arm == "classic" else arm
        rows.append([model, label, *ours, " → ".join(paper)])
    return markdown([*header, "**the paper's**"], rows)


def changes(results: Results) -> str:
    """Return the first paper's Table 1: the change in each mean and variance, in percent."""
    rows = []
    for cell, comparison in results:
        if cell.pooling == "average" and comparison and len(comparison.runs["classic"]) > 1:
            ours: list = []
            for key in CURVES:
                old, new = ([r.history[key][-1] for r in comparison.runs[arm]] for arm in cell.arms)
                with np.errstate(divide="ignore", invalid="ignore"):
                    ours.append([100 * (f(new) / f(old) - 1) for f in (np.mean, np.var)])
            for source, pairs in [("ours", ours), ("**the paper's**", PAPER_CHANGES[cell.model])]:
                rows.append([cell.model, source, *(f"{a:+.0f}% / {b:+.0f}%" for a, b in pairs)])
    header = ["model", "mean / variance", *CURVES.values()]
    return markdown(header, rows) if rows else ""


def percent_errors(runs: Sequence[Run]) -> np.ndarray:
    return 100 * np.array([run.test_error for run in runs])


def _mean_error(runs: Sequence[Run]) -> str:
    values = percent_errors(runs)
    return f"{values.mean():.2f}" + (f" ± {half_width(values):.2f}" if len(values) > 1 else "")
