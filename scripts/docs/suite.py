"""The tables of the suite's page, from the runs in `results/suite`."""

import functools
import statistics

from keras_ordinal.experiments.papers.tables import markdown
from keras_ordinal.experiments.suite import standings
from keras_ordinal.experiments.suite.arms import ARMS
from keras_ordinal.experiments.suite.runs import TaskRuns
from scripts import choose_ordinal_recipe as search


@functools.cache
def found():
    return standings.read(search.FOLDER, list(range(standings.SEEDS)))


def errors():
    return standings.error_table(found())


def verdicts():
    return standings.verdict_table(found())


def rates():
    rows = []
    for name in found():
        runs = TaskRuns(name, search.FOLDER)
        seconds = statistics.median(run["cpu_seconds"] for run in runs.runs.values())
        best = (f"{runs.rate(runs.best_step(arm)):.2g}" for arm in ARMS.values())
        rows.append([name, *best, f"{seconds:.0f}"])
    return markdown(["best rate", *ARMS, "CPU seconds a run"], rows)


def candidates():
    def score(name, candidate):
        run = TaskRuns(name, search.FOLDER).validation(candidate)
        return f"{run['brier']:.3f} / {100 * run['error']:.1f}"

    rows = [
        [candidate, *(score(name, candidate) if name in tasks else "" for name in search.TASKS)]
        for candidate, tasks in search.TRIALS.items()
    ]
    return markdown(["Brier score / error, %", *search.TASKS], rows)


MAKERS = [errors, verdicts, rates, candidates]
