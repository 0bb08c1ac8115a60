import numpy as np
import pytest
from scipy import signal

import keras_ordinal as ko
from keras_ordinal.experiments import gradient_routes
from keras_ordinal.experiments.papers import pooling_order
from tests.helpers import normal, to_numpy


def test_routes_of_the_paper_s_three_chains():
    def blocks(chain, side):
        """Count the routes in each block of this side."""
        routes = gradient_routes(chain) != 0
        return sorted(routes.reshape(6 // side, side, -1, side).sum(axis=(1, 3)).ravel())

    assert blocks([("average", 3), ("max", 2)], 3) == [0, 0, 0, 9]
    assert blocks([("max", 3), ("average", 2)], 3) == [1, 1, 1, 1]
    assert blocks([("average", 2), ("max", 3)], 2) == [0] * 8 + [4]


def test_a_trained_layer_s_routes_carry_its_weights():
    layer = ko.OrdinalPooling2D(2, kernel_initializer="uniform")
    layer.build((None, 8, 8, 3))
    gradient = gradient_routes([layer])
    np.testing.assert_allclose(sorted(gradient.ravel()), sorted(to_numpy(layer.rank_weights)[:, 0]))
    assert "4 routes" in ko.plots.gradient_routes({"w": gradient}).axes[0].get_title()
    with pytest.raises(ValueError, match="strides"):
        gradient_routes([ko.OrdinalPooling2D(3, 2)])


def test_local_wins_against_numpy():
    def pool(x, side):
        return x.reshape(len(x) // side, side, -1, side).max(axis=(1, 3))

    def convolve(x, kernel):
        return signal.correlate2d(x, kernel[..., 0, 0], "same").clip(0)

    x, filters = normal(1, 64, 64, 1), [normal(3, 3, 1, 1, seed=seed) for seed in range(3)]
    local = top = x[0, ..., 0]
    for i, kernel in enumerate(filters):
        local, top = pool(convolve(local, kernel), 2 if i < 2 else 1), convolve(top, kernel)
    expected = np.mean(local > pool(top, 4))
    assert 0 < expected < 1
    assert pooling_order.share_of_local_wins(x, filters, [2]) == [expected]


@pytest.mark.slow
def test_vgg8_has_512_outputs_an_image():
    images = normal(2, 32, 32, 3)
    normed, share = (ko.experiments.local_wins_in_vgg8(images, 1, 0, b)[0] for b in (True, False))
    assert normed < share < 1
    assert (1024 * share).is_integer()
