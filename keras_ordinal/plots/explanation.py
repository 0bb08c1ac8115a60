"""Pictures of why pooling near the output helps."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from keras_ordinal.plots._canvas import grid, literal


def gradient_routes(gradients: Mapping[str, np.ndarray]) -> Figure:
    """Draw each window's share of the gradient, cell by cell.

    Args:
        gradients: For each title, a result of `ko.experiments.gradient_routes`.
    """
    figure, (row,) = grid(1, len(gradients))
    for axes, (title, gradient) in zip(row, gradients.items(), strict=True):
        axes.pcolormesh(gradient, cmap="Blues", vmin=0, vmax=1.5 * gradient.max(), edgecolor="0.8")
        if len(gradient) <= 8:
            for i, j in np.argwhere(gradient):
                axes.text(j + 0.5, i + 0.5, f"{gradient[i, j]:.2f}", ha="center", va="center")
        title = f"{literal(title)}: {np.count_nonzero(gradient)} routes"
        axes.set(title=title, xticks=[], yticks=[], aspect="equal", ylim=(len(gradient), 0))
    return figure


def local_wins(shares: Mapping[int, np.ndarray]) -> Figure:
    """Draw how often n poolings along the way beat one at the top, with the standard error.

    Args:
        shares: A result of `ko.experiments.local_wins_on_noise`.
    """
    figure, ((axes,),) = grid(1, 1)
    values = np.array(list(shares.values()))
    errors = values.std(axis=1) / np.sqrt(max(values.shape[1] - 1, 1))
    axes.errorbar(list(shares), values.mean(axis=1), errors, marker="o", capsize=3)
    axes.set(xlabel="n, the number of 2x2 max poolings", xticks=list(shares), yscale="log")
    axes.set(ylabel="P(local output > top output)")
    return figure
