import dataclasses

import keras

import keras_ordinal as ko
from keras_ordinal.experiments import recipes

TRAIN, TEST = ko.experiments.mnist_sample()
FEW = (TRAIN[0][:200], TRAIN[1][:200]), (TEST[0][:100], TEST[1][:100])
AUGMENTED = dataclasses.replace(recipes.MNIST, flip=True, shift=2)


def tiny(input_shape=(28, 28, 1), classes=10, pooling="max", activation="softmax"):
    pool = {"average": keras.layers.AveragePooling2D, "max": keras.layers.MaxPooling2D}[pooling]
    features = [keras.layers.Conv2D(2, 3, 3), pool(2), keras.layers.Dropout(0.3)]
    head = [keras.layers.Flatten(), keras.layers.Dense(classes, activation)]
    return keras.Sequential([keras.Input(input_shape), *features, *head])


def compare(model=tiny, data=FEW, **options):
    return ko.compare(model, data, **{"seeds": 1, "epochs": 1, "verbose": False} | options)
