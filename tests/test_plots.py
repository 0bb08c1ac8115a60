import io

import numpy as np
import pytest

import keras_ordinal as ko

HISTORIES = {
    arm: [dict.fromkeys(("loss", "val_loss", "val_error"), curve) for curve in curves]
    for arm, curves in {
        "max": [[0.8, 0.4], [0.6, 0.2]],
        "ordinal": [[0.5, 0.3], [0.3, 0.1]],
    }.items()
}


def drawn(figure):
    figure.savefig(io.BytesIO())
    return figure.axes


def test_learning_curves_are_means_over_seeds():
    lines = drawn(ko.plots.learning_curves(HISTORIES))[0].lines
    np.testing.assert_allclose([line.get_ydata() for line in lines], [[0.7, 0.3], [0.4, 0.2]])


def test_the_scatter_pairs_seeds():
    (points,) = drawn(ko.plots.paired_scatter(HISTORIES))[0].collections
    np.testing.assert_allclose(points.get_offsets(), [[0.4, 0.3], [0.2, 0.1]])


def test_templates_are_grouped_both_ways():
    weights = np.array([[1, 0, 0, 0], [0, 0, 0, 1], [0.6, 0.4, 0, 0], [0.6, 0.4, 0, 0]]).T
    by_size, by_largest = (
        sorted((round(bar.get_center()[0]), bar.get_height()) for bar in axes.patches)
        for axes in drawn(ko.plots.template_distribution({r"$\odd{$": weights}))
    )
    assert by_size == [(1, 0.25), (1, 0.25), (2, 0.5)]
    assert by_largest == [(1, 0.25), (1, 0.5), (4, 0.25)]


def test_weight_against_rank_takes_a_model():
    axes = drawn(ko.plots.weight_against_rank(ko.models.baseline(ordinal=True)))
    assert [one.get_title() for one in axes] == ["pooling_1", "global_pooling"]
    np.testing.assert_allclose(axes[1].lines[0].get_ydata(), np.full(64, 1 / 64))


def test_nothing_to_draw():
    with pytest.raises(ValueError, match="ordinal layers"):
        ko.plots.weight_against_rank(ko.models.baseline())
    with pytest.raises(ValueError, match="weight_against_rank"):
        ko.plots.template_distribution({"large": np.ones((49, 2))})
