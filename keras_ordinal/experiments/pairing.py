"""The paired experiment: the same network, start and batches, with different poolings."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from keras_ordinal import _arguments
from keras_ordinal.experiments import data as datasets
from keras_ordinal.experiments import scheduling, subjects
from keras_ordinal.experiments.comparison import Comparison
from keras_ordinal.experiments.experiment import Experiment
from keras_ordinal.experiments.preprocessing import SCALINGS
from keras_ordinal.experiments.recipes import Recipe
from keras_ordinal.experiments.rivals import RIVALS
from keras_ordinal.experiments.runs import METRICS
from keras_ordinal.experiments.store import Store


def compare(
    model: Any = "baseline2",
    data: Any = "sample",
    *,
    seeds: int | Iterable[int] = 3,
    epochs: int | None = None,
    pooling: str | None = None,
    scaling: str | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    image_size: int | Sequence[int] | None = None,
    from_scratch: bool = False,
    recipe: Recipe | None = None,
    options: Mapping[str, Any] | None = None,
    rivals: Iterable[str] | str = (),
    metric: str = "error",
    keep: bool = False,
    out: str | os.PathLike | Callable[[dict], os.PathLike] | None = None,
    verbose: bool = True,
) -> Comparison:
    """Train a classifier with classic and with ordinal pooling, and compare them on a test set.

    Under each seed, the arms share their starting weights, batch order, augmentation and
    dropout masks. This sets Keras's global random seed.

    Args:
        model: A Keras model or a .keras file, which is fine-tuned from its weights and left
            unchanged. Or a name from `keras-ordinal compare --help`, or a function that returns
            a new model. That gets `input_shape`, `classes`, `pooling` and `ordinal` if it has
            such parameters. With `pooling`, a third arm trains with max pooling.
        data: `"sample"`, a tensorflow-datasets name, an .npz file, a folder of images, `(x, y)`,
            a `tf.data` pipeline, or `(train, test)` with two pairs or two pipelines.
        seeds: How many seeds, counted from 0, or which.
        epochs: Defaults to the recipe's.
        pooling: The classic arm's pooling and the ordinal arm's start, for a name or a function.
        scaling: What the model wants of pixels from 0 to 255: `"raw"`, `"unit"` (0 to 1),
            `"signed"` (-1 to 1), `"imagenet"` or `"caffe"`. A model or a file needs it. For
            others it defaults to the recipe's. Other inputs stay as given by default.
        learning_rate: Defaults to the recipe's.
        batch_size: Defaults to the recipe's. A batched pipeline keeps its own.
        image_size: The height and width for a folder or a tensorflow-datasets name. Defaults to
            the model's, or else to the most common size, shrunk to 128 pixels at most.
        from_scratch: Whether a given model's trainable weights are drawn anew for each seed.
        recipe: Defaults to the model's own, `recipes.FINE_TUNING` or `recipes.FROM_SCRATCH`.
        options: More arguments for the model's function, such as `{"activation": "tanh"}`.
        rivals: More arms: `"max"`, `"mixed"`, `"gated"`, `"gem"`, `"lse"` or `"stochastic"`.
        metric: `"error"`, `"balanced_error"`, `"top5_error"` or `"loss"`.
        keep: Whether to keep the first seed's ordinal model, as `Comparison.model` and in `out`.
        out: A folder for the runs, `summary.json` and the pictures, or a function that names one
            after the settings. Runs that it holds are not repeated, and all its seeds count.
        verbose: Whether to show a progress bar.
    """
    seeds = list_seeds(seeds)
    _arguments.one_of("metric", metric, METRICS)
    rivals = [rivals] if isinstance(rivals, str) else rivals
    rivals = [_arguments.one_of("rivals", rival, RIVALS) for rival in rivals]
    changes = {"epochs": epochs, "batch_size": batch_size, "learning_rate": learning_rate}
    subject = subjects.resolve(model, options or {}, pooling, from_scratch)
    experiment = prepare(subject, data, recipe, scaling, image_size, **changes)
    rivals = ["max"] * bool(subject.pooling) + rivals
    others = [rival for rival in dict.fromkeys(rivals) if rival != subject.pooling]
    for rival in others:
        experiment.build(rival, 0)  # Fail before any training.
    out = out(experiment.settings) if callable(out) else out
    store = None if out is None else Store(out, experiment.settings)
    arms = ["classic", *others, "ordinal"]
    runs, kept = scheduling.complete(experiment, arms, seeds, store, keep, verbose)
    more = {"metric": metric, "notes": experiment.notes, "model": kept}
    comparison = Comparison.gather(experiment.settings, runs, **more)
    if store:
        comparison.save(store.folder)
    return comparison


def prepare(
    subject: subjects.Subject,
    data: Any,
    recipe: Recipe | None = None,
    scaling: str | None = None,
    image_size: Any = None,
    learning_rate: float | None = None,
    **changes: Any,
) -> Experiment:
    """Load the data, and put the user's `changes` into the recipe."""
    recipe = replace(
        recipe or subject.recipe, **{k: v for k, v in changes.items() if v is not None}
    )
    recipe = recipe if learning_rate is None else recipe.at_rate(learning_rate)
    _arguments.one_of("scaling", scaling or "raw", SCALINGS)
    if image_size is not None:
        image_size = _arguments.positive_ints("image_size", image_size, 2)
    wanted = datasets.Wanted(subject.input_shape, image_size)
    return Experiment(subject, datasets.load(data, wanted, recipe.batch_size), recipe, scaling)


def list_seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(_arguments.positive_int("seeds", seeds)))
    listed = [int(seed) for seed in seeds]
    if not listed or len(set(listed)) < len(listed) or min(listed) < 0:
        raise ValueError(f"`seeds` must be distinct and not negative. Received: seeds={listed}")
    return listed
