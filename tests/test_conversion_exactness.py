"""`convert` never harms a model or silently changes it."""

import random

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_ordinal as ko
from keras_ordinal import conversion
from keras_ordinal.conversion import converter
from tests.helpers import BACKEND, assert_close, normal, only_on, to_numpy
from tests.test_conversion import IMAGE, convert, names, sequential

pytestmark = pytest.mark.filterwarnings(
    "error::keras_ordinal.conversion.converter.UncheckedWarning",
    "error::keras_ordinal.conversion.converter.PoolingLeftWarning",
)
TOKENS = np.int32([[3, 1, 4, 0, 0, 0], [4, 1, 5, 8, 2, 6]])


def values(model):
    return [to_numpy(variable.value).tolist() for variable in model.variables]


def train(model, x, steps=1):
    model.compile(keras.optimizers.SGD(0.1), "mse")
    for _ in range(steps):
        model.train_on_batch(x, normal(len(x), *model.outputs[0].shape[1:], seed=1))


def reloaded(model, folder, **custom):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras", custom_objects=custom)


def test_the_source_outlives_its_copy_s_predict_and_fit():
    stack = [layers.Conv2D(2, 1), layers.BatchNormalization(), layers.Dropout(0.5)]
    model, x = sequential(IMAGE, *stack, layers.MaxPooling2D()), normal(2, *IMAGE)
    train(model, x)
    before, converted = values(model), ko.convert(model)
    predicted = converted.predict(x, verbose=0)
    train(converted, x)
    assert_close(model.predict(x, verbose=0), predicted)
    assert values(model) == before != values(converted)


def test_a_mask_from_a_nested_model_is_seen():
    tokens = keras.Input((6,), dtype="int32")
    embed = keras.Model(tokens, layers.Embedding(9, 4, mask_zero=True)(tokens))
    x = layers.Dense(4)(embed(tokens := keras.Input((6,), dtype="int32")))
    poolings = [layers.GlobalMaxPooling1D(name="max"), layers.GlobalAveragePooling1D(name="mean")]
    model = keras.Model(tokens, [pooling(x) for pooling in poolings])
    with pytest.warns(UserWarning, match="'max'.*mask"):
        assert names(convert(model, TOKENS, sample=TOKENS[1:])) == ["mean"]


def test_a_stateful_layer_keeps_its_state_in_both_models():
    gru = layers.GRU(3, stateful=True, return_sequences=True)
    model = keras.Sequential([keras.Input(batch_shape=(3, 4, 2)), gru, layers.MaxPooling1D()])
    model(x := normal(3, 4, 2))
    state, converted = values(model), ko.convert(model)
    assert values(model) == state
    assert_close(converted(x), to_numpy(model(x)))


class Scale(keras.Layer):
    """Its config knows nothing of `factor`."""

    factor = 1.0

    def call(self, x):
        return self.factor * x

    def compute_output_shape(self, shape):
        return shape


def test_an_attribute_set_after_construction_is_kept():
    model = sequential(IMAGE, scale := Scale(), layers.MaxPooling2D())
    scale.factor = 3.0
    convert(model)


def test_the_check_leaves_no_trace():
    class Noisy(Scale):
        def call(self, x):
            self.count += 1
            self.seen.append(x.shape)
            return x + keras.random.normal((), seed=self.seeds) + np.random.rand() + random.random()

    noisy = Noisy()
    noisy.count, noisy.seen, noisy.seeds = 0, [], keras.random.SeedGenerator(1)
    model = sequential(IMAGE, noisy, layers.MaxPooling2D())

    def state():
        generators = random.getstate(), np.random.get_state()[1:3][0].tolist()
        return generators, np.random.get_state()[2], values(model), sorted(vars(noisy))

    before, copy = state(), ko.convert(model).layers[0]
    assert state() == before
    assert (noisy.count, list(noisy.seen), copy.count, list(copy.seen)) == (0, [], 0, [])


@pytest.mark.parametrize("hide", ["where", "infinity", "add"])
def test_hidden_cells_leave_a_max_pooling(hide):
    x, mask = keras.Input((6, 2)), keras.Input((6, 1), dtype="float32" if hide == "add" else "bool")
    if hide == "add":
        hidden = x + (1 - mask) * -1e4
    else:
        hidden = ops.where(mask, x, -1e9 if hide == "where" else -np.inf)
    outputs = [layers.GlobalMaxPooling1D(name="a")(hidden), layers.MaxPooling1D(name="b")(x)]
    unpadded = [normal(2, 6, 2), np.ones((2, 6, 1), mask.dtype)]
    with pytest.warns(UserWarning, match="'a'.*hidden.*real mask.*mask_zero"):
        assert names(ko.convert(keras.Model([x, mask], outputs), sample=unpadded)) == ["b"]


def test_silence_in_decibels_hides_no_cells():
    x = keras.Input((16, 2))
    decibels = 20 * ops.log10(ops.abs(x) + 1e-10)
    assert names(ko.convert(keras.Model(x, layers.MaxPooling1D(name="a")(decibels)))) == ["a"]


@only_on("jax")
def test_a_rematerialized_model_stays_so():
    with keras.RematScope(mode="full"):
        model = sequential(IMAGE, layers.Conv2D(2, 1), layers.MaxPooling2D())
    converted, x = ko.convert(model), normal(2, *IMAGE)
    assert converted._remat_mode == model._remat_mode
    assert_close(converted(x), model(x))


def test_lora_trains(tmp_path):  # peft 1402
    adapted = [layers.Conv2D(2, 1), layers.Dense(2)]
    model, x = sequential(IMAGE, adapted[0], layers.MaxPooling2D(), adapted[1]), normal(2, *IMAGE)
    for layer in adapted:
        layer.enable_lora(1)
    converted = convert(model)
    train(converted, x)
    for old in adapted:
        new = converted.get_layer(old.name)
        assert to_numpy(new.lora_kernel_b.value).any()
        assert not to_numpy(old.lora_kernel_b.value).any()
        assert len(new.trainable_weights) == len(old.trainable_weights)
    assert_close(reloaded(converted, tmp_path)(x), to_numpy(converted(x)))


class Decoder(Scale):
    def __init__(self, borrow):
        super().__init__()
        self.borrow = borrow

    def call(self, x):
        borrowed = self.borrow.kernel if isinstance(self.borrow, keras.Layer) else self.borrow
        return ops.matmul(x, ops.transpose(borrowed))


def read_global(x):
    return ops.matmul(x, ops.transpose(GLOBAL_ENCODER.kernel))


GLOBAL_ENCODER = None


@pytest.mark.parametrize("tie", ["layer", "weight", "closure", "global", "argument"])
def test_a_borrowed_kernel_stays_tied(tie, monkeypatch):  # keras 10485
    encoder, x = layers.Dense(2), keras.Input((4, 2))
    monkeypatch.setitem(globals(), "GLOBAL_ENCODER", encoder)
    code = layers.MaxPooling1D()(encoder(x))
    decode = {
        "layer": Decoder(encoder),
        "weight": Decoder(encoder.kernel),
        "closure": layers.Lambda(lambda x: ops.matmul(x, encoder.kernel), (2, 2)),
        "global": layers.Lambda(read_global, (2, 2)),
        "argument": lambda x: ops.matmul(x, encoder.kernel),
    }[tie]
    model, x = keras.Model(x, decode(code)), normal(2, 4, 2)
    converted, expected = ko.convert(model), to_numpy(model(x))
    assert len(converted.weights) == 3
    kernel = converted.get_layer(encoder.name).kernel
    kernel.assign(2 * kernel.numpy())
    assert_close(converted(x), 4 * expected)
    assert_close(model(x), expected)


def test_grad_cam_s_layers_are_those_of_the_graph():  # keras-io 1903
    stack = [layers.Conv2D(2, 1, name="conv"), layers.MaxPooling2D(), layers.Flatten()]
    model, x = sequential(IMAGE, *stack, layers.Dense(1)), normal(1, *IMAGE)

    def gradient(model):
        maps = model.get_layer("conv").output
        if BACKEND == "jax":
            import jax

            head = keras.Model(maps, model.outputs[0])
            return jax.grad(lambda maps: head(maps).sum())(model.get_layer("conv")(x))
        both = keras.Model(model.inputs[0], [maps, model.outputs[0]])
        if BACKEND == "torch":
            import torch

            maps, score = both(x)
            return torch.autograd.grad(score.sum(), maps)[0]
        import tensorflow as tf

        with tf.GradientTape() as tape:
            maps, score = both(x)
        return tape.gradient(score, maps)

    assert_close(gradient(ko.convert(model)), to_numpy(gradient(model)))


@pytest.mark.parametrize("as_dict", [False, True])
def test_input_shapes_are_matched_by_name(as_dict):
    x = {name: keras.Input((None, None, 2), name=name) for name in ("rgb", "depth")}
    outputs = [layers.GlobalMaxPooling2D()(one) for one in x.values()]
    model = keras.Model(x if as_dict else list(x.values()), outputs)
    shapes = {"rgb": (4, 4, 2), "depth": (2, 2, 2)}
    assert {x.name: x.shape[1:] for x in ko.convert(model, input_shape=shapes).inputs} == shapes
    with pytest.raises(ValueError, match=r"'rgb'.*Received: \['red'\]"):
        ko.convert(model, input_shape={"red": (4, 4, 2)})


def test_num_ranks_applies_to_a_window_that_covers_its_map():
    model = sequential(IMAGE, layers.AveragePooling2D(2), layers.AveragePooling2D(4))
    kernels = ko.templates.kernels(convert(model, num_ranks=8))
    assert [len(kernel) for kernel in kernels.values()] == [4, 8]


def test_a_layer_unfrozen_in_a_frozen_backbone_still_trains():
    backbone = sequential(IMAGE, layers.Conv2D(2, 1), layers.Conv2D(3, 1), layers.MaxPooling2D())
    backbone.trainable = False
    backbone.layers[1].trainable = True
    assert len(ko.convert(sequential(IMAGE, backbone)).trainable_weights) == 3
    assert len(ko.convert(backbone).trainable_weights) == 1
    assert not conversion.copy_model(backbone).trainable


class Net(keras.Model):
    """Its constructor makes its graph, so its config has no place for other poolings."""

    def __init__(self, width=2, **options):
        x = keras.Input(IMAGE)
        conv, pooling = layers.Conv2D(width, 1), layers.MaxPooling2D()
        maps = pooling(conv(x))
        super().__init__(x, layers.Flatten()(maps), **options)
        self.conv, self.pooling, self.maps = conv, pooling, maps

    def get_config(self):
        return {"width": self.conv.filters, "name": self.name}

    def features(self, x):
        return keras.Model(self.input, self.maps)(x)


def test_a_model_that_makes_its_own_graph_keeps_its_class_and_reloads(tmp_path):
    converted, x = ko.convert(Net(3)), normal(2, *IMAGE)
    train(converted, x)
    loaded = reloaded(converted, tmp_path, Net=Net)
    assert isinstance(loaded, Net)
    assert ko.ordinal_layers(loaded) == [loaded.pooling]
    assert_close(loaded.features(x), to_numpy(converted.pooling(converted.conv(x))))


@pytest.mark.slow
def test_a_keras_hub_classifier_keeps_its_preprocessor(tmp_path, monkeypatch):  # keras-hub 596
    from keras.src import backend
    from keras.src.backend.common import masking

    # KerasHub 0.32 imports these from where Keras 3.16 no longer has them.
    for name in ("get_keras_mask", "set_keras_mask"):
        monkeypatch.setattr(backend, name, getattr(masking, name), raising=False)
    hub = pytest.importorskip("keras_hub")
    backbone = hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    resize = hub.layers.ResNetImageConverter(image_size=(16, 16), scale=1 / 255)
    preprocessor = hub.models.ResNetImageClassifierPreprocessor(resize)
    model = hub.models.ResNetImageClassifier(backbone, 3, preprocessor)
    x = np.random.default_rng(0).uniform(0, 255, (2, 20, 20, 3)).astype("float32")
    converted = ko.convert(model, sample=x)
    assert len(names(converted)) == 2
    assert_close(converted.predict(x, verbose=0), model.predict(x, verbose=0))
    converted.compile(keras.optimizers.Adam(0.01))
    converted.fit(x, np.arange(2), verbose=0)
    loaded = reloaded(converted, tmp_path)
    assert len(names(loaded)) == 2
    assert_close(loaded.predict(x, verbose=0), converted.predict(x, verbose=0))


def test_the_first_layer_that_differs_is_named():
    class ByIdentity(Scale):
        def call(self, x):
            return x * factors.get(id(self), 1.0)

    stack = [layers.MaxPooling2D(), ByIdentity(name="odd"), layers.Dense(2, "tanh")]
    factors = {id(stack[1]): 1.05}
    with pytest.raises(ValueError, match="first layer to differ is 'odd'"):
        ko.convert(sequential(IMAGE, *stack, layers.Rescaling(0.0)))


def test_a_layer_that_still_reads_the_source_s_weights_is_named():
    class Reader(Scale):
        def call(self, x):
            return ops.matmul(x, encoder.kernel)

    encoder = layers.Dense(2)
    with pytest.raises(ValueError, match="first layer to differ is 'reader'"):
        ko.convert(sequential(IMAGE, encoder, layers.MaxPooling2D(), Reader(name="reader")))


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
def test_a_wrong_pooling_is_named_and_a_right_one_passes_at_any_scale(scale, monkeypatch):
    model = sequential(IMAGE, layers.Rescaling(scale), layers.MaxPooling2D(name="pool"))
    ko.convert(model)
    monkeypatch.setattr(converter, "replacement", lambda *_: ko.OrdinalPooling2D())
    with pytest.raises(ValueError, match="first layer to differ is 'pool'"):
        ko.convert(model)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_half_precision_and_rounding_that_grows_are_no_alarm(policy):
    stack = [layers.AveragePooling2D(3, 1, dtype=policy), layers.Rescaling(1e6)]
    chaos = layers.Activation(ops.sin)
    model = sequential(IMAGE, *stack, chaos, layers.GlobalAveragePooling2D(dtype=policy))
    assert len(names(ko.convert(model))) == 2


def test_random_layers_are_no_alarm():
    def noise(x):
        if BACKEND == "tensorflow":
            import tensorflow as tf

            x += tf.random.normal(())
        return x + keras.random.normal(())

    x = keras.Input(IMAGE)
    y = layers.Lambda(noise, IMAGE)(layers.Dropout(0.5)(x, training=True))
    assert names(ko.convert(keras.Model(x, layers.MaxPooling2D(name="a")(y)))) == ["a"]


def test_tokens_given_as_floats_are_in_range():
    stack = [layers.Embedding(3, 2), layers.GlobalMaxPooling1D(name="a")]
    assert names(ko.convert(sequential((6,), *stack))) == ["a"]


@only_on("tensorflow")
def test_text_and_sparse_inputs(tmp_path):
    text, sparse = keras.Input((1,), dtype="string"), keras.Input((3,), sparse=True)
    reader = layers.TextVectorization()
    reader.adapt(["pool the ranks", "sort the cells"])
    words = layers.Embedding(7, 2, mask_zero=True)(reader(text))
    y = layers.GlobalAveragePooling1D()(words) + layers.Dense(2)(sparse)
    model = keras.Model([text, sparse], y)
    x = [np.array([["sort the ranks"], ["pool"]]), normal(2, 3)]
    loaded = reloaded(ko.convert(model, sample=x), tmp_path)
    x = list(map(ops.convert_to_tensor, [x[0].tolist(), x[1]]))
    assert_close(loaded(x), to_numpy(model(x)))
    assert len(names(ko.convert(model))) == 1


def test_a_model_that_fails_on_made_up_inputs_asks_for_a_sample():
    class Picky(Scale):
        def call(self, x):
            if x.shape[0] != 5:
                raise ValueError("five rows")
            return x

    model = sequential(IMAGE, Picky(), layers.MaxPooling2D())
    with pytest.warns(UserWarning, match=r"(?s)unchecked.*`sample`.*five rows"):
        ko.convert(model)
    ko.convert(model, sample=normal(5, *IMAGE))
    with pytest.raises(ValueError, match=r"`sample` must be.*\(None, 8, 8, 2\)"):
        ko.convert(model, sample=normal(5, 3))


def test_a_fresh_copy_draws_under_its_seed():
    stack = [layers.Conv2D(2, 1, name="frozen", trainable=False), layers.Conv2D(2, 1, name="free")]
    stack += [layers.BatchNormalization(name="norm"), layers.Dropout(0.5, name="dropout")]
    model = sequential(IMAGE, *stack)
    model(normal(2, *IMAGE), training=True)

    def changed(copy):
        return [x.name for x in copy.layers if values(x) != values(model.get_layer(x.name))]

    assert changed(conversion.copy_model(model)) == []
    assert changed(conversion.fresh_copy(model, 1)) == ["dropout"]
    first, again, other = (conversion.fresh_copy(model, seed, True) for seed in (1, 1, 2))
    assert changed(first) == ["free", "norm", "dropout"]
    assert values(first) == values(again) != values(other)


@pytest.mark.slow
@only_on("tensorflow")
def test_a_copy_exports_and_checkpoints_its_own_weights(tmp_path):
    import tensorflow as tf

    stack = [layers.Conv2D(2, 1), layers.MaxPooling2D(), layers.Reshape((16, 2)), layers.GRU(2)]
    model, x = sequential(IMAGE, *stack), normal(2, *IMAGE)
    before, converted = values(model), ko.convert(model)
    train(converted, x)
    converted.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(str(tmp_path / "served"))
    assert_close(served.serve(x), to_numpy(converted(x)))
    path, trained = tf.train.Checkpoint(converted).save(tmp_path / "a"), values(converted)
    train(converted, x)
    tf.train.Checkpoint(converted).restore(path).expect_partial()
    assert (values(model), values(converted)) == (before, trained)

    source = keras.Sequential([keras.Input(IMAGE), layers.Conv2D(2, 1)])
    source.export(tmp_path / "part", verbose=False)
    outer = sequential(IMAGE, layers.TFSMLayer(str(tmp_path / "part")), layers.MaxPooling2D())
    convert(outer)
