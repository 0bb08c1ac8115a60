"""Watching the kernels while a model trains."""

import csv
import io
import os
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ordinal import templates
from keras_ordinal.traversal import ordinal_layers


class TemplateLogger(keras.callbacks.Callback):
    """Records each ordinal layer's distribution of templates after every epoch.

    Args:
        log_dir: Where to add rows to `templates.csv`, whose columns are `epoch`, `layer`,
            `template` and `share`. Without it, nothing is written. A URL such as `gs://...`
            is opened by TensorFlow, as `CSVLogger`'s is.
        tensorboard: Whether to write scalars for TensorBoard to `log_dir` too.

    Attributes:
        epochs: The epochs recorded, counted from 0 as Keras counts them.
        history: For each layer's name, one `{template: share of channels}` an epoch.

    Example:
        >>> model = keras.Sequential([ko.OrdinalPooling1D(2, trainable=False, name="pool")])
        >>> model.add(keras.layers.Dense(1))
        >>> model.compile("sgd", "mse")
        >>> logger = ko.callbacks.TemplateLogger()
        >>> _ = model.fit(np.ones((4, 2, 3)), np.ones((4, 1, 1)), callbacks=[logger], verbose=0)
        >>> logger.history
        {'pool': [{'w12': 1.0}]}
    """

    def __init__(self, log_dir: str | os.PathLike | None = None, tensorboard: bool = False) -> None:
        super().__init__()
        # `Path` would make a local folder of a URL.
        self.log_dir = log_dir if log_dir is None or _is_url(log_dir) else Path(log_dir)
        self.tensorboard = tensorboard
        self.epochs: list[int] = []
        self.history: dict[str, list[dict[str, float]]] = {}
        self._writer: Any = None
        if tensorboard and log_dir is None:
            raise ValueError("`tensorboard=True` needs a `log_dir`. Received: log_dir=None")

    def on_train_begin(self, logs: dict | None = None) -> None:
        if not ordinal_layers(self.model):
            raise ValueError(
                f"Model '{self.model.name}' has no ordinal layer to log. See `ko.convert`."
            )
        if self.log_dir:
            if _is_url(self.log_dir):
                _remote_files().makedirs(self.log_dir)
            else:
                os.makedirs(self.log_dir, exist_ok=True)
            if self.tensorboard:
                self._writer = _tensorboard_writer(_join(self.log_dir, "templates"))

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        self.epochs.append(epoch)
        for layer, weights in templates.kernels(self.model).items():
            # A run that diverged has no templates, and is for other callbacks to stop.
            shares = templates.distribution(weights) if np.isfinite(weights).all() else {}
            self.history.setdefault(layer, []).append(shares)
            if self.log_dir:
                _append_rows(_join(self.log_dir, "templates.csv"), epoch, layer, shares)
            if self._writer and shares:
                self._write_scalars(epoch, layer, weights)

    def on_train_end(self, logs: dict | None = None) -> None:
        if self._writer:
            self._writer.close()

    def _write_scalars(self, epoch: int, layer: str, weights: np.ndarray) -> None:
        sizes = [len(ranks) for ranks in templates.closest_ranks(weights)]
        scalars = {"mean number of ranks": float(np.mean(sizes))}
        # Large kernels have nearly a template a channel, which would bury the dashboard.
        if len(weights) <= templates.MAX_SHORT_NAME_RANKS:
            seen = self.history[layer]
            scalars |= {name: seen[-1].get(name, 0.0) for shares in seen for name in shares}
        for name, value in scalars.items():
            self._writer.add_scalar(f"{layer}/{name}", value, epoch)
        self._writer.flush()


def _append_rows(path: str, epoch: int, layer: str, shares: dict[str, float]) -> None:
    # A spreadsheet would run a name that starts like a formula.
    layer = f"'{layer}" if layer.startswith(("=", "+", "-", "@", "\t", "\r")) else layer
    if _is_url(path):
        files = _remote_files()
        is_new, opened = not (files.exists(path) and files.stat(path).length), files.GFile
    else:
        is_new, opened = not (os.path.exists(path) and os.path.getsize(path)), open
    writer = csv.writer(text := io.StringIO())
    if is_new:
        writer.writerow(["epoch", "layer", "template", "share"])
    writer.writerows([epoch, layer, template, share] for template, share in shares.items())
    with opened(path, "ab") as file:
        file.write(text.getvalue().encode())


def _is_url(path: str | os.PathLike) -> bool:
    return "://" in os.fspath(path)


def _join(folder: str | os.PathLike, name: str) -> str:
    return f"{os.fspath(folder).removesuffix('/')}/{name}"


def _remote_files() -> Any:
    try:
        import tensorflow as tf
    except ImportError as error:
        raise ImportError("A URL as `log_dir` needs `pip install tensorflow`.") from error
    return tf.io.gfile


def _tensorboard_writer(folder: str) -> Any:
    try:
        from tensorboard.summary import Writer
    except ImportError as error:
        raise ImportError("`tensorboard=True` needs `pip install tensorboard`.") from error
    return Writer(folder)
