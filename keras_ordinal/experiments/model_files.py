"""Opening a user's saved model without running code from it."""

import os
import warnings
import zipfile
from pathlib import Path

import keras
from packaging.version import Version

# Earlier releases had known ways around `safe_mode`.
_OLDEST_SAFE_KERAS = Version("3.14")


def load_model(path: str | os.PathLike) -> keras.Model:
    path = Path(path).expanduser().absolute()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.suffix != ".keras":
        raise ValueError(f"{path} must be a .keras file. Load it in Python, and save it as one.")
    if not zipfile.is_zipfile(path):
        raise ValueError(f"Can't read {path}: it is cut short or no .keras file.")
    if Version(keras.version()) < _OLDEST_SAFE_KERAS:
        raise ValueError(
            f"Keras {keras.version()} can be made to run code from a model file. Install Keras "
            f"{_OLDEST_SAFE_KERAS} or later, or load a file that you trust in Python."
        )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Skipping variable loading for optimizer")
            return keras.saving.load_model(path, safe_mode=True)
    except Exception as error:  # Keras passes on whatever its layers and readers raise.
        cause: BaseException = error
        while cause.__context__ and isinstance(cause, TypeError):
            cause = cause.__context__
        raise ValueError(
            f"Can't load {path}: {str(cause).split('. ')[0].splitlines()[0][:200]}. If it needs "
            "code of your own, load it in Python and pass the model itself."
        ) from error
