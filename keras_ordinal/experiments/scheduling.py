"""Running the arms and seeds that a study still lacks."""

import functools
from collections.abc import Sequence
from pathlib import Path

import keras
from rich.console import Console
from rich.progress import Progress

from keras_ordinal.experiments.experiment import Experiment
from keras_ordinal.experiments.model_files import load_model
from keras_ordinal.experiments.runs import Run
from keras_ordinal.experiments.store import Runs, Store, atomically


def complete(
    experiment: Experiment,
    arms: Sequence[str],
    seeds: Sequence[int],
    store: Store | None,
    keep: bool = False,
    verbose: bool = True,
    title: str = "",
) -> tuple[Runs, keras.Model | None]:
    """Train what `store` lacks, saving each run as it ends. Return all runs and the kept model."""
    runs: Runs = {}
    kept = None
    if store:
        store.claim()
        runs = store.read()
        if keep and store.model_path(seeds[0]).exists():
            kept = load_model(store.model_path(seeds[0]))
    missing = {seed: [arm for arm in arms if seed not in runs.get(arm, ())] for seed in seeds}
    if keep and kept is None and "ordinal" not in missing[seeds[0]]:
        missing[seeds[0]].append("ordinal")
    if not experiment.data.train.is_repeatable:
        # Arms see the same batches only if they train together.
        missing = {seed: list(arms) if lacking else [] for seed, lacking in missing.items()}

    def record(arm: str, result: Run) -> None:
        runs.setdefault(arm, {})[result.seed] = result
        if store:
            store.write(arm, result)

    if experiment.subject.trained and "untouched" not in runs:
        record("untouched", experiment.untouched())
    steps = experiment.setup.steps * sum(map(len, missing.values()))
    quiet = not verbose or not steps
    with Progress(console=Console(stderr=True), disable=quiet, refresh_per_second=2) as bar:
        task = bar.add_task("", total=steps)
        for seed, lacking in missing.items():
            bar.update(task, description=f"{title} seed {seed}".strip())
            advance = functools.partial(bar.advance, task)
            for arm, result in experiment.run(lacking, seed, advance) if lacking else ():
                if keep and (arm, seed) == ("ordinal", seeds[0]):
                    kept = _keep(experiment, store.model_path(seed) if store else None)
                record(arm, result)
    return runs, kept


def _keep(experiment: Experiment, path: Path | None) -> keras.Model:
    model = experiment.take_model("ordinal")
    # The study's schedule has run down to 0, and would silently stop any further training.
    rate = experiment.setup.recipe.update.learning_rate
    model.compile(keras.optimizers.Adam(min(rate, 1e-3)), experiment.setup.task.loss)
    model.optimizer.build(model.trainable_variables)
    if path:
        with atomically(path) as partial:
            model.save(partial)
    return model
