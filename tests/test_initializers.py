import keras
import numpy as np
import pytest

import keras_ordinal as ko
from tests import oracle
from tests.helpers import assert_close, assert_valid, normal, to_numpy

DECAY = 0.5 ** np.arange(6)


@pytest.mark.parametrize(
    ("initializer", "reduce"),
    [
        ("average", np.mean),
        ("max", np.max),
        ("min", np.min),
        ("median", np.median),
        (ko.initializers.Quantile(0.3), lambda v: np.quantile(v, 0.3)),
        (ko.initializers.TopK(3), lambda v: np.sort(v)[-3:].mean()),
        (ko.initializers.GeometricDecay(0.5), lambda v: np.sort(v)[::-1] @ DECAY / DECAY.sum()),
    ],
)
def test_fixed_poolings(initializer, reduce):
    layer = ko.GlobalOrdinalPooling1D(kernel_initializer=initializer, trainable=False)
    copy, x = type(layer).from_config(layer.get_config()), normal(4, 6, 3)
    assert_close(copy(x), np.apply_along_axis(reduce, 1, x))
    assert not copy.trainable_weights


def test_uniform_is_random_valid_and_seeded():
    def draw(seed):
        keras.utils.set_random_seed(seed)
        return to_numpy(ko.initializers.get("uniform")((4, 3)))

    assert_valid(draw(1))
    assert len(np.unique(draw(1))) == 12
    assert (draw(1) == draw(1)).all()
    assert (draw(1) != draw(2)).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ko.initializers.TopK(0), "k=0"),
        (lambda: ko.initializers.TopK(5)((4, 1)), "4 ranks.*k=5"),
        (lambda: ko.initializers.Quantile(50), "q=50"),
        (lambda: ko.initializers.GeometricDecay(-1), "decay=-1"),
        (lambda: ko.constraints.NonNegUnitSum(0), "scale=0"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_constraint():
    kernel = normal(3, 40)
    kernel[:, :2] = [[0, -1]]
    assert_close(ko.constraints.NonNegUnitSum()(kernel), oracle.normalize(kernel))
