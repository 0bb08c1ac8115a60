"""What stands in each arm, and where it starts."""

import shutil

import keras
import numpy as np
import pytest
from keras import layers

import keras_ordinal as ko
from keras_ordinal.experiments import arms, data, recipes, study
from keras_ordinal.experiments.results.store import Store
from tests.experiments.helpers import SMALL, compare, experiment, tiny
from tests.helpers import ROOT, assert_close, normal


class PlannedError(Exception):
    pass


@pytest.fixture
def plan(monkeypatch):
    """Return the experiment that `compare` would train, and the names of its arms."""

    def stop(found, names, *_):
        raise PlannedError(found, names)

    def run(*arguments, **options):
        with pytest.raises(PlannedError) as stopped:
            compare(*arguments, **options)
        return stopped.value.args

    monkeypatch.setattr(study, "complete", stop)
    return run


def averaging(input_shape=(28, 28, 1)):
    poolings = [layers.AveragePooling2D(2), layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input(input_shape), *poolings, layers.Dense(10)])


def first_kernel(model):
    return next(iter(ko.templates.kernels(model).values()))[:, 0]


def test_from_scratch_max_is_everywhere_and_ordinal_starts_as_recommended(plan, monkeypatch):
    monkeypatch.setattr(recipes, "RECOMMENDED_START", "mixed")
    found, names = plan(averaging, rivals="mixed")
    assert (names, found.settings["start"]) == (["classic", "max", "mixed", "ordinal"], "mixed")
    largest, mixed, ordinal = (found.arms.build(arm, 0) for arm in names[1:])
    x = normal(2, 28, 28, 1)
    assert_close(largest.layers[1](largest.layers[0](x)), x.max(axis=(1, 2)))
    for model, form in [(mixed, "mixed"), (ordinal, "full")]:
        assert [layer.form for layer in ko.ordinal_layers(model)] == [form] * 2
        assert_close(first_kernel(model), [5 / 8, 1 / 8, 1 / 8, 1 / 8])


def test_in_fine_tuning_either_form_starts_as_the_classic_arm(plan):
    found, names = plan(averaging(), scaling="unit", form="mixed")
    model = found.arms.build("ordinal", 0)
    assert (names, found.settings["start"]) == (["classic", "ordinal"], None)
    assert_close(ko.ordinal_layers(model)[0].kernel.numpy()[:, 0], [0, 1, 0])


def test_a_builder_s_own_ordinal_arm_is_kept(plan):
    def build(ordinal):
        return ko.convert(tiny()) if ordinal else tiny()

    assert_close(first_kernel(plan(build)[0].arms.build("ordinal", 0)), [1, 0, 0, 0])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["baseline2", "quantized_resnet14"])
def test_without_a_start_the_ordinal_arm_is_the_paper_s(name):
    subject, few = arms.resolve(name, {}, "max", from_scratch=True), data.load(SMALL)
    ours = arms.Arms(subject, few, SMALL[1][0][:2] / 255, None, "full", None)
    model, theirs = ours.build("ordinal", 3), subject.original(few, 3, ordinal=True)
    assert ours.choice is None
    for own, wanted in zip(model.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_array_equal(own, wanted)


def test_a_masked_global_max_is_compared_beside_one_that_skips_the_padding(plan):
    stack = [layers.Embedding(9, 4, mask_zero=True), layers.GlobalMaxPooling1D(name="top")]
    model = keras.Sequential([keras.Input((4,)), *stack, layers.Dense(2)])
    model.layers[0].set_weights([np.vstack([np.full((1, 4), 5.0), normal(8, 4) / 9])])
    tokens = np.array([[1, 2, 0, 0], [3, 4, 5, 6]])
    found, names = plan(model, ((tokens, np.arange(2)),) * 2)
    assert names == ["classic", "max", "ordinal"]
    assert "counts masked steps in 'top'" in found.notes[-1]
    classic, largest, ordinal = (found.arms.build(arm, 0).predict_on_batch(tokens) for arm in names)
    assert_close(ordinal, largest)
    assert np.isclose(classic, largest).all(axis=1).tolist() == [False, True]


def test_cells_hidden_by_a_huge_value_stay_with_their_max():
    x = keras.Input((4, 1))
    hidden = layers.GlobalMaxPooling1D(name="top")(keras.ops.where(keras.ops.equal(x, 0), -1e9, x))
    model = keras.Model(x, layers.Dense(2)(hidden))
    with pytest.raises(ValueError, match=r"no max or average.*Left 'top'.*real mask"):
        experiment(model, ((np.array([[1.0, 2, 0, 0]] * 2)[..., None], np.arange(2)),) * 2)


def test_the_earlier_mixed_rival_opens_and_is_never_added_to(tmp_path):
    name = "baseline2-mnist-average-10epochs"
    store = Store.open(shutil.copytree(ROOT / "results" / "papers" / name, tmp_path / name))
    assert store.read()["mixed"][0].test_error < 0.01
    with pytest.raises(FileExistsError, match="runs/mixed-seed"):
        study.complete(experiment(tiny), ["classic", "mixed", "ordinal"], [4], store)


def test_a_loss_verdict_on_version_1_runs_is_refused_before_training(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests" / "stored" / "study_v1", tmp_path / "old")
    monkeypatch.setattr(study, "Store", lambda out, _: Store.open(out))
    monkeypatch.setattr(study, "complete", None)
    with pytest.raises(FileExistsError, match="'loss' can't be paired"):
        compare(out=folder, metric="loss")
