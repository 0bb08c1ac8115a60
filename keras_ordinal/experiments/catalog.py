"""The models that `compare` knows by name, each with its recipe."""

from collections.abc import Callable

import keras

from keras_ordinal import models
from keras_ordinal.experiments import recipes

Builder = Callable[..., keras.Model]

CATALOG: dict[str, tuple[Builder, recipes.Recipe]] = {
    "baseline": (models.baseline, recipes.MNIST),
    "baseline2": (models.baseline2, recipes.MNIST),
    "lenet5": (models.lenet5, recipes.MNIST),
}
