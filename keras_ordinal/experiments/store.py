"""A study's folder: its settings, and one file for each finished run."""

import contextlib
import functools
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ordinal.experiments.runs import Run

FORMAT_VERSION = 1
_PLAIN = ("seed", "history", "parameters", "step_seconds", "moved")
_ARRAYS = ("labels", "ranks", "losses")

Runs = dict[str, dict[int, Run]]  # by arm, then by seed


class Store:
    """Holds the runs of one set of settings, and refuses any other's."""

    def __init__(self, folder: str | os.PathLike, settings: dict[str, Any]) -> None:
        self.folder, self.settings = Path(folder), settings
        # A long study asks for its runs again before each seed.
        self._parse = functools.cache(self._parse_file)

    @classmethod
    def open(cls, folder: str | os.PathLike) -> "Store":
        path = Path(folder, "study.json")
        with _reading(path):
            return cls(folder, _settings_in(json.loads(path.read_bytes())))

    def claim(self) -> None:
        """Create the folder, unless it holds the results of other settings."""
        path = self.folder / "study.json"
        if path.exists():
            self._require_own(Store.open(self.folder).settings, self.folder)
        elif (self.folder / "summary.json").exists():
            raise FileExistsError(f"{self.folder} holds other results. Choose another folder.")
        else:
            self.read()
            write_json(path, {"format_version": FORMAT_VERSION, "settings": self.settings})

    def read(self) -> Runs:
        runs: Runs = {}
        for path in sorted(self.folder.glob("runs/[!.]*.npz")):
            arm, run = self._parse(path, path.stat().st_mtime_ns)
            # By the contents, so that a file copied twice counts once.
            runs.setdefault(arm, {})[run.seed] = run
        return runs

    def _parse_file(self, path: Path, _modified: int) -> tuple[str, Run]:
        with _reading(path), np.load(path, allow_pickle=False) as file:
            record = json.loads(file["record"].tobytes())
            settings = _settings_in(record)
            kernels = {name: file[f"kernel_{i}"] for i, name in enumerate(record["moved"])}
            fields = {key: record[key] for key in _PLAIN} | {key: file[key] for key in _ARRAYS}
        self._require_own(settings, path)
        return record["arm"], Run(kernels=kernels, **fields)

    def write(self, arm: str, run: Run) -> None:
        record = {"format_version": FORMAT_VERSION, "settings": self.settings, "arm": arm}
        record |= {key: getattr(run, key) for key in _PLAIN} | {"keras": keras.version()}
        arrays = {key: getattr(run, key) for key in _ARRAYS}
        arrays |= {f"kernel_{i}": weights for i, weights in enumerate(run.kernels.values())}
        arrays["record"] = np.frombuffer(json.dumps(record).encode(), "uint8")
        with atomically(self.folder / "runs" / f"{arm}-seed{run.seed}.npz") as path:
            np.savez_compressed(path, **arrays)

    def model_path(self, seed: int) -> Path:
        return self.folder / f"ordinal-seed{seed}.keras"

    def _require_own(self, settings: dict[str, Any], path: Path) -> None:
        ours, theirs = map(_decisive, (self.settings, settings))
        if other := [key for key in sorted(ours | theirs) if ours.get(key) != theirs.get(key)]:
            raise FileExistsError(
                f"{path} holds results of other settings ({', '.join(other)}). Keep them in "
                "another folder."
            )


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Give a path to write to, and move the whole file to `path` once it is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with atomically(path) as partial:
        partial.write_text(json.dumps(value, indent=1) + "\n")


def _decisive(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop the names of files, which may differ between machines. Their contents are hashed."""
    model = settings["model"]
    is_hashed = isinstance(model["identity"], str)
    nameless = {"data": settings["data"] | {"name": None}}
    return settings | nameless | {"model": model["identity"] if is_hashed else model}


def _settings_in(record: dict[str, Any]) -> dict[str, Any]:
    if record["format_version"] > FORMAT_VERSION:
        raise ValueError("a later release of keras-ordinal wrote it")
    return record["settings"]


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Can't read {path} ({error}). Copy it again, or move it away.") from error
