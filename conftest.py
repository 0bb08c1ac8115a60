"""Settings shared by the tests and the docstring examples."""

import gc
import importlib.util

import keras_ordinal as ko  # First, so that it picks a backend that is installed.

# isort: split
import keras
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# Collecting a module's examples imports it, and only one backend need be installed.
collect_ignore = ["keras_ordinal/ops/backend"]
if not all(map(importlib.util.find_spec, ["tensorflow", "tensorflow_datasets"])):
    collect_ignore += [
        "keras_ordinal/experiments/data/hosted.py",
        "tests/experiments/test_hosted.py",
    ]

# Tracing makes millions of objects that stay, and the collector would keep walking them.
gc.set_threshold(100_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded(doctest_namespace):
    doctest_namespace.update(keras=keras, ko=ko, np=np)
    keras.utils.set_random_seed(0)
