"""Deciding how a model's inputs are scaled, and asking where that would be a guess."""

import keras
import numpy as np

from keras_ordinal.experiments import preprocessing
from keras_ordinal.experiments.data import Data
from keras_ordinal.experiments.subjects import Given, Subject
from keras_ordinal.experiments.task import Task, predict


def choose(asked: str | None, default: str, data: Data, x: np.ndarray) -> str:
    """Return the scaling for `data`, of which `x` is a batch."""
    if asked is None:
        fallback = default if preprocessing.suits(default, x.shape[-1]) else "signed"
        return fallback if data.is_pixels else "raw"
    if not preprocessing.suits(asked, x.shape[-1]):
        raise ValueError(f"Scaling '{asked}' needs RGB images. These are {data.train.shape}.")
    if asked != "raw" and not data.is_pixels and not (x.min() >= 0 and x.max() > 1):
        raise ValueError(
            f"Scaling '{asked}' is for pixels from 0 to 255, and these inputs run from "
            f"{x.min():.3g} to {x.max():.3g}. Leave it out to use them as they are."
        )
    return asked


def require_no_guess(
    subject: Subject, model: keras.Model, task: Task, x: np.ndarray, labels: np.ndarray
) -> None:
    """Ask for the scaling of pixels, unless `model` is new and takes what it is given."""
    if not isinstance(subject, Given) and not _preprocesses(model):
        return
    options = []
    for name, (meaning, _) in preprocessing.SCALINGS.items():
        if preprocessing.suits(name, x.shape[-1]):
            if subject.trained:
                scores = task.score(labels, predict(model, preprocessing.scale(x, name)))
                meaning += f"; loss {np.mean(scores[:, 1]):.3g}"
            options.append(f"{name} ({meaning})")
    measured = f" The losses are its own on {len(x)} training samples." * bool(subject.trained)
    raise ValueError(
        f"Say how '{subject.name}' wants pixels from 0 to 255 scaled, with `scaling` (--scaling): "
        f"{', '.join(options)}.{measured}"
    )


def _preprocesses(model: keras.Model) -> bool:
    """Whether anything that might scale comes before the first convolution."""
    layers = keras.layers
    for step in getattr(model, "operations", model.layers):
        if isinstance(step, keras.Model):
            if _preprocesses(step):
                return True
        elif not isinstance(step, keras.Layer) or isinstance(
            step, layers.Lambda | layers.Normalization | layers.Rescaling
        ):
            return True
        if any(weight.ndim > 1 for weight in step.weights):
            return False
    return False
