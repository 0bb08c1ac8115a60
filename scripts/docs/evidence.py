"""The tables of the evidence page, from the runs in `results/papers`."""

import json

import numpy as np

from keras_ordinal.experiments import explanation, tables
from keras_ordinal.experiments.catalog import CATALOG
from keras_ordinal.experiments.studies import STUDIES, Cell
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
            name = " ".join(word for word in cell.words if word != cell.data)
            error = 100 * np.mean([run.test_error for run in comparison.runs["ordinal"]])
            interval, gain = comparison.difference().interval, cell.paper[1] - cell.paper[0]
            above += [f"{name} ({error:.2f} against {cell.paper[1]:.2f})"] * int(
                error > cell.paper[1]
            )
            apart += [name] * bool(interval and not interval[0] <= gain / 100 <= interval[1])
    higher, outside = ("; ".join(names) or "no row that ran" for names in (above, apart))
    return (
        f"- Our ordinal error is above the paper's for: {higher}.\n"
        f"- The paper's difference lies outside our interval for: {outside}."
    )


def headline():
    cell = Cell("baseline2", "mnist", "average", arms=("classic", "max", "ordinal"))
    comparison, rows = tables.read(cell, PAPERS / cell.folder(10)), []
    for arm, runs in comparison.runs.items():
        gap = comparison.difference(arm)
        against = [gap.text(), f"{gap.wins} of {gap.seeds}"] if arm != "ordinal" else ["", ""]
        error = np.mean([run.test_error for run in runs])
        rows.append([comparison.label(arm), f"{error:.2%}", f"{runs[0].parameters:,}", *against])
    header = ["pooling", "test error", "parameters", "ordinal minus this, in points (95% interval)"]
    return tables.markdown([*header, "seeds that ordinal won"], rows)


def routes():
    return explanation.routes_table(json.loads((PAPERS / "routes.json").read_text()))


def pooling_order(trials):
    shares = json.loads((PAPERS / f"pooling-order-{trials}trials.json").read_text())
    return explanation.pooling_order_table(shares)


MAKERS = [errors, changes, against_the_paper, headline, routes, pooling_order]
