"""The tables of the evidence page, from the runs in `results/papers`."""

import json

import numpy as np
from matplotlib.figure import Figure

from keras_ordinal.experiments import explanation, tables
from keras_ordinal.experiments.catalog import CATALOG
from keras_ordinal.experiments.studies import STUDIES
from keras_ordinal.experiments.verdict import half_width
from scripts.docs import RESULTS

PAPERS = RESULTS / "papers"


def results(study, epochs=None):
    return [
        (cell, tables.read(cell, PAPERS / cell.folder(epochs or CATALOG[cell.model][1].epochs)))
        for cell in STUDIES[study].cells
    ]


def errors(study, epochs=None):
    found = results(study, epochs)
    if STUDIES[study].needs_gpu and not any(comparison for _, comparison in found):
        return f"**Not run**: `keras-ordinal reproduce {study}` needs a GPU."
    return tables.errors(found)


def changes():
    return tables.changes(results("table1"))


def against_the_paper(study):
    """Name each row whose ordinal error is above the paper's, or whose gain differs from it."""
    above, apart = [], []
    for cell, comparison in results(study):
        if comparison and len(cell.paper) == 2:
            name, error = name_of(cell), percent_errors(comparison, "ordinal").mean()
            interval, gain = comparison.difference().interval, cell.paper[1] - cell.paper[0]
            above += [f"{name} ({error:.3f} against {cell.paper[1]:.2f})"] * int(
                error > cell.paper[1]
            )
            apart += [name] * bool(interval and not interval[0] <= gain / 100 <= interval[1])
    higher, outside = ("; ".join(names) or "no row that ran" for names in (above, apart))
    return (
        f"- Our ordinal error is above the paper's for: {higher}.\n"
        f"- The paper's difference lies outside our interval for: {outside}."
    )


def headline():
    rows = []
    for cell, comparison in results("table1"):
        classic, ordinal = (percent_errors(comparison, arm).mean() for arm in comparison.runs)
        gap = comparison.difference()
        errors = f"{classic:.2f} → {ordinal:.2f}"
        rows.append([cell.model, cell.pooling, errors, f"{gap.wins} of {gap.seeds}", gap.verdict])
    header = ["network", "pooling", "test error, %: classic → ordinal", "seeds won", "verdict"]
    return tables.markdown(header, rows)


def percent_errors(comparison, arm):
    return 100 * np.array([run.test_error for run in comparison.runs[arm]])


def draw(study):
    """Draw each row that ran: our errors with their intervals over seeds, and the paper's."""
    found = [(cell, comparison) for cell, comparison in results(study) if comparison]
    figure = Figure(figsize=(8, 1.3 + 0.45 * len(found)), layout="constrained")
    axes, legend = figure.subplots(), {}
    for row, (cell, comparison) in enumerate(found):
        for i, arm in enumerate(comparison.runs):
            y, values = row + 0.3 * i - 0.15, percent_errors(comparison, arm)
            spread = half_width(values) if len(values) > 2 else None
            style = {"color": f"C{i}", "linestyle": ""}
            legend[f"{arm}, ours"] = axes.errorbar(values.mean(), y, None, spread, "o", **style)
            axes.plot(values, [y] * len(values), "|", alpha=0.6, **style)
            if i < len(cell.paper):
                (legend[f"{arm}, the paper's"],) = axes.plot(cell.paper[i], y, "x", **style)
    axes.set_yticks(range(len(found)), [name_of(cell) for cell, _ in found])
    axes.set(ylim=(len(found) - 0.5, -0.5), xlabel="test error, % (a tick for each seed)")
    axes.grid(axis="x", alpha=0.3)
    figure.legend(legend.values(), legend, loc="outside upper right", ncols=4, fontsize=9)
    return figure


def name_of(cell):
    return " ".join(word for word in cell.words if word != cell.data)


def routes():
    return explanation.routes_table(json.loads((PAPERS / "routes.json").read_text()))


def pooling_order(trials):
    shares = json.loads((PAPERS / f"pooling-order-{trials}trials.json").read_text())
    return explanation.pooling_order_table(shares)


MAKERS = [errors, changes, against_the_paper, headline, routes, pooling_order]
