import csv
import itertools

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_ordinal as ko
from tests.helpers import normal, random_weights


@given(st.integers(1, 7), st.integers(0, 999))
def test_closest_agrees_with_trying_every_template(ranks, seed):
    weights = random_weights(ranks, 5, seed) ** 2
    weights /= weights.sum(axis=0)
    subsets = np.array(list(itertools.product([0, 1], repeat=ranks))[1:])
    distances = ((subsets / subsets.sum(1, keepdims=True))[:, :, None] - weights) ** 2
    nearest = subsets[distances.sum(axis=1).argmin(axis=0)]
    expected = ["w" + "".join(str(i + 1) for i in np.flatnonzero(subset)) for subset in nearest]
    assert ko.templates.closest(weights) == expected


def test_long_names_are_unambiguous():
    weights = np.zeros((1000, 3))
    weights[[0, 1], 0], weights[11, 1], weights[[0, 1, 2, 9, 998, 999], 2] = 1, 1, 1
    assert ko.templates.closest(weights) == ["w1-2", "w12", "w1-3,10,999-1000"]


def test_a_layer_s_weights_are_accepted():
    layer = ko.OrdinalPooling2D(kernel_initializer="min")
    layer.build((None, 2, 2, 2))
    assert (
        ko.templates.closest(layer.rank_weights) == ko.templates.closest(layer.kernel) == ["w4"] * 2
    )


@pytest.mark.parametrize("weights", [[0.5, 0.5], [[np.nan], [1]], [[0], [0]]])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="`weights`"):
        ko.templates.closest(weights)


def learn_max(logger, epochs=8):
    pooling = ko.OrdinalPooling2D(name="-pool")
    model, x = keras.Sequential([keras.Sequential([pooling])]), normal(8, 2, 2, 3)
    model.compile(keras.optimizers.Adam(0.1), "mse")
    model.fit(x, x.max(axis=(1, 2), keepdims=True), epochs=epochs, callbacks=[logger], verbose=0)


def test_the_logger_s_history_csv_and_tensorboard_agree(tmp_path):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    logger = ko.callbacks.TemplateLogger(tmp_path / "logs", tensorboard=True)
    learn_max(logger, epochs=20)
    history = logger.history["-pool"]
    assert (history[-1], logger.epochs) == ({"w1": 1.0}, list(range(20)))
    assert "w1" not in history[0]
    with (tmp_path / "logs" / "templates.csv").open() as file:
        rows = [
            (int(r["epoch"]), r["layer"], r["template"], float(r["share"]))
            for r in csv.DictReader(file)
        ]
    assert rows == [
        (i, "'-pool", *item) for i, shares in enumerate(history) for item in shares.items()
    ]
    events = EventAccumulator(str(tmp_path / "logs" / "templates")).Reload()
    last = events.Tensors("-pool/w1")[-1]
    assert (last.step, last.tensor_proto.float_val[0]) == (19, 1.0)


def test_a_second_run_keeps_the_first_one_s_rows(tmp_path):
    learn_max(ko.callbacks.TemplateLogger(tmp_path), epochs=1)
    header, *rows = (tmp_path / "templates.csv").read_text().splitlines()
    learn_max(ko.callbacks.TemplateLogger(tmp_path), epochs=1)
    assert (tmp_path / "templates.csv").read_text().splitlines() == [header, *rows, *rows]


def test_the_logger_writes_to_a_url_as_csv_logger_does(tmp_path, monkeypatch):  # tensorflow 48404
    files = pytest.importorskip("tensorflow").io.gfile
    monkeypatch.chdir(tmp_path)
    learn_max(ko.callbacks.TemplateLogger("ram://logs", tensorboard=True), epochs=2)
    assert not list(tmp_path.iterdir())
    learn_max(ko.callbacks.TemplateLogger("local"), epochs=2)
    with files.GFile("ram://logs/templates.csv", "rb") as file:
        assert file.read() == (tmp_path / "local" / "templates.csv").read_bytes()
    assert files.glob("ram://logs/templates/*tfevents*")


def test_the_logger_refuses_what_it_cannot_do():
    with pytest.raises(ValueError, match="log_dir"):
        ko.callbacks.TemplateLogger(tensorboard=True)
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="no ordinal layer"):
        model.fit(normal(2, 1), normal(2, 1), callbacks=[ko.callbacks.TemplateLogger()], verbose=0)
