"""Running a paper's table or figure."""

import functools
from collections.abc import Callable
from pathlib import Path

from keras_ordinal import _arguments
from keras_ordinal.experiments import arms, data, study
from keras_ordinal.experiments.paired import Experiment
from keras_ordinal.experiments.papers import pooling_order, routes, tables
from keras_ordinal.experiments.papers.studies import STUDIES
from keras_ordinal.experiments.results.store import Store

ABOUT = {name: own.about for name, own in STUDIES.items()} | {
    "routes": "Pooling near the output, Figure 3C: the routes of the gradient",
    "pooling-order": "Pooling near the output, Figure 2C: local poolings against one at the top",
}


def load_images(data_dir: Path | None, name: str) -> data.Data:
    """Return a data set, from NAME.npz in `data_dir` if that is given."""
    path = data_dir / f"{name}.npz" if data_dir else name
    return data.load(path, data.Wanted([(None, None, None)]))


def reproduce(
    name: str,
    out: Path,
    seeds: int | None,
    first_seed: int,
    epochs: int | None,
    announce: Callable[[float], None],
    data_dir: Path | None = None,
    precision: str | None = None,
) -> str:
    """Run what `out` lacks of a study, and return its tables.

    `announce` hears the estimated seconds before the work starts. `data_dir` holds each data set
    as NAME.npz.
    """
    _arguments.one_of("study", name, ABOUT)
    if seeds is not None:
        _arguments.positive_int("seeds", seeds)

    load = functools.cache(functools.partial(load_images, data_dir))
    if name == "routes":
        announce(2)
        return routes.reproduce(out)
    if name == "pooling-order":
        return pooling_order.reproduce(out, load("cifar10"), seeds, announce)
    chosen = study.list_seeds(range(first_seed, first_seed + (seeds or STUDIES[name].seeds)))
    plans, total, seconds = [], 0.0, {}
    for cell in STUDIES[name].cells:
        subject = arms.resolve(cell.model, cell.options, cell.pooling, from_scratch=True)
        recipe = study.adjust(cell.recipe or subject.recipe, epochs=epochs)
        experiment = Experiment(subject, load(cell.data), recipe, precision=precision)
        store = Store(out / cell.folder(recipe.epochs), experiment.settings)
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
            runs, _ = study.complete(experiment, cell.arms, [seed], store, title=title)
            if seed == chosen[-1] and "ordinal" in cell.arms:
                study.sum_up(experiment, runs, store)
    results = [(cell, tables.read(cell, store.folder)) for cell, _, store in plans]
    more = tables.changes(results) if name == "table1" else ""
    return f"{tables.errors(results)}\n\n{more}".strip()
