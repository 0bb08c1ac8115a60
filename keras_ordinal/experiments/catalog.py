"""The models that `compare` knows by name, each with its recipe."""

from collections.abc import Callable
from functools import partial

import keras

from keras_ordinal import models
from keras_ordinal.experiments import recipes
from keras_ordinal.models.a_lenet import VARIANTS

Builder = Callable[..., keras.Model]

CATALOG: dict[str, tuple[Builder, recipes.Recipe]] = {
    "baseline": (models.baseline, recipes.MNIST),
    "baseline2": (models.baseline2, recipes.MNIST),
    "lenet5": (models.lenet5, recipes.MNIST),
    "cifar_cnn": (models.cifar_cnn, recipes.CIFAR_CNN),
    "densenet_bc": (models.densenet_bc, recipes.DENSENET),
    **{
        f"quantized_resnet{depth}": (partial(models.quantized_resnet, depth), recipes.QUANTIZED)
        for depth in (14, 20)
    },
    **{f"a_vgg{n}": (partial(models.a_vgg, n), recipes.A_VGG) for n in (6, 8, 11, 13, 14, 16)},
    **{f"vgg{depth}": (partial(models.vgg, depth), recipes.A_VGG) for depth in (8, 16)},
    **{f"a_lenet5_{v}": (partial(models.a_lenet5, v), recipes.A_LENET5) for v in VARIANTS},
}
