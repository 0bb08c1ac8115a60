"""Pictures of what kernels have learned."""

from collections import Counter
from collections.abc import Mapping

import keras
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from keras_ordinal import templates
from keras_ordinal._types import Tensor
from keras_ordinal.plots._canvas import grid, literal

type Kernels = keras.Layer | Mapping[str, Tensor]


def template_distribution(kernels: Kernels) -> Figure:
    """Draw the templates of layers with up to 9 ranks, by number of ranks and by largest rank.

    Args:
        kernels: A model, an ordinal layer, or (ranks, channels) weights by name.
    """
    arrays = {n: w for n, w in _arrays(kernels).items() if len(w) <= templates.MAX_SHORT_NAME_RANKS}
    if not arrays:
        raise ValueError("No kernel has 9 ranks or fewer. Use `weight_against_rank` for those.")
    figure, rows = grid(2, len(arrays))
    for (layer, weights), top, bottom in zip(arrays.items(), *rows, strict=True):
        found = templates.closest_ranks(weights)
        _stack(top, [len(ranks) for ranks in found], found, len(weights))
        _stack(bottom, (weights.argmax(axis=0) + 1).tolist(), found, len(weights))
        top.set(title=literal(layer), xlabel="ranks in the nearest template")
        bottom.set(xlabel="rank with the largest weight (1 = largest cell)")
    return figure


def weight_against_rank(kernels: Kernels) -> Figure:
    """Draw each layer's weights by rank: some single channels, the mean, and average pooling.

    Args:
        kernels: A model, an ordinal layer, or (ranks, channels) weights by name.
    """
    arrays = _arrays(kernels)
    columns = min(len(arrays), 4)
    figure, rows = grid(-(-len(arrays) // columns), columns)
    for axes in rows.flat[len(arrays) :]:
        axes.remove()
    for axes, (layer, weights) in zip(rows.flat, arrays.items(), strict=False):
        ranks = np.arange(1, len(weights) + 1)
        shown = weights[:, :: -(-weights.shape[1] // 64)]
        axes.plot(ranks, shown, color="C0", alpha=0.2, linewidth=0.8)[0].set_label("channels")
        axes.plot(ranks, weights.mean(axis=1), color="C1", linewidth=2, label="their mean")
        axes.axhline(1 / len(weights), color="k", linestyle=":", label="average pooling")
        axes.set(title=literal(layer), xlabel="rank (1 = largest cell)", ylabel="weight")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    rows[0, 0].legend()
    return figure


def kernel_figures(kernels: Kernels) -> dict[str, Figure]:
    """Return, by name, each of the two pictures above that suits `kernels`."""
    figures = {"weight_against_rank": weight_against_rank(kernels)}
    if min(map(len, _arrays(kernels).values())) <= templates.MAX_SHORT_NAME_RANKS:
        figures["templates"] = template_distribution(kernels)
    return figures


def _stack(axes: Axes, groups: list[int], found: list[tuple[int, ...]], num_ranks: int) -> None:
    """Draw one bar a group, split by template."""
    heights = np.zeros(num_ranks + 1)
    counts = Counter(zip(groups, found, strict=True))
    tallest = max(Counter(groups).values())
    for (group, ranks), count in counts.most_common():
        share = count / len(found)
        # A template has one colour in every picture.
        colour = colormaps["tab20"](sum(1 << rank - 1 for rank in ranks) % 20, alpha=0.6)
        bar = axes.bar(group, share, bottom=heights[group], color=colour, edgecolor="0.4")
        if count > 0.05 * tallest:
            axes.bar_label(bar, [templates.name(ranks, num_ranks)], label_type="center", size=8)
        heights[group] += share
    axes.set(xticks=range(1, num_ranks + 1), xlim=(0.4, num_ranks + 0.6), ylabel="channels")
    axes.set_ylim(0, 1.05 * heights.max())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _arrays(kernels: Kernels) -> dict[str, np.ndarray]:
    named = templates.kernels(kernels) if isinstance(kernels, keras.Layer) else kernels
    if not isinstance(named, Mapping) or not named:
        raise ValueError(
            "`kernels` must be a built model with ordinal layers, such a layer, or a dict of "
            f"weights by name. Received: kernels={kernels!r}"
        )
    return {name: templates.as_array(weights) for name, weights in named.items()}
