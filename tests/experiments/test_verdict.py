import numpy as np
import pytest

from keras_ordinal.experiments.runs import METRICS, Run
from keras_ordinal.experiments.verdict import Difference


@pytest.mark.parametrize(("by_seed", "by_sample"), [(1, 0), (0, 10), (0.3, 3), (0, 0)])
def test_the_interval_covers_the_truth_whatever_the_luck_comes_from(by_seed, by_sample):
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(400):
        luck = by_seed * rng.normal(size=(3, 1)) + by_sample * rng.normal(size=100)
        verdicts.append(Difference.of(luck + rng.normal(size=(3, 100))).verdict)
    assert verdicts.count("no clear difference") > 0.93 * 400


def test_a_real_difference_shows():
    gaps = np.repeat([[-1.1], [-1.2], [-0.7]], 50, axis=1)
    half = 4.3027 * np.std([1.1, 1.2, 0.7], ddof=1) / 3**0.5  # Student's t, 2 degrees of freedom
    gap = Difference.of(gaps)
    assert gap.interval == pytest.approx((-1 - half, -1 + half), abs=1e-4)
    assert (gap.wins, gap.verdict) == (3, "ordinal is better")
    assert (Difference.of(-gaps).wins, Difference.of(-gaps).verdict) == (0, "ordinal is worse")
    assert Difference.of(gaps[:1]).verdict == "no clear difference"


def test_metrics():
    run = Run(0, {}, 0, 0, {}, {}, np.array([0, 0, 0, 7]), np.array([0, 0, 1, 5]), np.arange(4.0))
    assert {name: metric(run).mean() for name, metric in METRICS.items()} == pytest.approx(
        {"error": 0.5, "balanced_error": 2 / 3, "top5_error": 0.25, "loss": 1.5}
    )
