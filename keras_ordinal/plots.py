"""Pictures of kernels and of paired runs. Each function returns a matplotlib `Figure`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter, ScalarFormatter

from keras_ordinal import templates
from keras_ordinal._types import Tensor

Kernels: TypeAlias = keras.Layer | Mapping[str, Tensor]
# For each arm's name, one Keras history a seed.
Histories = Mapping[str, Sequence[Mapping[str, Sequence[float]]]]

_METRICS = {"loss": "training loss", "val_loss": "test loss", "val_error": "test error"}


def learning_curves(histories: Histories, metrics: Mapping[str, str] = _METRICS) -> Figure:
    """Draw each arm's mean over seeds, with a band from the lowest seed to the highest.

    Args:
        histories: For each arm's name, one history a seed, as in `Comparison.histories`.
        metrics: The keys of the histories to draw, each with its title.
    """
    figure, (row,) = grid(1, len(metrics))
    for axes, (key, title) in zip(row, metrics.items(), strict=True):
        for arm, runs in histories.items():
            curves = np.array([run[key] for run in runs])
            epochs = np.arange(1, curves.shape[1] + 1)
            axes.plot(epochs, curves.mean(axis=0), marker=".", label=_literal(arm))
            axes.fill_between(epochs, curves.min(axis=0), curves.max(axis=0), alpha=0.15)
        axes.set(title=title, xlabel="epoch", yscale="log")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(lambda y, _, key=key: _tick(y, key))
        axes.yaxis.set_minor_formatter("")
    row[0].legend()
    return figure


def paired_scatter(
    histories: Histories, arm: str = "ordinal", metrics: Mapping[str, str] = _METRICS
) -> Figure:
    """Draw `arm`'s final values against each other arm's, one point a seed.

    Points under the dotted line are seeds where `arm` was lower. See `learning_curves`.
    """
    figure, (row,) = grid(1, len(metrics))
    for axes, (key, title) in zip(row, metrics.items(), strict=True):
        finals = {name: [run[key][-1] for run in runs] for name, runs in histories.items()}
        for i, (name, values) in enumerate(finals.items()):
            if name != arm:
                axes.scatter(values, finals[arm], color=f"C{i}", label=_literal(f"against {name}"))
        # From corner to corner, so that both axes get the same range.
        span = [np.min([*finals.values()]), np.max([*finals.values()])]
        axes.plot(span, span, "k:")
        axes.set(title=title, xlabel="other pooling", ylabel=_literal(arm))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5))
            axis.set_major_formatter(PercentFormatter(1) if "error" in key else ScalarFormatter())
    row[0].legend(loc="upper left")
    return figure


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
        top.set(title=_literal(layer), xlabel="ranks in the nearest template")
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
        axes.set(title=_literal(layer), xlabel="rank (1 = largest cell)", ylabel="weight")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    rows[0, 0].legend()
    return figure


def grid(rows: int, columns: int) -> tuple[Figure, Any]:
    """Return a figure and its 2D array of axes, in the size that all our pictures share."""
    figure = Figure(figsize=(4.2 * columns, 3.4 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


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


def _tick(value: float, key: str) -> str:
    return f"{100 * value:g}%" if "error" in key else f"{value:g}"


def _literal(text: str) -> str:
    """Keep matplotlib from reading a name as mathematics."""
    return text.replace("$", r"\$")
