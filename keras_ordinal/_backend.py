"""Points Keras at a backend that is installed. Left alone, it would insist on TensorFlow."""

import importlib.util
import json
import os
import sys
from pathlib import Path

_BACKENDS = ("tensorflow", "jax", "torch")


def _choose() -> None:
    if "keras" in sys.modules or os.environ.get("KERAS_BACKEND"):
        return
    # Keras writes this file on its first import, and names TensorFlow unless told otherwise.
    path = Path(os.environ.get("KERAS_HOME", "~/.keras"), "keras.json").expanduser()
    try:
        named = json.loads(path.read_bytes()).get("backend", "tensorflow")
    except (OSError, ValueError):
        named = "tensorflow"
    installed = list(filter(importlib.util.find_spec, _BACKENDS))
    if installed and named in _BACKENDS and named not in installed:
        os.environ["KERAS_BACKEND"] = installed[0]


_choose()
