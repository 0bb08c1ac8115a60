"""Data sets by name, from tensorflow-datasets."""

from unittest import mock

import pytest
import requests
import tensorflow_datasets as tfds

from keras_ordinal.experiments import data
from keras_ordinal.experiments.data import splits
from tests.experiments.helpers import FEW, as_set, drain

X = FEW[0][0]


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
    monkeypatch.setattr(requests, "head", mock.Mock(side_effect=requests.ConnectionError))
    monkeypatch.setattr(tfds.core.DatasetInfo, "initialize_from_bucket", lambda _: None)


def test_a_data_set_that_cannot_be_downloaded(
    offline, command, monkeypatch, tmp_path
):  # datasets 4012
    monkeypatch.setattr(tfds, "builder", mock.Mock(side_effect=AssertionError("would retry")))
    status, _, errors = command("compare", "--data", "mnist")
    (line,) = errors.splitlines()
    assert status == 1
    assert "Can't download 'mnist'" in line
    assert not [*tmp_path.iterdir()]


class FewDigits(tfds.core.GeneratorBasedBuilder):
    VERSION = "1.0.0"

    def _info(self):
        x, y = tfds.features.Image(shape=(None, None, 1)), tfds.features.ClassLabel(num_classes=10)
        features = tfds.features.FeaturesDict({"x": x, "y": y})
        return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=("x", "y"))

    def _split_generators(self, _):
        parts = {"train": FEW[0], "validation": FEW[1], "test": (X[:5], [-1] * 5)}
        return {name: self._generate_examples(*part) for name, part in parts.items()}

    def _generate_examples(self, pixels, labels):
        return enumerate({"x": x, "y": int(y)} for x, y in zip(pixels, labels, strict=True))


@pytest.mark.parametrize("streams", [False, True])
def test_prepared_data_loads_with_no_network(streams, offline, monkeypatch):  # datasets 11212
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    FewDigits().download_and_prepare(download_config=config)
    monkeypatch.setattr(splits, "MAX_CACHED_BYTES", 0 if streams else 2**20)
    loaded = data.load("few_digits")
    x, y = drain(loaded.test)
    assert as_set(x, y) == as_set(*FEW[1])
    assert y.tolist() == loaded.test.labels.tolist()
    first, again, second = (drain(loaded.train, (0, epoch))[1].tolist() for epoch in (0, 0, 1))
    assert first == again != second


def test_a_misspelt_name():
    with pytest.raises(ValueError, match="Did you mean 'mnist'"):
        data.load("mnst")


@pytest.mark.parametrize(
    "error",
    [
        tfds.core.download.download_manager.NonMatchingChecksumError,
        tfds.core.download.extractor.ExtractError,
        ImportError,
    ],
)
def test_any_failure_to_prepare_gets_one_line(error, offline, command, monkeypatch):
    monkeypatch.setattr(FewDigits, "download_and_prepare", mock.Mock(side_effect=error("why")))
    status, _, errors = command("compare", "--data", "few_digits")
    assert (status, errors.count("\n")) == (1, 1)
    assert f"{error.__name__}: why" in errors
