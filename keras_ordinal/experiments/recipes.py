"""How each model is trained. Every arm of a comparison gets the same recipe."""

from collections.abc import Callable
from dataclasses import dataclass

import keras


@dataclass(frozen=True)
class Recipe:
    """An optimizer with its schedule, and what is done to the images.

    Attributes:
        optimizer: Makes the optimizer from the model and the run's total number of steps.
        epochs: The length of a full run. Schedules stretch or shrink to another length.
        batch_size: Samples a step.
        mean, std: uint8 pixels become (pixel / 255 - mean) / std. Other inputs stay as given.
        flip: Whether to mirror half of the training images.
        shift: The most pixels that a training image moves along each axis, filled with 0.
    """

    optimizer: Callable[[keras.Model, int], keras.Optimizer]
    epochs: int
    batch_size: int
    mean: float = 0.0
    std: float = 1.0
    flip: bool = False
    shift: int = 0


def _adam_with_cosine_decay(rate: float) -> Callable[[keras.Model, int], keras.Optimizer]:
    return lambda _, steps: keras.optimizers.Adam(
        keras.optimizers.schedules.CosineDecay(rate, steps)
    )


MNIST = Recipe(_adam_with_cosine_decay(5e-3), epochs=10, batch_size=32)
