import json

import numpy as np
import pytest

from keras_ordinal.experiments import Comparison
from keras_ordinal.experiments.results import report
from keras_ordinal.experiments.results.run import Metric, Run
from keras_ordinal.experiments.results.statistics import Difference
from keras_ordinal.experiments.study import DEFAULT_SEEDS
from scripts import simulate_verdict
from tests.helpers import ROOT

ERROR = Metric.named("error", ["error"])


@pytest.mark.parametrize(("by_seed", "by_sample"), [(1, 0), (0, 10), (0.3, 3), (0, 0)])
def test_the_interval_covers_the_truth_whatever_the_luck_comes_from(by_seed, by_sample):
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(400):
        luck = by_seed * rng.normal(size=(3, 1)) + by_sample * rng.normal(size=100)
        verdicts.append(Difference.of(luck + rng.normal(size=(3, 100))).verdict)
    assert 0.93 * 400 < verdicts.count("no clear difference") < 0.99 * 400


@pytest.mark.slow
def test_the_published_simulation_repeats_and_meets_its_targets(monkeypatch):
    monkeypatch.setattr(simulate_verdict, "TRIALS", 1000)
    saved = json.loads(simulate_verdict.RESULTS.read_text())["settings"]
    name, setting = next(iter(simulate_verdict.SETTINGS.items()))
    found = simulate_verdict.simulate(setting)[DEFAULT_SEEDS]
    assert found == pytest.approx(saved[name][str(DEFAULT_SEEDS)], abs=0.03)
    assert found[1] >= 0.7
    assert min(coverage for own in saved.values() for coverage, _ in own.values()) >= 0.94


def test_a_real_difference_shows():
    gaps = np.repeat([[-1.1], [-1.2], [-0.7]], 50, axis=1)
    half = 4.3027 * np.std([1.1, 1.2, 0.7], ddof=1) / 3**0.5  # Student's t, 2 degrees of freedom
    gap = Difference.of(gaps)
    assert gap.interval == pytest.approx((-1 - half, -1 + half), abs=1e-4)
    assert (gap.wins, gap.verdict) == (3, "ordinal is better")
    for other in (Difference.of(-gaps), Difference.of(gaps, is_higher_better=True)):
        assert (other.wins, other.verdict) == (0, "ordinal is worse")
    assert Difference.of(gaps[:1]).verdict == "no clear difference"


def test_few_samples_and_seeds_give_an_honest_interval_within_bounds():
    low, high = Difference.of(np.zeros((3, 4)), step=1 / 4).interval
    # Arms that differ on half of all samples agree on four once in 16 times.
    assert -1 <= low < -0.5 < 0.5 < high <= 1
    assert Difference.of(np.array([[0, 0, 0, 1], [0, -1, 0, 0]]), 1 / 4).interval == (-1, 1)


def test_no_clear_difference_says_what_is_ruled_out_and_what_would_settle_it():
    def advice(gaps):
        gap = Difference.of(gaps, 1 / gaps.shape[1])
        return report.verdicts({"max": gap}, ERROR)[-1], gap.interval

    by_seeds, (low, high) = advice(np.repeat([[-0.03], [-0.01], [0.01]], 10_000, axis=1))
    assert f"Gains above {-100 * low:.2f} points and losses above {100 * high:.2f}" in by_seeds
    assert "About 18 seeds" in by_seeds  # t(17) x 0.02 / sqrt(18) is just under 0.01.
    assert "more test data" in advice(np.tile([-1.0, -1, 1, 0, 0, 0], (3, 1)))[0]


def test_the_headline_is_against_the_classic_arm():
    text = str(Comparison.load(ROOT / "tests" / "stored" / "study_v1", "loss"))
    first, *_, last = (line for line in text.splitlines() if line.startswith("  against"))
    assert "against classic" in first
    assert "against untouched" in last
    assert "ordinal is" not in last


def test_metrics():
    scores = {"loss": np.arange(4.0)}
    run = Run(0, {}, 0, 0, {}, {}, scores, np.array([0, 0, 0, 7]), np.array([0, 0, 1, 5]))
    found = {name: Metric.named(name, run.metrics).values(run).mean() for name in run.metrics}
    assert found == pytest.approx(
        {"error": 0.5, "balanced_error": 2 / 3, "top5_error": 0.25, "loss": 1.5}
    )


def test_a_metric_s_direction_is_never_guessed():
    better = {"mean_io_u": True, "auc_1": True, "r2_score": True, "mae": False, "dice:max": True}
    known = [name.partition(":")[0] for name in better] + ["iou_loss"]
    assert {name: Metric.named(name, known).is_higher_better for name in better} == better
    for name in ("dice", "iou_loss"):
        with pytest.raises(ValueError, match=f"{name}:max"):
            Metric.named(name, known)
