"""Write a saved model that later releases must open: python scripts/make_stored_model.py NAME

Run it once for a new format, under a new NAME. Never rewrite an old file.
"""

import sys
from pathlib import Path

import keras
import numpy as np

import keras_ordinal as ko

keras.utils.set_random_seed(0)
x = keras.Input((4, 5, 4, 2))
image, steps = keras.layers.Reshape((10, 8, 2))(x), keras.layers.Reshape((80, 2))(x)
top, decay = ko.initializers.TopK(2), ko.initializers.GeometricDecay(0.5)
pooled = [
    ko.OrdinalPooling1D(3, 20, "same", kernel_initializer=top)(steps),
    ko.OrdinalPooling2D(3, 4, "same", kernel_initializer="uniform", kernel_regularizer="l2")(image),
    ko.OrdinalPooling2D(4, kernel_initializer="median", implementation="patches")(image),
    ko.OrdinalPooling3D(2, 3, data_format="channels_first", kernel_initializer=decay)(x),
    ko.GlobalOrdinalPooling1D(num_ranks=5)(steps),
    ko.GlobalOrdinalPooling2D(keepdims=True, kernel_initializer="max")(image),
    ko.GlobalOrdinalPooling3D(kernel_initializer="min")(x),
]
model = keras.Model(x, keras.layers.concatenate([keras.layers.Flatten()(y) for y in pooled]))
for layer in ko.ordinal_layers(model):
    # Weights that no initializer would bring back.
    layer.kernel.assign(layer.kernel.constraint(np.random.rand(*layer.kernel.shape) ** 4))

path = Path(__file__).parents[1] / "tests" / "stored" / f"{sys.argv[1]}.keras"
if path.exists():
    sys.exit(f"{path} exists")
model.save(path)
inputs = np.random.randn(2, 4, 5, 4, 2).astype("float32")
np.savez(path.with_suffix(".npz"), x=inputs, y=model.predict_on_batch(inputs))
