"""Write the small study that every later release must open: python scripts/make_stored_study.py

Run it only for a new format version, and keep the folders of the earlier ones.
"""

from pathlib import Path

import keras_ordinal as ko
from keras_ordinal.experiments.results.store import FORMAT_VERSION

folder = Path(__file__).parents[1] / "tests" / "stored" / f"study_v{FORMAT_VERSION}"
(x, y), _ = ko.experiments.mnist_sample()
model = ko.models.lenet5()
ko.compare(model, (x[:100], y[:100]), seeds=2, epochs=2, scaling="unit", rivals="gem", out=folder)
for picture in folder.glob("*.png"):
    picture.unlink()
