"""The papers' networks. Each comes in its classic form and, with `ordinal=True`, as a twin."""

from keras_ordinal.models._parts import POOLINGS
from keras_ordinal.models.a_lenet import a_lenet5
from keras_ordinal.models.densenet import densenet_bc
from keras_ordinal.models.folding import fold_linear
from keras_ordinal.models.plain_cnn import baseline, baseline2, cifar_cnn, lenet5
from keras_ordinal.models.resnet import quantized_resnet
from keras_ordinal.models.vgg_family import a_vgg, vgg

__all__ = [
    "POOLINGS",
    "a_lenet5",
    "a_vgg",
    "baseline",
    "baseline2",
    "cifar_cnn",
    "densenet_bc",
    "fold_linear",
    "lenet5",
    "quantized_resnet",
    "vgg",
]
