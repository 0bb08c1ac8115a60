"""A study's folder: its settings, one file a finished run, and the state of those under way."""

import contextlib
import functools
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ordinal.experiments.paired import Progress
from keras_ordinal.experiments.recipes import Recipe
from keras_ordinal.experiments.results.run import Run

FORMAT_VERSION = 2
_PLAIN = ("seed", "history", "parameters", "step_seconds", "moved")
_CLASSES = ("labels", "ranks")

Runs = dict[str, dict[int, Run]]  # by arm, then by seed


class Store:
    """Holds the runs of one set of settings, and refuses any other's."""

    def __init__(self, folder: str | os.PathLike, settings: dict[str, Any]) -> None:
        self.folder, self.settings = Path(folder), settings
        self.versions: set[int] = set()  # the formats of the runs that were read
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
        with self._opening(path) as (record, file):
            fields = {key: record[key] for key in _PLAIN}
            fields |= {key: file[key] for key in _CLASSES if key in file}
            kernels = {name: file[f"kernel_{i}"] for i, name in enumerate(record["moved"])}
            self.versions.add(record["format_version"])
            if record["format_version"] == 1:
                scores = {"loss": file["losses"]}  # Its blocks are single samples.
            else:
                scores = dict(zip(record["metrics"], file["scores"], strict=True))
            return record["arm"], Run(kernels=kernels, scores=scores, **fields)

    def write(self, arm: str, run: Run) -> None:
        record = {key: getattr(run, key) for key in _PLAIN} | {"arm": arm, "metrics": [*run.scores]}
        arrays = {key: getattr(run, key) for key in _CLASSES if run.ranks is not None}
        arrays |= {f"kernel_{i}": weights for i, weights in enumerate(run.kernels.values())}
        arrays["scores"] = np.array([*run.scores.values()])
        with atomically(self.folder / "runs" / f"{arm}-seed{run.seed}.npz") as path:
            np.savez_compressed(path, record=self._encode(record), **arrays)

    def read_progress(self, arms: Sequence[str], seed: int) -> Progress | None:
        path = self.progress_path(arms, seed)
        if not path.exists():
            return None
        with self._opening(path) as (record, file):
            return {
                arm: (history, [file[f"{arm}_{i}"] for i in range(count)])
                for arm, (history, count) in record["arms"].items()
            }

    def write_progress(self, seed: int, progress: Progress) -> None:
        record = {"arms": {arm: (history, len(own)) for arm, (history, own) in progress.items()}}
        arrays: Any = {
            f"{arm}_{i}": value for arm, (_, own) in progress.items() for i, value in enumerate(own)
        }
        with atomically(self.progress_path([*progress], seed)) as path:
            np.savez(path, record=self._encode(record), **arrays)

    def progress_path(self, arms: Sequence[str], seed: int) -> Path:
        return self.folder / "unfinished" / f"{'+'.join(sorted(arms))}-seed{seed}.npz"

    @property
    def has_training(self) -> bool:
        return any(self.folder.glob("unfinished/[!.]*.npz")) or bool({*self.read()} - {"untouched"})

    def model_path(self, seed: int) -> Path:
        return self.folder / f"ordinal-seed{seed}.keras"

    def _encode(self, record: dict[str, Any]) -> np.ndarray:
        stamp = {"format_version": FORMAT_VERSION, "settings": self.settings}
        text = json.dumps(stamp | {"keras": keras.version()} | record)
        return np.frombuffer(text.encode(), "uint8")

    @contextlib.contextmanager
    def _opening(self, path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
        with _reading(path), np.load(path, allow_pickle=False) as file:
            record = json.loads(file["record"].tobytes())
            self._require_own(_settings_in(record), path)
            yield record, file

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
    return settings | {
        "model": model["identity"] if is_hashed else model,
        "data": settings["data"] | {"name": None},
        "recipe": asdict(Recipe.from_dict(settings["recipe"])),  # with defaults for newer fields
        "loss": {"label_smoothing": 0.0} | settings["loss"],  # Newer Keras releases list it.
        "backend": backend_of(settings),
        "form": settings.get("form", "full"),
    }


def backend_of(settings: dict[str, Any]) -> str:
    return settings.get("backend", "tensorflow")  # Version 1 ran on no other.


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
