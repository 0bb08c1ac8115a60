"""The suite: its arms, its search for a rate, its files and its tables."""

import json
from dataclasses import replace

import keras
import numpy as np
import pytest

from keras_ordinal.experiments.suite import standings
from keras_ordinal.experiments.suite.arms import ARMS, PAPERS_MAX, with_arm
from keras_ordinal.experiments.suite.runs import TaskRuns
from keras_ordinal.experiments.suite.tasks import TASKS
from tests.helpers import only_on


def pooling_names(model):
    kinds = (type(layer).__name__ for layer in model.layers)
    return [kind for kind in kinds if "Pooling" in kind or kind in ("Max", "GeM", "Gated")]


@pytest.mark.parametrize(
    ("arm", "window", "head"),
    [
        ("average", "AveragePooling2D", "GlobalAveragePooling2D"),
        (PAPERS_MAX, "MaxPooling2D", "GlobalAveragePooling2D"),
        ("max", "MaxPooling2D", "GlobalMaxPooling2D"),
        ("gem", "GeM", "GeM"),
        ("ordinal", "OrdinalPooling2D", "GlobalOrdinalPooling2D"),
    ],
)
def test_an_arm_replaces_the_poolings_alone(arm, window, head):
    network = TASKS["mnist"].network()
    model = with_arm(network, ARMS[arm], keeps_head=False)
    assert pooling_names(model) == [window, window, head]
    assert model.get_layer("conv_2") is network.get_layer("conv_2")


@only_on("tensorflow")
@pytest.mark.parametrize("arm", ["max", "gated", "ordinal, mixed form"])
def test_padding_counts_in_no_arm_of_the_text_task(arm):
    model = with_arm(TASKS["text"].network(), ARMS[arm], keeps_head=False)
    words = np.zeros((2, 200), "int32")
    words[:, :5] = [[3], [4]]
    # With taps on the neighbours zeroed, only the pooling could see what padding is embedded as.
    embedding, convolution = [layer for layer in model.layers if layer.weights][:2]
    convolution.kernel.assign(convolution.kernel.numpy() * np.array([0, 1, 0])[:, None, None])
    alone = model.predict_on_batch(words)
    embedding.embeddings.assign(np.vstack([np.full(32, 9.0), embedding.embeddings.numpy()[1:]]))
    np.testing.assert_allclose(model.predict_on_batch(words), alone, atol=1e-6)
    assert abs(alone[0] - alone[1]).max() > 1e-5


@pytest.mark.parametrize(("best", "tried"), [(0, 3), (-1, 4), (2, 5), (9, 5)])
def test_the_search_goes_on_while_the_outermost_rate_is_best(best, tried, tmp_path, monkeypatch):
    seen = set()
    runs = TaskRuns("speech", tmp_path)
    monkeypatch.setattr(runs, "validation", lambda _, s: seen.add(s) or {"brier": abs(s - best)})
    assert runs.best_step("max") == min(best, 3)
    assert len(seen) == tried


def test_tables_rank_the_arms_and_judge_against_the_best_fixed_pooling():
    wrong = dict(zip(ARMS, [300, 200, 250, 400, 500, 100, 200], strict=True))
    mistakes = {arm: np.tile(np.arange(1000) < n, (5, 1)) * 1.0 for arm, n in wrong.items()}
    found = {"text": standings.Standing(mistakes)}
    rows = [row.replace(" ", "") for row in standings.error_table(found).splitlines()]
    assert rows[3].endswith("|30.00|20.00|25.00|40.00|50.00|**10.00**|20.00|")
    assert rows[-1].endswith("|5.00|2.50|4.00|6.00|7.00|**1.00**|2.50|")
    assert "notrun" in rows[2]
    *_, against_max, against_best = standings.verdict_table(found).splitlines()
    assert "-15.00" in against_max
    *_, best, full, mixed, _ = against_best.split("|")
    assert best.strip() == f"{PAPERS_MAX} (best fixed)"
    assert "-10.00" in full
    assert "ordinal is better" in full
    assert "no clear difference" in mixed


@only_on("tensorflow")
@pytest.mark.slow
def test_the_command_trains_once_and_never_mixes_settings(command, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    x = rng.normal(size=(300, 4, 2)).astype("float32") + 3 * np.eye(2)[y][:, None]
    layers = keras.layers
    task = replace(
        TASKS["text"],
        load=lambda *_: [(x[i::3], y[i::3]) for i in range(3)],
        network=lambda: keras.Sequential(
            [keras.Input((4, 2)), layers.GlobalAveragePooling1D(), layers.Dense(2, "softmax")]
        ),
        recipe=replace(TASKS["text"].recipe.at_rate(1.0), epochs=1, batch_size=10),
    )
    monkeypatch.setitem(TASKS, "text", task)
    monkeypatch.setattr(TaskRuns, "best_step", lambda *_: 0)
    arguments = ["reproduce", "suite", "--tasks", "text", "--out", "runs", "--seeds"]
    status, first, _ = command(*arguments, 1)
    runs = json.loads((tmp_path / "runs" / "text.json").read_text())["runs"]
    assert status == 0
    assert len(runs) == len(ARMS) - 1
    assert all(run["error"] < 0.1 for run in runs.values())
    _, again, _ = command(*arguments, 1)
    assert "seed 0" not in again
    assert first.endswith(again)

    monkeypatch.setitem(TASKS, "text", replace(task, recipe=replace(task.recipe, epochs=2)))
    status, _, error = command(*arguments, 2)
    assert status == 1
    assert "Choose another folder" in error
