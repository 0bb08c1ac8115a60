"""Running a paper's table or figure."""

import functools
from collections.abc import Callable
from pathlib import Path

from keras_ordinal import _arguments
from keras_ordinal.experiments import data, pairing, scheduling, subjects, tables
from keras_ordinal.experiments.comparison import Comparison
from keras_ordinal.experiments.explanation import ANALYSES
from keras_ordinal.experiments.store import Store
from keras_ordinal.experiments.studies import STUDIES

ABOUT = {name: study.about for name, study in STUDIES.items()}
ABOUT |= {name: str(analysis.__doc__) for name, analysis in ANALYSES.items()}


def reproduce(
    name: str,
    out: Path,
    seeds: int | None,
    first_seed: int,
    epochs: int | None,
    announce: Callable[[float], None],
) -> str:
    """Run what `out` lacks of a study, and return its tables.

    `announce` hears the estimated seconds before the work starts.
    """
    _arguments.one_of("study", name, ABOUT)
    if seeds is not None:
        _arguments.positive_int("seeds", seeds)
    if name in ANALYSES:
        return ANALYSES[name](out, seeds, announce)
    study = STUDIES[name]
    chosen = pairing.list_seeds(range(first_seed, first_seed + (seeds or study.seeds)))
    load, plans = functools.cache(data.load), []
    total, seconds = 0.0, {}
    for cell in study.cells:
        subject = subjects.resolve(cell.model, cell.options, cell.pooling, from_scratch=True)
        experiment = pairing.prepare(subject, load(cell.data), cell.recipe, epochs=epochs)
        store = Store(out / cell.folder(experiment.setup.recipe.epochs), experiment.settings)
        plans.append((cell, experiment, store))
        stored = store.read()
        for arm in cell.arms:
            lacking = len({*chosen} - {*stored.get(arm, ())})
            if lacking and (cell.model, arm) not in seconds:
                seconds[cell.model, arm] = experiment.seconds_per_run(arm)
            total += lacking * seconds.get((cell.model, arm), 0)
    announce(total)
    # Seed by seed, so that a study that is cut short still has every row.
    for seed in chosen:
        for cell, experiment, store in plans:
            title = " ".join(cell.words)
            runs, _ = scheduling.complete(experiment, cell.arms, [seed], store, title=title)
            if seed == chosen[-1] and "ordinal" in cell.arms:
                Comparison.gather(experiment.settings, runs).save(store.folder)
    results = [(cell, tables.read(cell, store.folder)) for cell, _, store in plans]
    more = tables.changes(results) if name == "table1" else ""
    return f"{tables.errors(results)}\n\n{more}".strip()
