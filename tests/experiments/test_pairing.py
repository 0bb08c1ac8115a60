"""The arms are paired, and a study is saved, resumed and merged."""

import json
import pkgutil
import shutil
from dataclasses import replace
from unittest import mock

import keras
import numpy as np
import pytest

import keras_ordinal as ko
from keras_ordinal.experiments import Comparison, paired, recipes, training
from keras_ordinal.experiments.results.store import Store
from tests.experiments.helpers import AUGMENTED, SMALL, TRAIN, Batches, compare, experiment, tiny
from tests.helpers import BACKEND, ROOT, only_on

STUDY = {"seeds": 2, "epochs": 2, "recipe": AUGMENTED}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return compare(**STUDY, out=folder, keep=True), folder


def test_the_files(study):
    comparison, folder = study
    summary = json.loads((folder / "summary.json").read_text())
    for arm in ("classic", "ordinal"):
        errors = summary["arms"][arm]["test_error"]
        assert errors == pytest.approx(
            [run.history["val_error"][-1] for run in comparison.runs[arm]]
        )
    assert summary["arms"]["ordinal"]["parameters"] == summary["arms"]["classic"]["parameters"] + 8
    assert len(list(folder.glob("*.png"))) == 4
    assert Comparison.load(folder).summary() == comparison.summary()


def test_the_reported_figures_are_the_kept_model_s(study):
    comparison, folder = study
    model, run = (
        keras.saving.load_model(folder / "ordinal-seed0.keras"),
        comparison.runs["ordinal"][0],
    )
    x, y = SMALL[1]
    output = model.predict_on_batch(x / 255)
    assert run.test_error == np.mean(output.argmax(1) != y)
    assert run.scores["loss"].mean() == pytest.approx(
        -np.log(output[np.arange(12), y]).mean(), 1e-5
    )
    (weights,) = ko.templates.kernels(model).values()
    start = ko.initializers.get(recipes.RECOMMENDED_START)(weights.shape)
    gained = (weights - keras.ops.convert_to_numpy(start)).clip(0).sum(axis=0).mean()
    assert [*run.moved.values()] == pytest.approx([gained], abs=1e-6)
    assert float(model.optimizer.learning_rate) > 0


def test_a_run_that_is_stopped_ends_as_the_unbroken_one(study, tmp_path, monkeypatch):
    shutil.copytree(study[1], tmp_path / "cut", ignore=shutil.ignore_patterns("ordinal-seed1*"))
    monkeypatch.setattr(paired, "SECONDS_BETWEEN_SAVES", 0)
    fit, calls = training.Learner.fit, []

    def stop_in_the_second_epoch(learner, batches, steps, *on_step):
        calls.extend(on_step[:1])  # Timing a step passes none.
        if len(calls) == 2 and on_step:
            raise KeyboardInterrupt
        return fit(learner, batches, steps, *on_step)

    monkeypatch.setattr(training.Learner, "fit", stop_in_the_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        compare(**STUDY, out=tmp_path / "cut")
    resumed = compare(**STUDY, out=tmp_path / "cut")
    assert len(calls) == 3
    assert resumed.histories == study[0].histories
    np.testing.assert_array_equal(*resumed.kernels.values(), *study[0].kernels.values())
    assert resumed.runs["ordinal"][0].history != resumed.runs["ordinal"][1].history
    assert not [*tmp_path.glob("cut/unfinished/*")]


@pytest.mark.parametrize("target", ["study.complete", "results.store.write_json"])
def test_the_summary_counts_the_seeds_of_another_process(target, study, tmp_path, monkeypatch):
    folder = shutil.copytree(study[1], tmp_path / "o", ignore=shutil.ignore_patterns("*seed1*"))
    original = pkgutil.resolve_name(f"keras_ordinal.experiments.{target}")

    def and_then_the_other_finishes(*arguments):
        result = original(*arguments)
        shutil.copytree(study[1] / "runs", folder / "runs", dirs_exist_ok=True)
        return result

    monkeypatch.setattr(f"keras_ordinal.experiments.{target}", and_then_the_other_finishes)
    compare(**STUDY | {"seeds": [0]}, out=folder)
    assert json.loads((folder / "summary.json").read_text())["seeds"] == [0, 1]


def test_backends_never_mix(study):
    assert study[0].settings["backend"] == BACKEND
    with pytest.raises(FileExistsError, match=r"other settings \(backend\)"):
        Store(study[1], study[0].settings | {"backend": "numpy"}).claim()


@only_on("tensorflow")
def test_a_version_1_study_can_be_added_to():
    folder = ROOT / "tests" / "stored" / "study_v1"
    old = Store.open(folder).settings
    new = experiment(ko.models.lenet5(), (TRAIN[0][:100], TRAIN[1][:100]), scaling="unit").settings
    # The stored model's weights were random, and it ran for two epochs, all at one rate.
    new |= {"model": old["model"], "recipe": new["recipe"] | {"epochs": 2, "kernel_rate": 1}}
    assert len(Store(folder, new).read()["gem"]) == 2


@pytest.mark.slow
def test_a_seed_is_the_same_alone_and_after_another():
    model = keras.Sequential([keras.Input((28, 28, 1)), keras.layers.BatchNormalization(), tiny()])
    both, alone = (compare(model, seeds=s, recipe=recipes.A_VGG, scaling="unit") for s in (2, [1]))
    for arm, (first, second) in both.runs.items():
        assert first.history != second.history == alone.runs[arm][0].history


@pytest.mark.parametrize(
    "change",
    [
        {"epochs": 1},
        {"form": "mixed"},
        {"precision": "mixed_bfloat16"},
        {"scaling": "signed"},
        {"options": {"activation": None}},
        {"data": (SMALL[0], (255 - SMALL[1][0], SMALL[1][1]))},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_settings_never_touch_results(study, change):
    before = {path: path.read_bytes() for path in study[1].rglob("*.*")}
    with pytest.raises(FileExistsError, match="other settings"):
        compare(**STUDY | change, out=study[1])
    assert {path: path.read_bytes() for path in study[1].rglob("*.*")} == before


def test_foreign_and_cut_run_files_are_named(study, tmp_path):
    shutil.copytree(study[1] / "runs", tmp_path / "foreign" / "runs")
    with pytest.raises(FileExistsError, match=r"seed0\.npz holds results of other settings"):
        compare(out=tmp_path / "foreign")
    path = shutil.copytree(study[1], tmp_path / "cut") / "runs" / "classic-seed1.npz"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match=r"Can't read .*classic-seed1"):
        Comparison.load(tmp_path / "cut")


def test_a_write_that_fails_leaves_no_run(study, tmp_path, monkeypatch):
    def half(path, **_):
        path.write_bytes(b"PK")
        raise OSError("disk full")

    monkeypatch.setattr(np, "savez_compressed", half)
    with pytest.raises(OSError, match="disk full"):
        study[0].save(tmp_path)
    assert not [*(tmp_path / "runs").iterdir()]


def restless(noise=1):
    (x, y), (x_test, y_test) = SMALL
    return Batches(x / 255, np.eye(10)[y], 16, noise), Batches(x_test / 255, y_test, 5)


@pytest.mark.parametrize(
    "source", [SMALL, pytest.param(restless(), marks=pytest.mark.slow)], ids=["arrays", "pipeline"]
)
def test_identical_arms_differ_by_exactly_0(source, frozen_kernels, monkeypatch):
    monkeypatch.setattr(paired, "MAX_SHARED_BYTES", 2**16)  # Two batches.
    comparison = compare(data=source, epochs=2, recipe=AUGMENTED, metric="loss")
    (classic,), (ordinal,) = comparison.runs.values()
    assert classic.history == ordinal.history
    assert (classic.scores["loss"] == ordinal.scores["loss"]).all()
    assert comparison.difference().mean == 0


@pytest.mark.slow
def test_a_random_pipeline_s_runs_are_not_taken_for_another_s(tmp_path):
    first = compare(data=restless(0.01), out=tmp_path)
    with pytest.raises(FileExistsError, match="random pipeline"):
        compare(data=restless(3), out=tmp_path)
    same = {"data": restless(0.01), "out": tmp_path, "same_pipeline": True}
    assert compare(**same).histories == first.histories
    # A new arm can share its batches with the others only if they all train again.
    more = compare(**same, rivals="gem")
    assert all(more.histories[arm] != curves for arm, curves in first.histories.items())


def test_a_very_short_run_reports_the_steady_step(monkeypatch):
    """By a clock that only steps advance: the first by 1000 s for its compiling, others by 1 s."""
    now, begin = [0.0], training._Clock.on_train_batch_begin

    def step(clock, batch, logs=None):
        begin(clock, batch)
        now[0] += 1 if now[0] else 1000

    monkeypatch.setattr(training, "time", mock.Mock(perf_counter=lambda: now[0]))
    monkeypatch.setattr(training._Clock, "on_train_batch_begin", step)
    one_epoch = experiment(tiny, recipe=replace(recipes.MNIST, epochs=1))
    learner = one_epoch.run(["classic"], 0)["classic"]
    before = learner.state
    assert learner.step_seconds() == 1
    assert all((a == b).all() for a, b in zip(before, learner.state, strict=True))


@only_on("jax")
@pytest.mark.slow
def test_the_steps_compiled_for_a_gpu_train_alike(study, monkeypatch):
    monkeypatch.setattr(training, "has_gpu", lambda: True)
    assert compare(**STUDY).histories == study[0].histories


def test_a_builder_s_twins_must_start_alike():
    def unpaired(ordinal):
        model = [tiny() for _ in range(1 + ordinal)][-1]
        return ko.convert(model) if ordinal else model

    with pytest.raises(ValueError, match="same predictions"):
        compare(unpaired)


@pytest.mark.slow
def test_a_backbone_that_a_builder_reuses_is_never_trained():
    backbone = tiny()
    before = backbone.get_weights()
    compare(lambda: keras.Sequential([keras.Input((28, 28, 1)), backbone]))
    assert all((a == b).all() for a, b in zip(before, backbone.get_weights(), strict=True))
