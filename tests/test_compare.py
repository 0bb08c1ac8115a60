import dataclasses
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest

import keras_ordinal as ko
from tests.helpers import only_on

pytest.importorskip("tensorflow")
pytestmark = only_on("tensorflow")

import requests
import tensorflow_datasets as tfds

from keras_ordinal import cli
from keras_ordinal.experiments import batches, data, recipes, training
from keras_ordinal.experiments.comparison import Comparison

SAMPLE = data.load("sample")
FEW = (SAMPLE.x_train[:200], SAMPLE.y_train[:200]), (SAMPLE.x_test[:100], SAMPLE.y_test[:100])
AUGMENTED = dataclasses.replace(recipes.MNIST, flip=True, shift=2)


def tiny(input_shape, classes, pooling="average"):
    pool = {"average": keras.layers.AveragePooling2D, "max": keras.layers.MaxPooling2D}[pooling]
    stack = [
        keras.layers.Conv2D(2, 3, 3),
        pool(2),
        keras.layers.Dropout(0.3),
        keras.layers.Flatten(),
    ]
    return keras.Sequential(
        [keras.Input(input_shape), *stack, keras.layers.Dense(classes, "softmax")]
    )


def compare(**options):
    return ko.compare(
        tiny, FEW, **{"seeds": 2, "epochs": 2, "recipe": AUGMENTED, "verbose": False} | options
    )


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    return compare(out=folder), folder


def test_the_sample():
    assert (SAMPLE.x_train.shape, SAMPLE.x_test.shape) == ((4000, 28, 28, 1), (1000, 28, 28, 1))
    assert np.bincount(SAMPLE.y_test).min() > 70
    assert not {x.tobytes() for x in SAMPLE.x_train} & {x.tobytes() for x in SAMPLE.x_test}


def test_a_seed_gives_the_same_numbers_twice(result):
    again = compare(seeds=[1])
    for arm, (first, second) in result[0].runs.items():
        assert again.runs[arm][0].history == second.history != first.history


def test_arms_share_their_start_batches_augmentation_and_dropout(monkeypatch):
    """With its kernels frozen, the ordinal arm must retrace the classic one exactly."""

    def frozen(*arguments, **options):
        model = ko.convert(*arguments, **options)
        ko.ordinal_layers(model)[0].trainable = False
        return model

    monkeypatch.setattr("keras_ordinal.experiments.pairing.convert", frozen)
    runs = compare(seeds=1, pooling="max").runs
    assert list(runs) == ["classic", "ordinal"]
    assert runs["classic"][0].history == runs["ordinal"][0].history


def test_the_files(result):
    comparison, folder = result
    summary = json.loads((folder / "summary.json").read_text())
    for arm in ("classic", "max", "ordinal"):
        errors = summary["arms"][arm]["test_error"]
        assert errors == [run.history["val_error"][-1] for run in comparison.runs[arm]]
    assert summary["arms"]["ordinal"]["parameters"] == summary["arms"]["max"]["parameters"] + 8
    assert len(list(folder.glob("*.png"))) == 4


def test_other_settings_never_overwrite_results(result):
    before = (result[1] / "summary.json").read_bytes()
    with pytest.raises(FileExistsError, match="other results"):
        compare(epochs=1, out=result[1])
    assert (result[1] / "summary.json").read_bytes() == before


def test_the_reported_error_is_the_model_s():
    few, model = data.load(FEW), tiny((28, 28, 1), 10)
    run = training.train(model, few, recipes.MNIST, epochs=1, seed=0)
    assert run.test_error == np.mean(
        model.predict_on_batch(few.x_test / 255).argmax(1) != few.y_test
    )


def test_the_paired_difference():
    def runs(*errors):
        return [training.Run({"val_error": [error]}, 0, 0, {}) for error in errors]

    gap = Comparison({}, {"ordinal": runs(0.1, 0.2, 0.3), "max": runs(0.2, 0.4, 0.3)}).difference(
        "max"
    )
    half = 4.3027 * 0.1 / 3**0.5  # Student's t with 2 degrees of freedom
    assert gap["interval"] == pytest.approx([-0.1 - half, -0.1 + half], abs=1e-4)
    assert (gap["mean"], gap["wins"]) == (pytest.approx(-0.1), 2)
    assert (
        Comparison({}, {"ordinal": runs(0.1), "max": runs(0.2)}).difference("max")["interval"]
        is None
    )


def test_batches_cover_each_epoch_in_a_new_order_with_flips_and_shifts():
    x = np.zeros((300, 7, 7, 1), "float32")
    x[:, 3, 3], x[:, 3, 4] = 2, 1
    drawn = batches.for_training(x, np.arange(300), AUGMENTED, epochs=2, seed=0).as_numpy_iterator()
    images, labels = map(np.concatenate, zip(*drawn, strict=True))
    assert sorted(labels[:300]) == sorted(labels[300:]) == list(range(300))
    assert (labels[:300] != labels[300:]).any()
    rows, columns = np.nonzero(images == 2)[1:3]
    assert set(zip(rows, columns, strict=True)) == {
        (i, j) for i in range(1, 6) for j in range(1, 6)
    }
    assert set(np.nonzero(images == 1)[2] - columns) == {-1, 1}


@pytest.mark.parametrize(
    ("model", "source", "message"),
    [
        ("lenet", FEW, "lenet5"),
        ("lenet5", ((FEW[0][0], FEW[0][1][:5]), FEW[1]), "200 and 5"),
        ("lenet5", ((FEW[0][0], np.eye(10)[FEW[0][1]]), FEW[1]), "class index"),
        ("lenet5", (FEW[0], (FEW[1][0] / 255, FEW[1][1])), "uint8"),
        ("lenet5", "mnst", "Did you mean 'mnist'"),
        (lambda: tiny((28, 28, 1), 3), FEW, "softmax over the 10 classes"),
    ],
)
def test_bad_input(model, source, message):
    with pytest.raises(ValueError, match=message):
        ko.compare(model, source)


def test_a_data_set_that_cannot_be_downloaded(monkeypatch, tmp_path, capsys):  # datasets 4012
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
    monkeypatch.setattr(requests, "head", mock.Mock(side_effect=requests.ConnectionError))
    monkeypatch.setattr(tfds, "builder", mock.Mock(side_effect=AssertionError("would retry")))
    monkeypatch.setattr("tensorflow.config.experimental.enable_op_determinism", lambda: None)
    assert cli.main(["compare", "--data", "mnist", "--out", str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "Can't download 'mnist'" in line
    assert not (tmp_path / "out").exists()


def test_prepared_data_loads_with_no_network(monkeypatch, tmp_path):  # datasets 11212
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
    monkeypatch.setattr(requests, "head", mock.Mock(side_effect=AssertionError("no network")))
    monkeypatch.setattr(tfds.core.DatasetInfo, "initialize_from_bucket", lambda _: None)

    class FewDigits(tfds.core.GeneratorBasedBuilder):
        VERSION = "1.0.0"

        def _info(self):
            features = {
                "x": tfds.features.Image(shape=(28, 28, 1)),
                "y": tfds.features.ClassLabel(num_classes=10),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("x", "y"),
            )

        def _split_generators(self, _):
            return {
                "train": self._generate_examples(*FEW[0]),
                "test": self._generate_examples(*FEW[1]),
            }

        def _generate_examples(self, images, labels):
            return enumerate({"x": x, "y": int(y)} for x, y in zip(images, labels, strict=True))

    config = tfds.download.DownloadConfig(try_download_gcs=False)
    FewDigits().download_and_prepare(download_config=config)
    loaded = data.load("few_digits")
    assert sorted(zip(map(bytes, loaded.x_test), loaded.y_test, strict=True)) == sorted(
        zip(map(bytes, FEW[1][0]), FEW[1][1], strict=True)
    )


@pytest.mark.slow
def test_the_first_run(tmp_path):
    command = [
        Path(sys.executable).with_name("keras-ordinal"),
        "compare",
        "--seeds=1",
        "--epochs=3",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    (progress,) = done.stderr.splitlines()
    assert "100%" in progress
    (path,) = tmp_path.rglob("summary.json")
    for arm in json.loads(path.read_text())["arms"].values():
        (error,) = arm["test_error"]
        assert error < 0.4
        assert f"{error:.2%}" in done.stdout
