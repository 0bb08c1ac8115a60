"""Draw the MNIST sample that ships in the package: python scripts/make_mnist_sample.py"""

from pathlib import Path

import numpy as np

from keras_ordinal.experiments import data

mnist, rng = data.load("mnist"), np.random.default_rng(0)
train = rng.choice(len(mnist.y_train), 4000, replace=False)
test = rng.choice(len(mnist.y_test), 1000, replace=False)
np.savez_compressed(
    Path(data.__file__).with_name("mnist_sample.npz"),
    x_train=mnist.x_train[train],
    y_train=mnist.y_train[train].astype("uint8"),
    x_test=mnist.x_test[test],
    y_test=mnist.y_test[test].astype("uint8"),
)
