"""The paired experiment: the same network, start and batches, with different poolings."""

import functools
import inspect
import os
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from rich.console import Console
from rich.progress import Progress

from keras_ordinal import _arguments
from keras_ordinal.conversion import convert
from keras_ordinal.experiments import batches, recipes
from keras_ordinal.experiments import data as datasets
from keras_ordinal.experiments.catalog import CATALOG, Builder
from keras_ordinal.experiments.comparison import Comparison, claim
from keras_ordinal.experiments.training import Run, train


def compare(
    model: str | Builder = "baseline2",
    data: Any = "sample",
    *,
    seeds: int | Iterable[int] = 3,
    epochs: int | None = None,
    pooling: str | None = None,
    recipe: recipes.Recipe | None = None,
    out: str | os.PathLike | None = None,
    verbose: bool = True,
) -> Comparison:
    """Train a network with classic and with ordinal pooling, and compare their test errors.

    Under each seed, the arms share their starting weights, batch order, augmentation and
    dropout masks. This sets Keras's global random seed.

    Args:
        model: A name from `keras-ordinal compare --help`, or a function that returns a new
            classic model ending in softmax. It gets `input_shape`, `classes` and `pooling` if it
            has such parameters. With `pooling`, a third arm trains with max pooling.
        data: `"sample"`, a tensorflow-datasets name, or
            `((x_train, y_train), (x_test, y_test))` with integer labels. uint8 inputs are
            scaled as the recipe says, and others are used as given.
        seeds: How many seeds, counted from 0, or which.
        epochs: Defaults to the recipe's.
        pooling: The classic arm's pooling and the ordinal arm's start. Defaults to the model's.
        recipe: Defaults to the model's own, and for your function to `recipes.MNIST`.
        out: A folder for `summary.json` and the pictures.
        verbose: Whether to show a progress bar.
    """
    name, builder, default_recipe = _resolve(model)
    recipe = recipe or default_recipe
    epochs = _arguments.positive_int("epochs", recipe.epochs if epochs is None else epochs)
    seeds = _list_seeds(seeds)
    parameters = inspect.signature(builder).parameters
    if "pooling" in parameters:
        default = parameters["pooling"].default
        pooling = pooling or (default if isinstance(default, str) else "average")
    elif pooling is not None:
        raise ValueError(f"Model '{name}' has no choice of pooling. Received: pooling={pooling!r}")
    data = datasets.load(data)

    def build(arm: str, seed: int) -> keras.Model:
        keras.utils.set_random_seed(seed)
        offered = {"input_shape": data.input_shape, "classes": data.classes, "pooling": pooling}
        offered |= {"pooling": "max"} if arm == "max" else {}
        classic = builder(**{key: value for key, value in offered.items() if key in parameters})
        _require_classifier(classic, data)
        return convert(classic, input_shape=data.input_shape) if arm == "ordinal" else classic

    build("ordinal", seeds[0])  # Fail before any training.
    settings = {
        "model": name,
        "data": data.name,
        "train_samples": len(data.y_train),
        "test_samples": len(data.y_test),
        "pooling": pooling,
        "seeds": seeds,
        "epochs": epochs,
        "batch_size": recipe.batch_size,
    }
    if out is not None:
        claim(out, settings)
    arms = ["classic", "ordinal"] if pooling in (None, "max") else ["classic", "max", "ordinal"]
    runs: dict[str, list[Run]] = {arm: [] for arm in arms}
    steps = len(arms) * len(seeds) * epochs * batches.steps_per_epoch(len(data.y_train), recipe)
    with Progress(console=Console(stderr=True), disable=not verbose, refresh_per_second=2) as bar:
        task = bar.add_task("", total=steps)
        for seed in seeds:
            for arm in arms:
                bar.update(task, description=f"seed {seed}, {arm:7}")
                advance = functools.partial(bar.advance, task)
                runs[arm].append(train(build(arm, seed), data, recipe, epochs, seed, advance))
    comparison = Comparison(settings, runs)
    if out is not None:
        comparison.save(out)
    return comparison


def _resolve(model: str | Builder) -> tuple[str, Builder, recipes.Recipe]:
    if isinstance(model, str):
        return model, *CATALOG[_arguments.one_of("model", model, CATALOG)]
    if isinstance(model, keras.Layer) or not callable(model):
        raise TypeError(
            "`model` must be a name or a function that builds a new model for each seed. "
            f"Received: model={model!r}"
        )
    function = model.func if isinstance(model, functools.partial) else model
    for builder, recipe in CATALOG.values():
        if function is getattr(builder, "func", builder):
            return function.__name__, model, recipe
    return getattr(function, "__name__", "model"), model, recipes.MNIST


def _list_seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(_arguments.positive_int("seeds", seeds)))
    listed = [int(seed) for seed in seeds]
    if not listed or len(set(listed)) < len(listed) or min(listed) < 0:
        raise ValueError(f"`seeds` must be distinct and not negative. Received: seeds={listed}")
    return listed


def _require_classifier(model: keras.Model, data: datasets.Data) -> None:
    probe = np.random.default_rng(0).random((2, *data.input_shape), "float32")
    output = keras.ops.convert_to_numpy(model(probe))
    is_softmax = output.min() >= 0 and np.allclose(output.sum(axis=-1), 1, atol=0.02)
    if output.ndim != 2 or output.shape[1] < data.classes or not is_softmax:
        raise ValueError(
            f"Model '{model.name}' must end in a softmax over the {data.classes} classes. "
            f"Received: outputs of shape {output.shape[1:]} that sum to {output[0].sum():.2f}"
        )
