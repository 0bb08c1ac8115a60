"""The papers' networks. Each comes in its classic form and, with `ordinal=True`, as a twin."""

from keras_ordinal.models._parts import POOLINGS
from keras_ordinal.models.plain_cnn import baseline, baseline2, cifar_cnn, lenet5

__all__ = ["POOLINGS", "baseline", "baseline2", "cifar_cnn", "lenet5"]
