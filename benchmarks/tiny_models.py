"""Small models of the kind that ships, each with Keras's own poolings."""

import keras
from keras import layers

import keras_ordinal as ko


def _normalized(x, convolution, relu=True):
    x = layers.BatchNormalization()(convolution(x))
    return layers.ReLU()(x) if relu else x


def _classifier(inputs, x, classes):
    x = layers.GlobalAveragePooling2D()(x)
    return keras.Model(inputs, layers.Dense(classes, activation="softmax")(x))


def ds_cnn():
    """MLPerf Tiny's keyword spotter, which pools 25x5 cells."""
    inputs = keras.Input((49, 10, 1))
    x = _normalized(inputs, layers.Conv2D(64, (10, 4), 2, "same"))
    for _ in range(4):
        x = _normalized(x, layers.DepthwiseConv2D(3, padding="same"))
        x = _normalized(x, layers.Conv2D(64, 1))
    return _classifier(inputs, x, 12)


def resnet8():
    """MLPerf Tiny's image classifier, which pools 8x8 cells."""
    inputs = keras.Input((32, 32, 3))
    x = _normalized(inputs, layers.Conv2D(16, 3, padding="same"))
    for filters, stride in [(16, 1), (32, 2), (64, 2)]:
        y = _normalized(x, layers.Conv2D(filters, 3, stride, "same"))
        y = _normalized(y, layers.Conv2D(filters, 3, padding="same"), relu=False)
        shortcut = layers.Conv2D(filters, 1, stride)(x) if stride > 1 else x
        x = layers.ReLU()(shortcut + y)
    return _classifier(inputs, x, 10)


MODELS = {
    "DS-CNN": ds_cnn,
    "ResNet-8": resnet8,
    "LeNet5": lambda: ko.models.lenet5(pooling="max"),
    "Baseline-2": lambda: ko.models.baseline2(pooling="max"),
    "Baseline": lambda: ko.models.baseline(pooling="max"),
}
