"""How often the verdict's interval holds the truth, and how often it finds a gain.

python -m scripts.simulate_verdict writes results/verdict.json.

Each trial draws a new test set and new seeds. How hard a run finds a sample is the sum of three
normal parts: one for all runs, one for all runs of its arm, and one of its own. The run errs where
that passes a threshold, which sets its error rate, and that rate varies from seed to seed.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import special

from keras_ordinal.experiments.results.statistics import Difference
from keras_ordinal.experiments.study import DEFAULT_SEEDS

RESULTS = Path(__file__).parents[1] / "results" / "verdict.json"
SEEDS = (2, 3, DEFAULT_SEEDS, 6, 10)
TRIALS = 4000


@dataclass(frozen=True)
class Setting:
    """`of_arm` and `of_run` are shares of the hardness's variance, and `spread` is the standard
    deviation of a run's metric as a share of its mean. A loss is the hardness's exponential.
    """

    classic: float
    ordinal: float
    samples: int
    of_arm: float = 0.03
    of_run: float = 0.12
    spread: float = 0.05
    is_loss: bool = False

    def draw(self, seeds, rng):
        def part(variance, *shape):
            return variance**0.5 * rng.standard_normal((*shape, self.samples), "float32")

        hardness = part(1 - self.of_arm - self.of_run) + part(self.of_arm, 2, 1)
        hardness = hardness + part(self.of_run, 2, seeds)
        luck = rng.lognormal(-(self.spread**2) / 2, self.spread, (2, seeds, 1))
        means = np.reshape([self.classic, self.ordinal], (2, 1, 1)) * luck
        if self.is_loss:
            return means * np.exp(hardness - 0.5)
        return (hardness > -special.ndtri(means)).astype("float64")


SETTINGS = {
    "1.0% against 0.8%, 10,000 samples": Setting(0.01, 0.008, 10_000),
    "the same, with no luck of seeds": Setting(0.01, 0.008, 10_000, spread=0),
    "the same, with seeds that vary by 20%": Setting(0.01, 0.008, 10_000, spread=0.2),
    "1.0% against 1.0%, 1,000 samples": Setting(0.01, 0.01, 1000),
    "20% against 17%, 1,000 samples": Setting(0.2, 0.17, 1000),
    "the same, with arms that err on other samples": Setting(0.2, 0.17, 1000, 0.5, 0.02, 0.01),
    "10% against 5%, 50 samples": Setting(0.1, 0.05, 50),
    "30% against 10%, 4 samples": Setting(0.3, 0.1, 4),
    "a skewed loss, 1.0 against 0.9, 1,000 samples": Setting(1, 0.9, 1000, is_loss=True),
    "the same, 40 samples": Setting(1, 0.9, 40, is_loss=True),
}


def simulate(setting):
    """For each number of seeds, return the shares of trials that hold the truth and find a gain."""
    rng, outcomes = np.random.default_rng(0), {seeds: [] for seeds in SEEDS}
    for _ in range(TRIALS):
        classic, ordinal = setting.draw(max(SEEDS), rng)
        gaps, step = ordinal - classic, 0 if setting.is_loss else 1 / setting.samples
        for seeds, own in outcomes.items():
            low, high = Difference.of(gaps[:seeds], step).interval
            own.append([low <= setting.ordinal - setting.classic <= high, high < 0])
    return {seeds: np.mean(own, axis=0).tolist() for seeds, own in outcomes.items()}


if __name__ == "__main__":
    found = {name: simulate(setting) for name, setting in SETTINGS.items()}
    RESULTS.write_text(json.dumps({"trials": TRIALS, "settings": found}, indent=1) + "\n")
