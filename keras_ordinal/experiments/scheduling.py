"""Running the arms and seeds that a study still lacks."""

import functools
from collections.abc import Sequence

import keras
from rich.console import Console
from rich.progress import Progress

from keras_ordinal.experiments.experiment import Experiment
from keras_ordinal.experiments.runs import Run
from keras_ordinal.experiments.store import Runs, Store, atomically
from keras_ordinal.experiments.training import compile_model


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
            # Only the weights, since a model with code of its own can't be read from a file.
            kept = experiment.build("ordinal", seeds[0])
            kept.load_weights(store.model_path(seeds[0]))
            _make_ready(kept, experiment)
    missing = {seed: [arm for arm in arms if seed not in runs.get(arm, ())] for seed in seeds}
    if keep and kept is None and "ordinal" not in missing[seeds[0]]:
        missing[seeds[0]].append("ordinal")
    if not experiment.data.train.is_repeatable:
        # Arms see the same batches only if they train together.
        for seed in (seed for seed in seeds if missing[seed]):
            stored = (arm for arm in runs if seed in runs[arm] and arm != "untouched")
            missing[seed] = list(dict.fromkeys([*arms, *stored]))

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
                    kept = _make_ready(experiment.take_model(arm), experiment)
                    if store:
                        with atomically(store.model_path(seed)) as partial:
                            kept.save(partial)
                record(arm, result)
    return runs, kept


def _make_ready(model: keras.Model, experiment: Experiment) -> keras.Model:
    # The study's schedule has run down to 0, and would silently stop any further training.
    rate = min(experiment.setup.recipe.update.learning_rate, 1e-3)
    compile_model(model, keras.optimizers.Adam(rate), experiment.setup.task)
    return model
