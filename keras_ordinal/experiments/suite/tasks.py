"""The suite's tasks. Each network is written with average pooling, which an arm replaces."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import keras
from keras import layers

from keras_ordinal import models
from keras_ordinal.experiments.recipes import Recipe, Update
from keras_ordinal.experiments.suite import sources


@dataclass(frozen=True)
class Task:
    """The search starts from the recipe's rate. `poolings` says which ones an arm replaces."""

    about: str
    load: Callable[[sources.Load, Path], sources.Splits]
    network: Callable[[], keras.Model]
    recipe: Recipe
    poolings: Literal["all", "windows", "global"] = "all"


def _blocks(shape: tuple[int, ...], widths: tuple[int, ...]) -> keras.Model:
    """Convolution, batch norm, ReLU and pooling, the last time over the whole map."""
    axes, model = len(shape) - 1, keras.Sequential([keras.Input(shape)])
    for width in widths:
        model.add(getattr(layers, f"Conv{axes}D")(width, 3, padding="same", use_bias=False))
        model.add(layers.BatchNormalization(momentum=0.9))
        model.add(layers.ReLU())
        if width != widths[-1]:
            model.add(getattr(layers, f"AveragePooling{axes}D")(2))
    model.add(getattr(layers, f"GlobalAveragePooling{axes}D")())
    model.add(layers.Dense(10, "softmax"))
    return model


def _head() -> keras.Model:
    stack = [layers.GlobalAveragePooling2D(), layers.Dense(10, "softmax")]
    return keras.Sequential([keras.Input((5, 5, 512)), *stack])


def _text_network() -> keras.Model:
    words = keras.Input((sources.WORDS,), dtype="int32")
    x = layers.Embedding(sources.VOCABULARY, 32)(words)
    x = layers.Conv1D(32, 3, padding="same", activation="relu")(x)
    x = layers.GlobalAveragePooling1D()(x, mask=keras.ops.not_equal(words, 0))
    return keras.Model(words, layers.Dense(2, "softmax")(x))


TASKS = {
    "speech": Task(
        "spoken digits, a 1D network",
        sources.spoken_digits,
        functools.partial(_blocks, (sources.FRAMES, 13), (32, 48, 64)),
        Recipe(Update(1e-2), 20, 32, "raw"),
    ),
    "text": Task(
        "IMDb reviews, masked, a 1D network",
        sources.reviews,
        _text_network,
        Recipe(Update(3e-3), 2, 64, "raw"),
        "global",
    ),
    "features": Task(
        "CIFAR-10, a head on a frozen ResNet-18",
        sources.feature_maps,
        _head,
        Recipe(Update(1e-2), 8, 64, "raw"),
        "global",
    ),
    "mnist": Task(
        "MNIST, Baseline-2",
        functools.partial(sources.images, "mnist", 10_000),
        models.baseline2,
        Recipe(Update(1e-2), 4, 32),
    ),
    "cifar": Task(
        "CIFAR-10, a batch-normalised network",
        functools.partial(sources.images, "cifar10", 12_000),
        functools.partial(_blocks, (32, 32, 3), (16, 32, 64)),
        Recipe(Update(1e-2), 3, 32, "signed"),
    ),
    "binary": Task(
        "CIFAR-10 at 16 pixels, the binary ResNet-14",
        functools.partial(sources.halved_images, "cifar10", 15_000),
        functools.partial(models.quantized_resnet, input_shape=(16, 16, 3), pooling="average"),
        Recipe(Update(3e-2), 2, 32, "signed"),
        "windows",  # As in the paper. A global max of values that are -1 or 1 would always be 1.
    ),
}
