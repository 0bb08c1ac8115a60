import keras
import numpy as np
import pytest
from keras import layers

import keras_ordinal as ko
from tests.helpers import assert_close, normal, only_on, to_numpy

IMAGE = (8, 8, 2)


def convert(model, x=None, **options):
    """Convert, and check all that every conversion promises."""
    x = normal(2, *model.input_shape[1:]) if x is None else x
    config, expected = model.to_json(), model.predict_on_batch(x)
    trainable = [weight.trainable for weight in model.weights]
    converted = ko.convert(model, **options)
    keras.tree.map_structure(assert_close, converted.predict_on_batch(x), expected)
    assert not converted.compiled
    assert not {id(w) for w in converted.weights} & {id(w) for w in model.weights}
    assert (model.to_json(), [weight.trainable for weight in model.weights]) == (config, trainable)
    assert {layer.name for layer in model.layers} <= {layer.name for layer in converted.layers}
    return converted


def names(model):
    return [layer.name for layer in ko.ordinal_layers(model)]


def sequential(shape, *stack, **options):
    return keras.Sequential([keras.Input(shape), *stack], **options)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_every_kind_of_pooling(axes):
    x = keras.Input((*(4,) * axes, 4))
    outputs = {
        "max": getattr(layers, f"MaxPooling{axes}D")(2, 3, "same")(x),
        "average": getattr(layers, f"AveragePooling{axes}D")(2, data_format="channels_first")(x),
        "global max": getattr(layers, f"GlobalMaxPooling{axes}D")(keepdims=True)(x[..., :2]),
        "global average": getattr(layers, f"GlobalAveragePooling{axes}D")()(x * 2),
    }
    model = keras.Model(x, outputs)
    model.compile("adam", "mse")
    assert len(names(convert(model, num_ranks=3))) == 4


def test_nested_and_shared():  # keras 21120
    inner = sequential(IMAGE, layers.Conv2D(2, 1), layers.MaxPooling2D(name="deep"))
    middle = keras.Model(x := keras.Input(IMAGE), inner(x))
    shared = layers.AveragePooling2D(2, name="shared")
    x = keras.Input(IMAGE)
    wider = layers.Conv2D(5, 1)(x)
    converted = convert(keras.Model(x, [shared(middle(x)), shared(x), shared(wider)]))
    assert sorted(names(converted)) == ["deep", "shared", "shared_2"]


def test_a_nested_model_shared_between_sizes():
    tower = sequential((None, None, 2), layers.Conv2D(2, 1), layers.GlobalAveragePooling2D())
    x = keras.Input(IMAGE)
    converted = convert(keras.Model(x, tower(x) + tower(x[:, :4])))
    assert [layer.num_ranks for layer in ko.ordinal_layers(converted)] == [64]
    assert len(converted.weights) == 3


def test_new_kernels_train_in_a_frozen_backbone_and_nothing_else_there_does(tmp_path):
    backbone = sequential(
        IMAGE, layers.Conv2D(2, 1), layers.BatchNormalization(), layers.MaxPooling2D()
    )
    backbone.trainable = False
    head = layers.Dense(1)
    model = sequential(IMAGE, backbone, layers.Flatten(), head)
    head.bias.trainable = False
    converted = convert(model)
    converted.compile("adam", "mse")
    before = [to_numpy(weight.value).copy() for weight in converted.weights]
    converted.fit(normal(8, *IMAGE), normal(8, 1) - 9, epochs=2, verbose=0)
    moved = [
        w for w, old in zip(converted.weights, before, strict=True) if (w.numpy() != old).any()
    ]
    expected = [ko.ordinal_layers(converted)[0].kernel, converted.layers[-1].kernel]
    assert list(map(id, moved)) == list(map(id, expected))
    converted.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    assert [tuple(w.shape) for w in reloaded.layers[0].trainable_weights] == [(4, 2)]


def test_chosen_layers():
    block = sequential(IMAGE, layers.MaxPooling2D(name="a"), name="block")
    model = sequential(IMAGE, block, layers.MaxPooling2D(name="b"), layers.MaxPooling2D(name="c"))
    assert names(convert(model, layers="b")) == ["b"]
    assert names(ko.convert(model, ["block", model.layers[-1]])) == ["a", "c"]
    with pytest.raises(ValueError, match=r"\['a', 'b', 'c'\].*'d'"):
        ko.convert(model, ["d"])


def test_unknown_size():
    backbone = sequential(
        (None, None, 2), layers.MaxPooling2D(name="a"), layers.GlobalMaxPooling2D(name="b")
    )
    model, x = sequential((None, None, 2), backbone), normal(2, *IMAGE)
    with pytest.warns(UserWarning, match="'b'.*`input_shape`"):
        assert names(convert(model, x)) == ["a"]
    assert names(convert(model, x, input_shape=IMAGE)) == ["a", "b"]
    with pytest.raises(ValueError, match=r"`input_shape` must be like \(None, None, 2\)"):
        ko.convert(model, input_shape=(1, *IMAGE))


def test_an_unbuilt_model_needs_an_input_shape():
    model = keras.Sequential([layers.Conv2D(2, 1), layers.MaxPooling2D()])
    with pytest.raises(ValueError, match="not built"):
        ko.convert(model)
    assert ko.convert(model, input_shape=IMAGE).output_shape == (None, 4, 4, 2)


def test_a_masked_global_max_stays():
    tokens = keras.Input((4,), dtype="int32")
    x = layers.Embedding(9, 2, mask_zero=True)(tokens)
    outputs = [
        layers.GlobalAveragePooling1D(name="average")(x),
        layers.GlobalMaxPooling1D(name="masked")(x),
        sequential((4, 2), layers.GlobalMaxPooling1D(name="nested"))(x),
        layers.GlobalMaxPooling1D(name="unmasked")(layers.Conv1D(2, 1)(x)),
    ]
    with pytest.warns(UserWarning, match="mask") as caught:
        converted = convert(keras.Model(tokens, outputs), np.int32([[3, 1, 0, 0], [4, 1, 5, 8]]))
    assert sorted(names(converted)) == ["average", "unmasked"]
    assert sum("Left '" in str(warning.message) for warning in caught) == 2


def test_time_distributed():
    frame = sequential((4, 4, 2), layers.Conv2D(2, 1), layers.GlobalMaxPooling2D(name="b"))
    stack = [layers.TimeDistributed(inner) for inner in (layers.MaxPooling2D(name="a"), frame)]
    assert names(convert(sequential((3, *IMAGE), *stack))) == ["a", "b"]


class Block(keras.Model):
    def __init__(self, ordinal=False, **options):
        super().__init__(**options)
        pooling = ko.OrdinalPooling2D if ordinal else layers.MaxPooling2D
        self.parts = [layers.Conv2D(2, 1), pooling(name="deep")]

    def call(self, x):
        return self.parts[1](self.parts[0](x))


def test_subclassed_models_stay():
    with pytest.warns(UserWarning, match="'block'.*constructor"):
        assert names(
            convert(sequential(IMAGE, Block(name="block"), layers.MaxPooling2D(name="a")))
        ) == ["a"]
    with pytest.raises(ValueError, match="subclassed"):
        ko.convert(Block())


def test_adaptive_pooling_stays():
    model = sequential(
        IMAGE, layers.MaxPooling2D(), layers.AdaptiveMaxPooling2D(2, name="adaptive")
    )
    with pytest.warns(UserWarning, match="'adaptive'"):
        assert len(names(convert(model))) == 1


def test_converting_nothing_raises():
    with pytest.raises(ValueError, match="no max or average pooling"):
        ko.convert(sequential(IMAGE, layers.Dense(1)))
    with pytest.raises(ValueError, match=r"Converted nothing.*unknown size"):
        ko.convert(sequential((None, 2), layers.GlobalMaxPooling1D()))


def test_layers_with_functions_and_derived_state():
    normalization = layers.Normalization()
    normalization.adapt(3 + 2 * normal(9, *IMAGE))
    stack = [
        normalization,
        layers.Lambda(lambda x: keras.ops.abs(x), output_shape=lambda shape: shape),
        layers.Conv2D(2, 1, activation=lambda x: x * x),
        layers.MaxPooling2D(),
    ]
    assert len(names(convert(sequential(IMAGE, *stack)))) == 1


def test_an_adapted_vocabulary_is_kept():
    pytest.importorskip("tensorflow")
    lookup = layers.IntegerLookup()
    lookup.adapt([5, 7, 7, 9])
    stack = [lookup, layers.Embedding(4, 2), layers.GlobalAveragePooling1D()]
    model, x = keras.Sequential([keras.Input((2,), dtype="int64"), *stack]), np.array([[9, 7]])
    assert_close(ko.convert(model)(x), to_numpy(model(x)))


@only_on("tensorflow", "jax")  # On PyTorch, Keras draws them from the global generator.
def test_dropout_draws_the_same_masks():
    model, x = sequential(IMAGE, layers.Dropout(0.5), layers.MaxPooling2D()), normal(2, *IMAGE)
    converted = ko.convert(model)
    assert_close(converted(x, training=True), to_numpy(model(x, training=True)))


def test_a_functional_subclass_keeps_its_methods():
    class Custom(keras.Model):
        def describe(self):
            return self.name

    model = Custom(x := keras.Input(IMAGE), layers.MaxPooling2D()(x), name="mine")
    assert convert(model).describe() == "mine"


def test_ordinal_layers_looks_inside_custom_layers():
    class Holder(keras.Layer):
        def __init__(self):
            super().__init__()
            self.parts = {"inner": Block(ordinal=True)}

    assert names(Holder()) == ["deep"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "poolings"), [("ResNet50", 2), ("InceptionV3", 14), ("EfficientNetB0", 17)]
)
@pytest.mark.parametrize("headless", [False, True])
def test_applications(name, poolings, headless):
    options = {"include_top": False, "pooling": "avg"} if headless else {"input_shape": (96, 96, 3)}
    model = getattr(keras.applications, name)(weights=None, **options)
    model.trainable = not headless
    converted = convert(model, 100 * normal(1, 96, 96, 3))
    assert len(names(converted)) == poolings
    assert len(converted.trainable_weights) == len(model.trainable_weights) + poolings
    # Untrained outputs can be nearly constant, so compare what the last pooling gives too.
    x, last = 100 * normal(1, 96, 96, 3), names(converted)[-1]
    ours, theirs = (
        to_numpy(keras.Model(m.input, m.get_layer(last).output)(x)) for m in (converted, model)
    )
    assert_close(ours / np.abs(theirs).max(), theirs / np.abs(theirs).max(), 1e-4)
