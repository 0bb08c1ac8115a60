"""Data as people keep it."""

import unicodedata
from unittest import mock

import numpy as np
import pytest
import requests
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

from keras_ordinal.experiments import data, preprocessing
from keras_ordinal.experiments.data import images, splits
from tests.experiments.helpers import FEW, TEST, TRAIN

X, Y = FEW[0]


def drain(split, key=None):
    return tuple(map(np.concatenate, zip(*split.batches(7, key), strict=True)))


def as_set(x, y):
    return sorted(zip(map(bytes, x), y.tolist(), strict=True))


def test_the_sample():
    assert (TRAIN[0].shape, TEST[0].shape) == ((4000, 28, 28, 1), (1000, 28, 28, 1))
    assert np.bincount(TEST[1]).min() > 70
    assert not {*map(bytes, TRAIN[0])} & {*map(bytes, TEST[0])}


def test_each_epoch_covers_the_data_in_its_own_order():
    split = data.load(FEW).train
    first, again, second = (drain(split, (0, epoch)) for epoch in (0, 0, 1))
    assert as_set(*first) == as_set(*second) == as_set(X, Y)
    assert first[1].tolist() == again[1].tolist() != second[1].tolist()


def test_flips_and_shifts():
    x = np.zeros((600, 7, 7, 1), "float32")
    x[:, 3, 3], x[:, 3, 4] = 2, 1
    moved = preprocessing.augment(tf.constant(x), True, 2, tf.constant([0, 1])).numpy()
    rows, columns = np.nonzero(moved == 2)[1:3]
    assert {*zip(rows, columns, strict=True)} == {(i + 1, j + 1) for i, j in np.ndindex(5, 5)}
    assert {*(np.nonzero(moved == 1)[2] - columns)} == {-1, 1}


@pytest.mark.parametrize(
    ("scaling", "name"), [("signed", "mobilenet"), ("imagenet", "densenet"), ("caffe", "resnet")]
)
def test_scalings_are_those_of_keras_s_applications(scaling, name):
    x = np.random.default_rng(0).integers(0, 256, (2, 4, 4, 3)).astype("uint8")
    expected = getattr(tf.keras.applications, name).preprocess_input(x.astype("float32"))
    np.testing.assert_allclose(preprocessing.scale(x, scaling), expected, atol=1e-4)


@pytest.mark.parametrize("y", [Y[:, None], Y.astype("float32"), np.eye(10)[Y]])
def test_forms_of_labels_and_a_missing_channel_axis(y, tmp_path):
    np.savez(tmp_path / "d.npz", x_train=X[..., 0], y_train=y, x_test=X[..., 0], y_test=y)
    loaded = data.load(tmp_path / "d.npz", data.Wanted((28, 28, 1)))
    assert loaded.train.shape == (28, 28, 1)
    assert loaded.test.fingerprint == data.load(FEW).train.fingerprint


@pytest.mark.parametrize("wrap", [lambda pair: pair, tf.data.Dataset.from_tensor_slices])
def test_a_held_out_fifth_ignores_order_and_shares_no_copies(wrap):
    x, y = np.concatenate([X, X]), np.concatenate([Y, Y])
    loaded, backwards = data.load(wrap((x, y))), data.load(wrap((x[::-1], y[::-1])))
    train, test = drain(loaded.train), drain(loaded.test)
    assert sorted(as_set(*train) + as_set(*test)) == as_set(x, y)
    assert 50 < len(loaded.test) < 110
    assert not {*map(bytes, train[0])} & {*map(bytes, test[0])}
    assert as_set(*drain(backwards.test)) == as_set(*test)


PIPELINE = tf.data.Dataset.from_tensor_slices((X, Y))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (((X, Y[:5]), FEW[1]), "200 and 5"),
        (((X, Y + 0.5), FEW[1]), "class index"),
        (((X, Y.astype(str)), FEW[1]), "class index"),
        (((X, Y * 0), FEW[1]), "two classes"),
        (((X * np.nan, Y), FEW[1]), "NaN"),
        ((FEW[0], (X / 255, Y)), "uint8"),
        ("mnst", "Did you mean 'mnist'"),
        (PIPELINE.repeat(), "repeat"),
        (PIPELINE.map(lambda x, y: x), "inputs, labels"),
        (PIPELINE.shuffle(200).take(100), "other samples on each pass"),
        (3, "`data` must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data(source, message):
    with pytest.raises(ValueError, match=message):
        data.load(source)


def test_pipelines_are_told_apart_and_a_leak_is_named():
    loaded = data.load((PIPELINE.shuffle(200).batch(8), PIPELINE.take(30)))
    other = data.load((PIPELINE.map(lambda x, y: (255 - x, y)), PIPELINE.take(30)))
    assert (loaded.train.batch_size, other.notes) == (8, ())
    assert loaded.train.fingerprint != other.train.fingerprint
    assert "30 of the 30" in loaded.notes[0]


def test_arrays_under_other_names_are_not_dropped(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=X, y_train=Y, x_val=X, y_val=Y)
    with pytest.raises(ValueError, match=r"x_test.*x_val"):
        data.load(tmp_path / "d.npz")


def turned(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6  # A viewer must turn it a quarter clockwise.
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def ink_on_nothing(image, path):
    alpha = Image.fromarray(255 - np.asarray(image))
    Image.merge("LA", [Image.new("L", image.size), alpha]).convert("RGBA").save(path)


WAYS_TO_SAVE = {
    "plain.png": Image.Image.save,
    "UPPER CASE.BMP": Image.Image.save,
    "rgb.tiff": lambda image, path: image.convert("RGB").save(path),
    "rgba.png": lambda image, path: image.convert("RGBA").save(path),
    "palette.gif": Image.Image.save,
    "lossless.webp": lambda image, path: image.save(path, lossless=True),
    "16 bits.png": lambda image, path: Image.fromarray(np.uint16(image) * 257).save(path),
    "turned.png": turned,
    "transparent.png": ink_on_nothing,
    "twice the size.png": lambda image, path: image.resize((56, 56), 0).save(path),
    "misnamed.jpg": lambda image, path: image.save(path, "PNG"),
}


def write(folder, x, y, names):
    for i, (pixels, label) in enumerate(zip(x, y, strict=True)):
        name, save = list(WAYS_TO_SAVE.items())[i % len(WAYS_TO_SAVE)]
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        save(Image.fromarray(pixels[..., 0]), folder / names[label] / f"{i} é {name}")


@pytest.mark.parametrize("streams", [False, True])
def test_a_messy_folder_gives_the_clean_arrays(streams, tmp_path, monkeypatch):
    names = ["Zebra", "café au lait", "two words"]
    train, test = (X[:33], np.arange(33) % 3), (X[40:52], np.arange(12) % 2 + 1)
    write(tmp_path / "Train", *train, names)
    write(
        tmp_path / "TEST_set" / "TEST_set",
        *test,
        [unicodedata.normalize("NFD", name) for name in names],
    )
    for clutter in [".DS_Store", "Zebra/._0.png", "Zebra/Thumbs.db", ".git/a.png", "Zebra/a.txt"]:
        (tmp_path / "Train" / clutter).parent.mkdir(exist_ok=True)
        (tmp_path / "Train" / clutter).write_text("no image")
    monkeypatch.setattr(splits, "MAX_CACHED_BYTES", 0 if streams else 2**20)
    loaded = data.load(tmp_path)
    assert isinstance(loaded.train, splits.InMemory) != streams
    assert (loaded.class_names, loaded.is_held_out) == (tuple(names), False)
    assert as_set(*drain(loaded.train, (0, 0))) == as_set(*train)
    assert as_set(*drain(loaded.test)) == as_set(*test)
    assert "no images: 1," in loaded.notes[0]


def test_a_flat_folder_is_split_and_fitted_to_the_model(tmp_path):
    write(tmp_path, X[:22], np.arange(22) % 2, ["bus", "train"])
    (tmp_path / "keras-ordinal-results").mkdir()
    loaded = data.load(tmp_path, data.Wanted((12, 10, 3)))
    assert (loaded.class_names, loaded.is_held_out) == (("bus", "train"), True)
    assert drain(loaded.train)[0].shape == (18, 12, 10, 3)
    assert loaded.test.labels.tolist() == [0, 0, 1, 1]


def test_large_images_shrink_by_default():
    assert images.choose_shape(data.Wanted(), [(3000, 4000, 3)] * 2 + [(9, 9, 1)]) == (96, 128, 3)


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
