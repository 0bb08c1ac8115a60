"""Draw the MNIST sample that ships in the package: python scripts/make_mnist_sample.py"""

from pathlib import Path

import numpy as np

from keras_ordinal.experiments import data

mnist, rng = data.load("mnist"), np.random.default_rng(0)
arrays = {}
for name, split, size in [("train", mnist.train, 4000), ("test", mnist.test, 1000)]:
    chosen = rng.choice(split.count, size, replace=False)
    x, y = split.read(chosen)
    arrays |= {f"x_{name}": x, f"y_{name}": y.astype("uint8")}
np.savez_compressed(Path(data.__file__).with_name("mnist_sample.npz"), **arrays)
