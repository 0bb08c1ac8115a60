"""`reproduce suite`: running what a folder lacks of the suite."""

import functools
from collections.abc import Sequence
from pathlib import Path

from keras_ordinal.experiments import study, training
from keras_ordinal.experiments.papers.reproduction import load_images
from keras_ordinal.experiments.suite import standings
from keras_ordinal.experiments.suite.runs import TaskRuns
from keras_ordinal.experiments.suite.tasks import TASKS

ABOUT = "Our own: seven poolings on six tasks, each at its best learning rate"


def open_task(name: str, folder: Path, data_dir: Path | None) -> TaskRuns:
    """Return runs that train when asked for. `data_dir` holds mnist.npz and cifar10.npz."""
    return TaskRuns(name, folder, functools.partial(load_images, data_dir))


@training.repeatable_kernels()
def reproduce(
    out: Path,
    tasks: Sequence[str] | None,
    seeds: int | None,
    first_seed: int,
    data_dir: Path | None,
) -> str:
    """Return the tables of all tasks that `out` then holds."""
    count = len(study.list_seeds(standings.SEEDS if seeds is None else seeds))
    chosen = study.list_seeds(range(first_seed, first_seed + count))
    for name in tasks or TASKS:
        standings.Standing.of(open_task(name, out, data_dir), chosen)
    found = standings.read(out, chosen)
    return f"{standings.error_table(found)}\n\n{standings.verdict_table(found)}"
