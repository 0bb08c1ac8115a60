"""`compare`: running the arms and seeds that a study still lacks, and summing them up."""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
from rich.console import Console
from rich.progress import Progress

from keras_ordinal import _arguments
from keras_ordinal.experiments import arms, recipes, training
from keras_ordinal.experiments.paired import Experiment
from keras_ordinal.experiments.recipes import Recipe
from keras_ordinal.experiments.results import report
from keras_ordinal.experiments.results.comparison import Comparison
from keras_ordinal.experiments.results.run import ERRORS, Metric, Run
from keras_ordinal.experiments.results.store import Runs, Store, atomically
from keras_ordinal.experiments.rivals import RIVAL_ARMS

DEFAULT_SEEDS = 5


def compare(
    model: Any = "baseline2",
    data: Any = "sample",
    *,
    seeds: int | Iterable[int] = DEFAULT_SEEDS,
    epochs: int | None = None,
    layers: Any = None,
    form: str = "full",
    pooling: str | None = None,
    scaling: str | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    image_size: int | Sequence[int] | None = None,
    from_scratch: bool = False,
    precision: str | None = None,
    recipe: Recipe | None = None,
    options: Mapping[str, Any] | None = None,
    rivals: Iterable[str] | str = (),
    metric: str | None = None,
    keep: bool = False,
    out: str | os.PathLike | Callable[[dict], os.PathLike] | None = None,
    same_pipeline: bool = False,
    verbose: bool = True,
) -> Comparison:
    """Train a model with classic and with ordinal pooling, and compare them on a test set.

    Under each seed, the arms share their starting weights, batch order, augmentation and
    dropout masks. In fine-tuning, ordinal pooling starts as the classic one. From scratch it
    starts as `recipes.RECOMMENDED_START`, and a third arm has max pooling everywhere. This sets
    the global random seeds.

    Args:
        model: A Keras model or a .keras file, which is fine-tuned from its weights and left
            unchanged. Or a name from `keras-ordinal compare --help`, or a function that returns
            a new model. That gets `input_shape`, `classes`, `pooling` and `ordinal` if it has
            such parameters. A model brings its compiled loss and metrics, and only a classifier
            can do without.
        data: `"sample"`, a data set's name, an .npz file, a folder of images, `(x, y)`,
            `(x, y, sample_weight)`, a `tf.data` pipeline, a `PyDataset`, a `DataLoader`, or
            `(train, test)` with two tuples or two pipelines.
        seeds: How many seeds, counted from 0, or which.
        epochs: Defaults to the recipe's.
        layers: The poolings to convert, as in `convert`. Defaults to all but those that only a
            backward pass through frozen layers would reach.
        form: The ordinal arm's form, `"full"` or `"mixed"`.
        pooling: The classic arm's pooling, for a name or a function.
        scaling: What the model wants of pixels from 0 to 255: `"raw"`, `"unit"` (0 to 1),
            `"signed"` (-1 to 1), `"imagenet"` or `"caffe"`. Where that would be a guess, an
            error asks for it. Other inputs stay as given.
        learning_rate: Defaults to the recipe's.
        batch_size: Defaults to the recipe's. A batched pipeline keeps its own.
        image_size: The height and width for a folder or a tensorflow-datasets name. Defaults to
            the model's, or else to the most common size, shrunk to 128 pixels at most.
        from_scratch: Whether a given model's trainable weights are drawn anew for each seed.
        precision: `"mixed_bfloat16"` or `"mixed_float16"`. Defaults to the model's own.
        recipe: Defaults to the model's own, `recipes.FINE_TUNING` or `recipes.FROM_SCRATCH`.
            An MNIST network on `"sample"` gets the shorter `recipes.SAMPLE`.
        options: More arguments for the model's function, such as `{"activation": "tanh"}`.
        rivals: More arms: `"max"`, `"mixed"`, `"gated"`, `"gem"`, `"lse"` or `"stochastic"`.
        metric: `"loss"`, a compiled metric's name, or for a classifier `"error"`,
            `"balanced_error"` or `"top5_error"`. Add `":max"` or `":min"` to a name that doesn't
            tell which is better. Defaults to a classifier's error, and otherwise to the loss.
        keep: Whether to keep the first seed's ordinal model, as `Comparison.model` and in `out`.
        out: A folder for the runs, `summary.json` and the pictures, or a function that names one
            after the settings. Runs that it holds are not repeated, unfinished ones go on, and
            all its seeds count.
        same_pipeline: Your word that a random training pipeline is the one that made the runs in
            `out`. Nothing else can tell, so without it they are not added to.
        verbose: Whether to say what was understood, and show a progress bar.
    """
    seeds = list_seeds(seeds)
    rivals = [rivals] if isinstance(rivals, str) else rivals
    rivals = [_arguments.one_of("rivals", rival, RIVAL_ARMS) for rival in rivals]
    subject = arms.resolve(model, options or {}, pooling, from_scratch)
    if not recipe and subject.recipe is recipes.MNIST and isinstance(data, str):
        recipe = recipes.SAMPLE if data == "sample" else None
    recipe = adjust(recipe or subject.recipe, learning_rate, epochs=epochs, batch_size=batch_size)
    start = None if subject.trained else recipes.RECOMMENDED_START
    experiment = Experiment(
        subject, data, recipe, scaling, image_size, layers, precision, form, start
    )
    task = experiment.setup.task
    metric = metric or ("error" if task.units and not experiment.has_weighted_tests else "loss")
    Metric.named(metric, dict.fromkeys([*(ERRORS if task.units else ()), *task.metrics]))
    others = list(dict.fromkeys(["max"] * experiment.arms.needs_max + rivals))
    for rival in others:
        experiment.arms.build(rival, 0)  # Fail before any training.
    out = out(experiment.settings) if callable(out) else out
    store = None if out is None else Store(out, experiment.settings)
    if store:
        _require_usable(store, experiment, metric, same_pipeline)
    if verbose:
        understood = [*report.heading(experiment.settings, len(seeds)), *experiment.notes]
        print(*understood, sep="\n", file=sys.stderr, flush=True)
    runs, kept = complete(experiment, ["classic", *others, "ordinal"], seeds, store, keep, verbose)
    return sum_up(experiment, runs, store, metric=metric, model=kept)


def adjust(recipe: Recipe, learning_rate: float | None = None, **changes: Any) -> Recipe:
    recipe = replace(recipe, **{key: value for key, value in changes.items() if value is not None})
    return recipe if learning_rate is None else recipe.at_rate(learning_rate)


def list_seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(_arguments.positive_int("seeds", seeds)))
    listed = [int(seed) for seed in seeds]
    if not listed or len(set(listed)) < len(listed) or min(listed) < 0:
        raise ValueError(f"`seeds` must be distinct and not negative. Received: seeds={listed}")
    return listed


@training.repeatable_kernels()
def complete(
    experiment: Experiment,
    names: Sequence[str],
    seeds: Sequence[int],
    store: Store | None,
    keep: bool = False,
    verbose: bool = True,
    title: str = "",
) -> tuple[Runs, keras.Model | None]:
    """Train what `store` lacks, saving as it goes. Return all runs and the kept model."""
    runs: Runs = {}
    kept = None
    if store:
        store.claim()
        runs = store.read()
        if keep and store.model_path(seeds[0]).exists():
            # Only the weights, since a model with code of its own can't be read from a file.
            kept = _model_to_keep(experiment, seeds[0])
            kept.load_weights(store.model_path(seeds[0]))

    def lacking(seed: int) -> list[str]:
        missing = [arm for arm in names if seed not in runs.get(arm, ())]
        missing += ["ordinal"] * (keep and kept is None and seed == seeds[0])
        if missing and not experiment.data.train.is_repeatable:
            # Arms see the same batches only if they train together.
            missing = [*names, *(arm for arm in runs if seed in runs[arm] and arm != "untouched")]
        return list(dict.fromkeys(missing))

    def record(arm: str, run: Run) -> None:
        runs.setdefault(arm, {})[run.seed] = run
        if store:
            store.write(arm, run)

    if experiment.subject.trained and "untouched" not in runs:
        record("untouched", Run(0, **experiment.untouched()))
    plan = [(seed, group) for seed in seeds for group in experiment.groups(lacking(seed)) if group]
    is_earlier_rival = any(not run.kernels for run in runs.get("mixed", {}).values())
    if is_earlier_rival and any("mixed" in group for _, group in plan):
        raise FileExistsError(
            "The stored 'mixed' runs are of version 0.1's rival, which had no share for the min. "
            "Move the folder's runs/mixed-seed*.npz away to train that arm again."
        )
    setup, quiet = experiment.setup, not verbose or not plan
    with Progress(console=Console(stderr=True), disable=quiet, refresh_per_second=2) as bar:
        task = bar.add_task("", total=setup.steps * sum(len(group) for _, group in plan))
        for seed, group in plan:
            saved = store.read_progress(group, seed) if store else None
            done = sum(len(history["loss"]) for history, _ in (saved or {}).values())
            bar.update(task, advance=done * setup.epoch_steps, description=f"{title} seed {seed}")
            save = functools.partial(store.write_progress, seed) if store else None
            learners = experiment.run(group, seed, saved, save, lambda: bar.advance(task))
            for arm, learner in learners.items():
                if keep and (arm, seed) == ("ordinal", seeds[0]):
                    kept = _model_to_keep(experiment, seed)
                    kept.set_weights(learner.model.get_weights())
                    if store:
                        with atomically(store.model_path(seed)) as partial:
                            kept.save(partial)
                record(arm, Run(seed, **learner.result()))
            if store:
                store.progress_path(group, seed).unlink(missing_ok=True)
    return runs, kept


def sum_up(experiment: Experiment, runs: Runs, store: Store | None, **more: Any) -> Comparison:
    """Save the summary of all runs, again whenever another process has added some meanwhile."""
    runs = store.read() if store else runs
    while True:
        comparison = Comparison.gather(experiment.settings, runs, experiment.notes, **more)
        if not store:
            return comparison
        comparison.save(store.folder)
        summed, runs = runs, store.read()
        if runs == summed:
            return comparison


def _require_usable(store: Store, experiment: Experiment, metric: str, same_pipeline: bool) -> None:
    store.claim()
    if experiment.data.train.is_random and store.has_training and not same_pipeline:
        raise FileExistsError(
            f"{store.folder} holds runs on a random pipeline, and nothing can tell whether it was "
            "this one. Pass `same_pipeline=True` if it was, or else choose another folder."
        )
    name = metric.partition(":")[0]
    if any(name not in run.metrics for own in store.read().values() for run in own.values()):
        raise FileExistsError(f"{store.folder} holds runs without '{name}'. Choose another folder.")
    if name not in ERRORS and 1 in store.versions:
        raise FileExistsError(
            f"{store.folder} holds runs of version 0.1, whose '{name}' can't be paired with new "
            "runs'. Choose another folder, or read these with `Comparison.load`."
        )


def _model_to_keep(experiment: Experiment, seed: int) -> keras.Model:
    model = experiment.arms.build("ordinal", seed)
    # The study's schedule has run down to 0, and would silently stop any further training.
    optimizer = keras.optimizers.Adam(min(experiment.setup.recipe.update.learning_rate, 1e-3))
    experiment.setup.task.compile(model, optimizer, with_error=False)
    return model
