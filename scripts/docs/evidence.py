"""The tables of the evidence page, from the runs in `results/papers`."""

import functools
import json

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from keras_ordinal.experiments.papers import pooling_order as order
from keras_ordinal.experiments.papers import routes as chains
from keras_ordinal.experiments.papers import tables
from keras_ordinal.experiments.papers.studies import STUDIES
from keras_ordinal.experiments.recipes import CATALOG
from keras_ordinal.experiments.results.statistics import half_width
from scripts.docs import RESULTS

PAPERS = RESULTS / "papers"
# The studies that ran for fewer epochs than their recipe has.
SHORTENED = {"a-lenet5": 30}
COLOURS = {"classic": "C0", "ordinal": "C1", "rival": "C2"}


@functools.cache
def results(study):
    def read(cell):
        epochs = SHORTENED.get(study, CATALOG[cell.model][1].epochs)
        return tables.read(cell, PAPERS / cell.folder(epochs))

    return [(cell, read(cell)) for cell in STUDIES[study].cells]


def errors(study):
    found = results(study)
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
            name, error = name_of(cell), tables.percent_errors(comparison.runs["ordinal"]).mean()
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


def draw(study):
    """Draw each row that ran: our errors with their intervals over seeds, and the paper's."""
    rows = tables.opponents([(cell, found) for cell, found in results(study) if found])
    figure = Figure(figsize=(8, 1.3 + 0.45 * len(rows)), layout="constrained")
    axes, legend, means = figure.subplots(), {}, []
    for row, (cell, comparison, rival) in enumerate(rows):
        papers = cell.paper if rival == "classic" else ()
        for i, arm in enumerate(arm for arm in cell.arms if arm in (rival, "ordinal")):
            y, values = row + 0.3 * i - 0.15, tables.percent_errors(comparison.runs[arm])
            spread = half_width(values) if len(values) > 2 else None
            kind = arm if arm in COLOURS else "rival"
            style = {"color": COLOURS[kind], "linestyle": ""}
            means.append(values.mean())
            legend[f"{kind}, ours"] = axes.errorbar(means[-1], y, None, spread, "o", **style)
            axes.plot(values, [y] * len(values), "|", alpha=0.6, **style)
            if i < len(papers):
                (legend[f"{kind}, the paper's"],) = axes.plot(papers[i], y, "x", **style)
    names = [name_of(cell) if arm == "classic" else f"{cell.model} {arm}" for cell, _, arm in rows]
    axes.set_yticks(range(len(rows)), names)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="test error, % (a tick for each seed)")
    if max(means) > 5 * min(means):
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="x", alpha=0.3)
    figure.legend(legend.values(), legend, loc="outside upper right", ncols=5, fontsize=9)
    return figure


def name_of(cell):
    return " ".join(word for word in cell.words if word != cell.data)


def routes():
    return chains.table(json.loads((PAPERS / "routes.json").read_text()))


def pooling_order(trials):
    shares = json.loads((PAPERS / f"pooling-order-{trials}trials.json").read_text())
    return order.table(shares)


MAKERS = [errors, changes, against_the_paper, routes, pooling_order]
