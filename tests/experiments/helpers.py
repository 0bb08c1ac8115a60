import dataclasses

import keras
import numpy as np

import keras_ordinal as ko
from keras_ordinal.experiments import arms, recipes
from keras_ordinal.experiments.paired import Experiment
from keras_ordinal.experiments.results.run import Run

TRAIN, TEST = ko.experiments.mnist_sample()
FEW = (TRAIN[0][:200], TRAIN[1][:200]), (TEST[0][:100], TEST[1][:100])
# Whole batches only, since JAX compiles a step for each size.
SMALL = (TRAIN[0][:64], TRAIN[1][:64]), (TEST[0][:12], TEST[1][:12])
AUGMENTED = dataclasses.replace(recipes.MNIST, flip=True, shift=2)


def tiny(input_shape=(28, 28, 1), classes=10, pooling="max", activation="softmax"):
    pool = {"average": keras.layers.AveragePooling2D, "max": keras.layers.MaxPooling2D}[pooling]
    features = [keras.layers.Conv2D(2, 3, 3), pool(2), keras.layers.Dropout(0.3)]
    head = [keras.layers.Flatten(), keras.layers.Dense(classes, activation)]
    return keras.Sequential([keras.Input(input_shape), *features, *head])


def compare(model=tiny, data=SMALL, **options):
    return ko.compare(model, data, **{"seeds": 1, "epochs": 1, "verbose": False} | options)


def experiment(model, source=SMALL, **options):
    return Experiment(arms.resolve(model, {}, None, from_scratch=False), source, **options)


def untouched(model, source=SMALL, **options):
    return Run(0, **experiment(model, source, **options).untouched())


class Batches(keras.utils.PyDataset):
    """Neither its order nor its noise can be drawn twice."""

    def __init__(self, x, y, size=32, noise=0):
        super().__init__()
        self.x, self.y, self.size, self.noise = x, y, size, noise
        self.on_epoch_end()

    def __len__(self):
        return -(-len(self.x) // self.size)

    def __getitem__(self, index):
        chosen = self.order[index * self.size :][: self.size]
        noise = self.noise and self.noise * np.random.default_rng().random()
        return self.x[chosen] + noise, self.y[chosen]

    def on_epoch_end(self):
        self.order = np.random.default_rng().permutation(len(self.x))


def drain(split, key=None):
    return tuple(map(np.concatenate, zip(*split.batches(7, key), strict=True)))


def as_set(x, y):
    return sorted(zip(map(bytes, x), y.tolist(), strict=True))
