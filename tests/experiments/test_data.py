"""Data as people keep it."""

import unicodedata

import keras
import numpy as np
import pytest
from PIL import Image

from keras_ordinal.experiments import data
from keras_ordinal.experiments.data import images, preprocessing, splits
from tests.experiments.helpers import FEW, TEST, TRAIN, Batches, as_set, drain

X, Y = FEW[0]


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
    moved = preprocessing.augment(x, True, 2, np.random.RandomState(0))
    rows, columns = np.nonzero(moved == 2)[1:3]
    assert {*zip(rows, columns, strict=True)} == {(i + 1, j + 1) for i, j in np.ndindex(5, 5)}
    assert {*(np.nonzero(moved == 1)[2] - columns)} == {-1, 1}


@pytest.mark.parametrize(
    ("scaling", "name"), [("signed", "mobilenet"), ("imagenet", "densenet"), ("caffe", "resnet")]
)
def test_scalings_are_those_of_keras_s_applications(scaling, name):
    x = np.random.default_rng(0).integers(0, 256, (2, 4, 4, 3)).astype("uint8")
    expected = getattr(keras.applications, name).preprocess_input(x.astype("float32"))
    np.testing.assert_allclose(preprocessing.scale(x, scaling), expected, atol=1e-4)


@pytest.mark.parametrize("y", [Y[:, None], Y.astype("float32"), np.eye(10)[Y]])
def test_forms_of_labels_and_a_missing_channel_axis(y, tmp_path):
    np.savez(tmp_path / "d.npz", x_train=X[..., 0], y_train=y, x_test=X[..., 0], y_test=y)
    loaded = data.load(tmp_path / "d.npz", data.Wanted([(28, 28, 1)]))
    assert loaded.shape == (28, 28, 1)
    assert loaded.test.fingerprint == data.load(FEW).train.fingerprint


@pytest.mark.parametrize("wrap", [lambda pair: pair, lambda pair: Batches(*pair)])
def test_a_held_out_fifth_ignores_order_and_shares_no_copies(wrap):
    x, y = np.concatenate([X, X]), np.concatenate([Y, Y])
    loaded, backwards = data.load(wrap((x, y))), data.load(wrap((x[::-1], y[::-1])))
    train, test = drain(loaded.train), drain(loaded.test)
    assert sorted(as_set(*train) + as_set(*test)) == as_set(x, y)
    assert 50 < loaded.test.count < 110
    assert not {*map(bytes, train[0])} & {*map(bytes, test[0])}
    assert as_set(*drain(backwards.test)) == as_set(*test)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (((X, Y[:5]), FEW[1]), "200 and 5"),
        (((X * np.nan, Y), FEW[1]), "NaN"),
        (((X, Y.astype(str)), (X, np.full(200, "x"))), "lacks"),
        ((X[:1], Y[:1]), "too few"),
        (Batches(X, Y, noise=1), "other samples on each pass"),
        ((Batches(X, Y), FEW[1]), "two of them"),
        (3, "`data` must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data(source, message):
    with pytest.raises(ValueError, match=message):
        data.load(source)


def test_pipelines_are_told_apart_and_a_leak_is_named():
    test = Batches(X[:30], Y[:30])
    loaded, other = (data.load((Batches(x, Y, 8), test)) for x in (X, 255 - X))
    assert (loaded.train.batch_size, other.notes) == (8, [])
    assert loaded.train.fingerprint != other.train.fingerprint
    assert "30 of the 30" in loaded.notes[0]


def test_tf_data_with_or_without_batches():
    tf = pytest.importorskip("tensorflow")
    samples = tf.data.Dataset.from_tensor_slices((X, Y))
    loaded = data.load((samples.shuffle(200).batch(8), samples.take(30).shuffle(30)))
    assert as_set(*drain(loaded.train)) == as_set(X, Y)
    assert as_set(*drain(loaded.test)) == as_set(X[:30], Y[:30])
    maps = data.load(samples.map(lambda x, y: (x, x)), data.Wanted([(28, 28, 1)]))
    assert maps.train.shapes == [(28, 28, 1)] * 2
    for source, message in [(samples.repeat(), "repeat"), (samples.map(lambda x, y: x), "targets")]:
        with pytest.raises(ValueError, match=message):
            data.load(source)


def test_a_data_loader():
    torch = pytest.importorskip("torch")
    samples = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    loaded = data.load([torch.utils.data.DataLoader(samples, 16, shuffle=True)] * 2)
    assert as_set(*drain(loaded.train)) == as_set(*drain(loaded.test)) == as_set(X, Y)


def test_an_npz_with_other_names_and_text_labels(tmp_path):
    names = np.array(["one", "zero"])
    arrays = {"X_train": X, "Y_train": names[1 - Y % 2], "x_val": X[:9], "classes": names}
    np.savez(tmp_path / "d.npz", **arrays, val_labels=names[1 - Y[:9] % 2].astype("S"))
    loaded = data.load(tmp_path / "d.npz")
    assert (loaded.class_names, loaded.is_held_out) == (["one", "zero"], False)
    assert as_set(*drain(loaded.test)) == as_set(X[:9], 1 - Y[:9] % 2)
    assert "Arrays not used: ['classes']." in loaded.notes


def test_names_without_tensorflow_datasets(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    monkeypatch.setattr(keras.datasets.mnist, "load_data", lambda: [(x[..., 0], y) for x, y in FEW])
    assert data.load("mnist").test.fingerprint == data.load(FEW).test.fingerprint
    with pytest.raises(ValueError, match="need TensorFlow"):
        data.load("svhn_cropped")


def turned(image, path):
    """With a rotation, and a resolution that is text where a number belongs."""
    tags = b"\x01\x12\0\3\0\0\0\1\0\6\0\0" + b"\x01\x1a\0\2\0\0\0\3" + b"72\0\0"
    image.save(path, exif=b"Exif\0\0MM\0*\0\0\0\x08\0\2" + tags + bytes(4))


def light_on_nothing(image, path):
    Image.merge("RGBA", [image] * 4).save(path)


WAYS_TO_SAVE = {
    "plain.png": Image.Image.save,
    "UPPER CASE.BMP": Image.Image.save,
    "rgb.tiff": lambda image, path: image.convert("RGB").save(path),
    "rgba.png": lambda image, path: image.convert("RGBA").save(path),
    "palette.gif": Image.Image.save,
    "lossless.webp": lambda image, path: image.save(path, lossless=True),
    "16 bits.png": lambda image, path: Image.fromarray(np.uint16(image) * 257).save(path),
    "turned.png": turned,
    "transparent.png": light_on_nothing,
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
    assert (loaded.class_names, loaded.is_held_out) == (names, False)
    assert as_set(*drain(loaded.train, (0, 0))) == as_set(*train)
    assert as_set(*drain(loaded.test)) == as_set(*test)
    assert "no images: 1," in str(loaded.notes)


def test_a_flat_folder_is_split_and_fitted_to_the_model(tmp_path):
    write(tmp_path, X[:22], np.arange(22) % 2, ["bus", "train"])
    (tmp_path / "keras-ordinal-results").mkdir()
    loaded = data.load(tmp_path, data.Wanted([(12, 10, 3)]))
    assert (loaded.class_names, loaded.is_held_out) == (["bus", "train"], True)
    assert drain(loaded.train)[0].shape == (18, 12, 10, 3)
    assert loaded.test.labels.tolist() == [0, 0, 1, 1]


def test_large_images_shrink_by_default():
    assert images.choose_shape(data.Wanted(), [(3000, 4000, 3)] * 2 + [(9, 9, 1)]) == (96, 128, 3)


def lay_out(root, *paths):
    """Write a different image at each path."""
    for path, pixels in zip(paths, X, strict=False):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[..., 0]).save(root / path)


def classes_in(*folders):
    return [f"{folder}/{name}/{i}.png" for folder in folders for name in "ab" for i in range(5)]


@pytest.mark.parametrize(
    ("paths", "test", "unused"),
    [
        (classes_in("trainingSet", "testSet"), "testSet", None),
        (classes_in("train", "eval"), "eval", None),
        (classes_in("train", "dev"), "dev", None),
        (classes_in("train", "aug_train"), None, "aug_train"),
        (classes_in("train", "test", "val"), "test", "val"),
        ([*classes_in("train", "valid"), "test/0.png"], "valid", "test"),
        ([*classes_in("train", "valid"), "test/unknown/0.png"], "valid", "test"),
    ],
)
def test_splits_are_used_or_named(paths, test, unused, tmp_path):
    lay_out(tmp_path, *paths)
    loaded = data.load(tmp_path)
    own = {bytes(x) for path, x in zip(paths, X, strict=False) if path.startswith(test or "train")}
    assert (loaded.class_names, loaded.is_held_out) == (["a", "b"], not test)
    assert {*map(bytes, drain(loaded.test)[0])} <= own
    assert loaded.notes[1:] == [f"Folders not used: ['{unused}']."] * bool(unused)


@pytest.mark.parametrize(
    "paths",
    [["train/cat.0.png", "train/dog.0.png", "test1/1.png"], classes_in("learn", "holdout")],
)
def test_splits_never_become_classes(paths, tmp_path):
    lay_out(tmp_path, *paths)
    with pytest.raises(ValueError, match="classes or splits"):
        data.load(tmp_path)


@pytest.mark.parametrize(("mode", "channels"), [("rgb", 3), ("grayscale", 1), ("rgba", 4)])
def test_pixels_are_those_of_keras_s_reader(mode, channels, tmp_path):
    pytest.importorskip("tensorflow")
    noise = np.random.default_rng(0).integers(256, size=(20, 13, 4), dtype="uint8")
    (tmp_path / "a").mkdir()
    turned(Image.fromarray(noise), tmp_path / "a" / "0.png")
    ((expected,),) = keras.utils.image_dataset_from_directory(
        tmp_path, None, color_mode=mode, image_size=(7, 29), verbose=False
    )
    pixels = images.read(tmp_path / "a" / "0.png", channels == 4).pixels
    np.testing.assert_allclose(images.fit(pixels, (7, 29, channels), False), expected, atol=1.6)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda x: np.uint16(x) * 16, "12 bits or fewer"),
        (np.uint16, "12 bits or fewer"),
        (lambda x: np.dstack([0 * x, x]), "Transparency is dropped"),
    ],
)
def test_images_that_reading_would_wipe_out(convert, message, tmp_path):
    for i, pixels in enumerate(X[:10, ..., 0]):
        (tmp_path / "ab"[i % 2]).mkdir(exist_ok=True)
        Image.fromarray(convert(pixels)).save(tmp_path / "ab"[i % 2] / f"{i}.png")
    with pytest.raises(ValueError, match=message):
        data.load(tmp_path)


def test_a_phone_s_photos(tmp_path, monkeypatch):
    lay_out(tmp_path, *classes_in("."))
    turned(Image.new("L", (30, 20), 50), tmp_path / "a" / "turned.jpg")
    Image.new("L", (16320, 12240), 99).save(tmp_path / "b" / "200 megapixels.jpg")
    limit, loaded = Image.MAX_IMAGE_PIXELS, data.load(tmp_path)
    assert {50, 99} <= {x.mean() for part in (loaded.train, loaded.test) for x in drain(part)[0]}
    assert loaded.notes == ["Images whose EXIF rotation is ignored, as in Keras: 1."]
    assert limit == Image.MAX_IMAGE_PIXELS
    monkeypatch.setattr(images, "MAX_PIXELS", 10**8)
    with pytest.raises(ValueError, match=r"megapixels\.jpg.*limit"):
        data.load(tmp_path)
