"""Whatever Keras can `fit`: each score is the model's own `evaluate`, and every arm trains."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_ordinal as ko
from keras_ordinal.experiments import Comparison
from tests.experiments.helpers import compare, experiment, untouched
from tests.helpers import normal, only_on

N = 32
SIGNALS, FLAGS = normal(N, 6, 2), (normal(N, 3, seed=1) > 0).astype("float32")
TOKENS = np.random.default_rng(0).integers(1, 50, (N, 6)) * (
    np.arange(6) <= np.arange(N)[:, None] % 6
)
slow = pytest.mark.slow


def chain(shape, *stack, dtype=None, **options):
    model = keras.Sequential([keras.Input(shape, dtype=dtype), *stack])
    model.compile(**options)
    return model


def pooled(units, activation=None, steps=6, **options):
    stack = [layers.Dense(2), layers.GlobalAveragePooling1D(), layers.Dense(units, activation)]
    return chain((steps, 2), *stack, **options)


def myOverlap(y, output):  # Keras respells this name.
    return keras.ops.mean(y * output, axis=-1)


def regression():
    metrics = ["mae", keras.metrics.RootMeanSquaredError(), myOverlap, lambda y, p: y - p]
    model = pooled(1, loss="mse", metrics=metrics)
    model.layers[0].activity_regularizer = keras.regularizers.L2(0.1)
    return model, (SIGNALS, np.arange(N)[:, None] % 7 * 1.0), "root_mean_squared_error"


def multi_label():
    metrics = [keras.metrics.AUC(name="auc"), keras.metrics.F1Score()]
    return pooled(3, "sigmoid", loss="bce", metrics=metrics), (SIGNALS, FLAGS), "auc"


def weighted_soft_labels():
    model = pooled(3, "softmax", loss="categorical_crossentropy", weighted_metrics=["accuracy"])
    soft = (FLAGS + 1) / (FLAGS + 1).sum(axis=1, keepdims=True)
    return model, (SIGNALS, soft, np.arange(N) % 3 * 1.0), None


def segmentation():
    stack = [layers.MaxPooling2D(2), layers.UpSampling2D(2), layers.Dense(3, "softmax")]
    iou = keras.metrics.OneHotMeanIoU(3, name="iou")
    model = chain((4, 4, 1), *stack, loss="categorical_crossentropy", metrics=[iou])
    return model, (normal(N, 4, 4, 1), np.eye(3)[np.arange(N * 16).reshape(N, 4, 4) % 3]), "iou"


def several_inputs_and_outputs():
    inputs = {"signal": keras.Input((6, 2), name="signal"), "age": keras.Input((1,), name="age")}
    both = layers.concatenate([layers.GlobalMaxPooling1D()(inputs["signal"]), inputs["age"]])
    outputs = [layers.Dense(1, name="size")(both), layers.Dense(3, "sigmoid", name="flags")(both)]
    model = keras.Model(inputs, outputs)
    model.compile(loss=["mse", "bce"], loss_weights=(0.3, 1), metrics={"size": [myOverlap, "mae"]})
    return model, ({"signal": SIGNALS, "age": normal(N, 1)}, [normal(N, 1), FLAGS]), "size_mae"


def masked_tokens():
    stack = [layers.Embedding(50, 4, mask_zero=True), layers.GlobalAveragePooling1D()]
    model = chain((None,), *stack, layers.Dense(1, "sigmoid"), loss="binary_crossentropy")
    return model, (TOKENS, np.arange(N) % 2), None


def text():
    words = np.array([" ".join(f"w{token}" for token in row if token) for row in TOKENS], object)
    reader = layers.TextVectorization()
    reader.adapt(words)
    model, (_, y), _ = masked_tokens()
    return chain((), reader, *model.layers, dtype="string", loss=model.loss), (words, y), None


@pytest.mark.parametrize(
    "task",
    [
        regression,
        *(pytest.param(task, marks=slow) for task in (multi_label, weighted_soft_labels)),
        *(pytest.param(task, marks=slow) for task in (segmentation, several_inputs_and_outputs)),
        pytest.param(masked_tokens, marks=slow),
        pytest.param(text, marks=[slow, only_on("tensorflow")]),
    ],
)
def test_the_scores_are_the_model_s_own(task, tmp_path):
    model, part, metric = task()
    rivals = ["lse"] * (task is masked_tokens)
    out = tmp_path if task is regression else None
    found = compare(model, (part, part), metric=metric, rivals=rivals, keep=True, out=out)
    weights = {"sample_weight": part[2]} if part[2:] else {}
    for run, own in [(found.untouched, model), (found.runs["ordinal"][0], found.model)]:
        expected = own.evaluate(*part[:2], **weights, batch_size=1, return_dict=True, verbose=0)
        for name, value in expected.items():
            if not np.ndim(value):
                assert run.scores[name].mean() == pytest.approx(value, rel=1e-4, abs=1e-6)
    assert all(
        runs[0].history["val_loss"] != found.untouched.history["val_loss"]
        for runs in found.runs.values()
    )
    assert f"Ordinal's {metric or ('error' if task in (masked_tokens, text) else 'loss')}" in str(
        found
    )
    if out:
        assert Comparison.load(out).summary() == found.summary()


def test_blocks_show_the_luck_of_the_samples():
    """For a mean, leaving a block out gives that block's value. For its root, nearly so."""
    rmse = keras.metrics.RootMeanSquaredError(name="rmse")
    model, y = pooled(1, loss="mse", metrics=[rmse]), normal(N, 1, seed=2)
    scores = untouched(model, ((SIGNALS, y),) * 2).scores
    squares = (model.predict_on_batch(SIGNALS) - y).ravel() ** 2
    np.testing.assert_allclose(sorted(scores["loss"]), sorted(squares), atol=1e-4)
    assert scores["rmse"].std() == pytest.approx(squares.std() / 2 / squares.mean() ** 0.5, rel=0.1)


@slow
def test_bags_whose_size_changes_late_in_an_epoch():
    class Bags(keras.utils.PyDataset):
        def __len__(self):
            return 4

        def __getitem__(self, i):
            return SIGNALS[8 * i :][:8, : 6 if i < 3 else 4], FLAGS[8 * i :][:8]

    model = pooled(3, steps=None, loss="mse")
    found = compare(model, (Bags(), Bags()))
    losses = [model.test_on_batch(*Bags()[i]) for i in range(4)]
    assert found.untouched.scores["loss"].mean() == pytest.approx(np.mean(losses), rel=1e-5)


def with_a_backbone(frozen):
    x, other = keras.Input((6, 2)), keras.Input((3,))
    stack = [layers.Dense(2), layers.MaxPooling1D(name="inner"), layers.Dense(2)]
    backbone = keras.Sequential([*stack, layers.MaxPooling1D(name="last")], name="backbone")
    features = layers.GlobalAveragePooling1D(name="head")(backbone(x))
    # A branch that trains lies earlier in the model's list of layers, but not upstream.
    side = layers.Dense(2)(layers.Dense(2)(layers.Dense(2)(other)))
    model = keras.Model([x, other], layers.Dense(3)(features + side))
    backbone.trainable = not frozen
    model.compile(loss="mse")
    return model


@pytest.mark.parametrize(
    ("frozen", "chosen", "expected"),
    [
        (False, None, ["inner", "last", "head"]),
        (True, None, ["last", "head"]),
        (True, "backbone", ["inner", "last"]),
    ],
)
def test_which_poolings_are_converted(frozen, chosen, expected):
    found = experiment(with_a_backbone(frozen), ([SIGNALS, FLAGS], FLAGS), layers=chosen)
    assert [layer.name for layer in ko.ordinal_layers(found.arms.build("ordinal", 0))] == expected
    assert ("left classic: 'inner'" in "".join(found.notes)) == (frozen and not chosen)
