"""Ordinal pooling for Keras: sort each window, and learn a weight for each rank."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_ordinal import _backend  # noqa: F401 (It must come before Keras.)

# isort: split
from keras_ordinal import callbacks, constraints, initializers, models, ops, optimizers, templates
from keras_ordinal.conversion import convert
from keras_ordinal.layers import (
    GlobalOrdinalPooling1D,
    GlobalOrdinalPooling2D,
    GlobalOrdinalPooling3D,
    OrdinalPooling1D,
    OrdinalPooling2D,
    OrdinalPooling3D,
)
from keras_ordinal.traversal import ordinal_layers

if TYPE_CHECKING:
    from keras_ordinal import experiments, plots
    from keras_ordinal.experiments.study import compare

__version__ = "0.1.0"
__all__ = [
    "GlobalOrdinalPooling1D",
    "GlobalOrdinalPooling2D",
    "GlobalOrdinalPooling3D",
    "OrdinalPooling1D",
    "OrdinalPooling2D",
    "OrdinalPooling3D",
    "callbacks",
    "compare",
    "constraints",
    "convert",
    "experiments",
    "initializers",
    "models",
    "ops",
    "optimizers",
    "ordinal_layers",
    "plots",
    "templates",
]


def __getattr__(name: str) -> Any:
    # These load matplotlib and SciPy, so they wait until they are asked for.
    if name == "compare":
        return importlib.import_module(f"{__name__}.experiments.study").compare
    if name in ("experiments", "plots"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
