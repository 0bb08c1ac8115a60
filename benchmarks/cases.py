"""The shapes that the benchmarks time, and the layers that compete on each."""

import math
from dataclasses import dataclass

import keras
import numpy as np

import keras_ordinal as ko
from benchmarks.published import PublishedPooling

# Its network grows with the square of this, and beyond here takes minutes to trace.
MAX_PUBLISHED_CELLS = 64


class Masked(keras.layers.Layer):
    """Hides about a sixth of the steps. The input decides which, so no compiler can know."""

    def __init__(self, pooling):
        super().__init__()
        self.pooling = pooling

    def build(self, shape):
        self.pooling.build(shape)

    def call(self, x):
        return self.pooling(x, mask=keras.ops.stop_gradient(x)[..., 0] > -1)


@dataclass(frozen=True)
class Case:
    shape: tuple  # channels last, whatever the data format
    pool: int | None = None  # None is global pooling
    stride: int | None = None
    padding: str = "valid"
    data_format: str = "channels_last"
    mode: str = "default"
    form: str = "full"
    masked: bool = False

    @property
    def axes(self):
        return len(self.shape) - 2

    def __str__(self):
        words = ["x".join(map(str, self.shape))]
        words.append("x".join([str(self.pool)] * self.axes) if self.pool else "global")
        words += [f"stride {self.stride}"] * (self.stride not in (None, self.pool))
        defaults = ("valid", "channels_last", "default")
        words += [w for w in (self.padding, self.data_format, self.mode) if w not in defaults]
        return ", ".join(words + ["masked"] * self.masked)

    def input(self):
        x = np.random.default_rng(0).standard_normal(self.shape, "float32")
        return np.moveaxis(x, -1, 1).copy() if self.data_format == "channels_first" else x

    def layers(self):
        """Return ours, the published method, Keras's max pooling and, in 2D, "patches"."""
        options, prefix = {"data_format": self.data_format}, "Global"
        if self.pool:
            size, strides = (self.pool,) * self.axes, (self.stride or self.pool,) * self.axes
            options |= {"pool_size": size, "strides": strides, "padding": self.padding}
            prefix = ""
        ordinal = getattr(ko, f"{prefix}OrdinalPooling{self.axes}D")
        ours = ordinal(**options, form=self.form)
        layers = {
            "ours": Masked(ours) if self.masked else ours,
            "published": PublishedPooling(**options),
            "max": getattr(keras.layers, f"{prefix}MaxPooling{self.axes}D")(**options),
        }
        if self.form == "mixed":
            return {name: layers[name] for name in ("ours", "max")}
        if self.pool and self.pool**self.axes > MAX_PUBLISHED_CELLS:
            del layers["published"]
        if self.axes == 2 and keras.backend.backend() == "tensorflow":
            layers["patches"] = ordinal(**options, implementation="patches")
        return layers


def draw(count, seed):
    """Return random cases of about a million elements."""
    rng, cases = np.random.default_rng(seed), []
    for _ in range(count):
        axes = int(rng.choice([1, 2, 2, 2, 3]))
        pool = int(rng.integers(2, {1: 10, 2: 6, 3: 4}[axes]))
        sizes = rng.integers(pool, {1: 500, 2: 48, 3: 14}[axes], axes).tolist()
        channels = int(np.exp(rng.uniform(np.log(3), np.log(512))))
        shape = (int(np.clip(1e6 / channels / math.prod(sizes), 1, 512)), *sizes, channels)
        window = (pool, int(rng.integers(1, pool + 1)), str(rng.choice(["valid", "same"])))
        cases.append(Case(shape, *window) if rng.random() < 0.7 else Case(shape))
    return cases


SUITES = {
    "windows": [
        Case((128, 24, 24, 32), 2),
        Case((32, 33, 33, 128), 3, 2),
        Case((32, 32, 32, 256), 4),
    ],
    "global": [
        Case((32, 6, 6, 256)),
        Case((32, 7, 7, 64)),
        Case((32, 7, 7, 2048)),
        Case((128, 8, 8, 64)),
        Case((32, 10, 10, 1024)),
        Case((32, 14, 14, 256)),
    ],
    "scaling": [Case((8, 32, 32, 32)), Case((8, 100, 100, 32))],
    "wide": [
        Case((64, 1000, 32), 2),
        Case((32, 300, 128)),
        Case((4, 24, 24, 24, 32), 2),
        Case((32, 27, 27, 96), 2, padding="same"),
        Case((8, 56, 56, 64), 3, 2, "same"),
        Case((8, 17, 17, 192), 3, 1, "same"),
        Case((8, 16, 16, 512), 8),
        Case((64, 24, 24, 32), 2, data_format="channels_first"),
        Case((16, 96, 96, 3), 2),
        Case((8, 14, 14, 2048), 2),
        Case((1, 28, 28, 16), 2),
        Case((1, 7, 7, 64)),
        Case((1024, 28, 28, 16), 2),
    ],
    # The slowest to compile.
    "borders": [
        Case((8, 17, 17, 64), 8, padding="same"),
        Case((8, 25, 25, 64), 4, 1, "same"),
        Case((8, 25, 25, 64), 8, 1, "same"),
    ],
    # Too large for a sorting network: counted, then sorted. Each whole, then in parts.
    "large": [
        *(Case((batch, 48, 48, 64), pool) for pool in (12, 24) for batch in (8, 64)),
        Case((1, 20, 20, 64), 13, 1, "same"),
    ],
    "mixed": [
        *(
            Case(*geometry, form="mixed")
            for geometry in [
                ((128, 24, 24, 32), 2),
                ((32, 27, 27, 96), 2, 2, "same"),
                ((8, 56, 56, 64), 3, 2, "same"),
                ((8, 17, 17, 192), 3, 1, "same"),
                ((16, 32, 32, 128), 4),
                ((8, 20, 20, 128), 5, 1, "same"),
                ((8, 16, 16, 512), 8),
                ((8, 20, 20, 128), 13, 1, "same"),
                ((8, 48, 48, 64), 24),
                ((64, 1000, 32), 2),
                ((4, 24, 24, 24, 32), 2),
                ((32, 7, 7, 2048),),
                ((128, 8, 8, 64),),
                ((32, 14, 14, 256),),
                ((8, 100, 100, 32),),
            ]
        ),
        Case((32, 300, 128), form="mixed", masked=True),
    ],
    "gpu": [
        Case((256, 56, 56, 64), 2),
        Case((64, 112, 112, 64), 3, 2, "same"),
        Case((64, 35, 35, 288), 3, 1, "same"),
        Case((100, 32, 32, 256), 4),
        Case((100, 16, 16, 512), 8),
        Case((256, 7, 7, 2048)),
        Case((256, 14, 14, 256)),
    ],
    "modes": [
        Case(shape, pool, stride, mode=mode)
        for mode in ("eager", "jit_compile", "unknown size")
        for shape, pool, stride in [
            ((128, 24, 24, 32), 2, 2),
            ((8, 33, 33, 128), 3, 2),
            ((128, 8, 8, 64), None, None),
        ]
    ],
}
