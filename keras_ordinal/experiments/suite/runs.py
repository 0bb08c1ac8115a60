"""Training one arm on one task, and the file that keeps a task's runs."""

import base64
import functools
import json
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ordinal.experiments.data.preprocessing import scale
from keras_ordinal.experiments.data.splits import digest
from keras_ordinal.experiments.results.store import atomically
from keras_ordinal.experiments.suite import sources
from keras_ordinal.experiments.suite.arms import PAPERS_MAX, Arm, Ordinal, with_arm
from keras_ordinal.experiments.suite.tasks import TASKS

SEARCH_SEED = 100  # No test run has it, so a lucky start can't be chosen and then reported.
_RATE_STEP, _MOST_STEPS = 3, 3


class NotRunError(LookupError):
    """A run is needed that the file lacks, and there is no data to train on."""


class TaskRuns:
    """The runs of one task. With `load`, it trains those that its file lacks, and adds them."""

    def __init__(self, name: str, folder: Path, load: sources.Load | None = None) -> None:
        self.task, self.path, self._load = TASKS[name], folder / f"{name}.json", load
        stored = json.loads(self.path.read_text()) if self.path.exists() else {}
        self.settings: dict[str, Any] = stored.get("settings", {})
        self.runs: dict[str, dict[str, Any]] = stored.get("runs", {})

    def validation(self, arm: Arm, step: int = 0) -> dict[str, Any]:
        """Return a run at `step` steps from the task's rate, scored on the validation set."""
        return self._run(arm, step, SEARCH_SEED, "validation")

    def best_step(self, arm: Arm) -> int:
        """Try three rates, and go on outwards while the outermost is the best."""
        tried = [0, -1, 1]
        while True:
            best = min(tried, key=lambda step: self.validation(arm, step)["brier"])
            if min(tried) < best < max(tried) or abs(best) == _MOST_STEPS:
                return best
            tried.append(best + int(np.sign(best)))

    def rate(self, step: int) -> float:
        return self.task.recipe.update.learning_rate * _RATE_STEP**step

    def mistakes(self, arm: Arm, seed: int) -> np.ndarray:
        """Return 1 for each test sample that the arm gets wrong at its best rate, else 0."""
        run = self._run(arm, self.best_step(arm), seed, "test")
        bits = np.frombuffer(base64.b64decode(run["mistakes"]), "uint8")
        return np.unpackbits(bits, count=self.settings["samples"][-1]).astype("float64")

    def _run(self, arm: Arm, step: int, seed: int, split: str) -> dict[str, Any]:
        if arm == PAPERS_MAX:  # With one kind of pooling to choose, it is one of the other two.
            arm = {"windows": "max", "global": "average"}.get(self.task.poolings, arm)
        key = f"{arm}; rate {self.rate(step):.3g}; seed {seed}; {split}"
        if key not in self.runs:
            self.runs[key] = self._train(arm, self.rate(step), seed, split)
            self._save()
            print(f"{self.path.stem}: {key}", flush=True)
        return self.runs[key]

    @functools.cached_property
    def _splits(self) -> dict[str, sources.Samples]:
        if self._load is None:
            raise NotRunError(self.path)
        splits, recipe = self.task.load(self._load, self.path.parent), self.task.recipe
        settings = {
            "backend": keras.backend.backend(),
            "recipe": str(recipe),
            "epochs": recipe.epochs,
            "samples": [len(y) for _, y in splits],
            "labels": digest(*(y.astype("int64") for _, y in splits)),
        }
        if self.runs and settings != self.settings:
            raise FileExistsError(
                f"{self.path} holds runs with {self.settings}, and these would have {settings}. "
                "Choose another folder."
            )
        self.settings = settings
        if recipe.scaling != "raw":
            splits = [(scale(x, recipe.scaling), y) for x, y in splits]
        return dict(zip(["train", "validation", "test"], splits, strict=True))

    def _train(self, arm: Arm, rate: float, seed: int, split: str) -> dict[str, Any]:
        (x, y), (x_new, y_new) = self._splits["train"], self._splits[split]
        start, recipe = time.process_time(), self.task.recipe.at_rate(rate)
        if isinstance(arm, Ordinal):
            recipe = replace(recipe, kernel_rate=arm.kernel_rate)
        keras.utils.set_random_seed(seed)
        model = with_arm(self.task.network(), arm, keeps_head=self.task.poolings == "windows")
        steps = recipe.epochs * math.ceil(len(y) / recipe.batch_size)
        model.compile(recipe.optimizer(model, steps), "sparse_categorical_crossentropy")
        # Once it is seeded, Keras's own shuffle on TensorFlow repeats one order in every epoch.
        rng = np.random.RandomState(seed)
        for _ in range(recipe.epochs):
            order = rng.permutation(len(y))
            model.fit(x[order], y[order], recipe.batch_size, shuffle=False, verbose=0)
        predicted = np.nan_to_num(model.predict(x_new, 100, verbose=0))
        is_wrong = predicted.argmax(axis=1) != y_new
        brier = np.square(predicted - np.eye(predicted.shape[1])[y_new]).sum(axis=1).mean()
        run = {"error": round(float(is_wrong.mean()), 5), "brier": round(float(brier), 5)}
        run["cpu_seconds"] = round(time.process_time() - start, 1)
        bits = base64.b64encode(np.packbits(is_wrong).tobytes()).decode()
        return run | {"mistakes": bits} if split == "test" else run

    def _save(self) -> None:
        """Write a run a line, with those that another process has added meanwhile."""
        self.runs = TaskRuns(self.path.stem, self.path.parent).runs | self.runs
        lines = ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in self.runs.items())
        with atomically(self.path) as partial:
            head = f'"format": 1, "settings": {json.dumps(self.settings)}'
            partial.write_text(f'{{{head}, "runs": {{\n{lines}\n}}}}\n')
