"""Pictures of paired training runs."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter, ScalarFormatter

from keras_ordinal.plots._canvas import grid, literal

# For each arm's name, one Keras history a seed.
Histories = Mapping[str, Sequence[Mapping[str, Sequence[float]]]]

CURVES = {"loss": "training loss", "val_loss": "test loss", "val_error": "test error"}


def learning_curves(histories: Histories, metrics: Mapping[str, str] | None = None) -> Figure:
    """Draw each arm's mean over seeds, with a band from the lowest seed to the highest.

    Args:
        histories: For each arm's name, one history a seed, as in `Comparison.histories`.
        metrics: The keys of the histories to draw, each with its title. Defaults to the
            training loss, the test loss and any test error.
    """
    metrics = metrics or _usual_curves(histories)
    figure, (row,) = grid(1, len(metrics))
    for axes, (key, title) in zip(row, metrics.items(), strict=True):
        for arm, runs in histories.items():
            curves = np.array([run[key] for run in runs])
            epochs = np.arange(1, curves.shape[1] + 1)
            axes.plot(epochs, curves.mean(axis=0), marker=".", label=literal(arm))
            axes.fill_between(epochs, curves.min(axis=0), curves.max(axis=0), alpha=0.15)
        axes.set(title=literal(title), xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        low, high = axes.dataLim.intervaly
        if 0 < 4 * low < high:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(lambda y, _, key=key: _tick(y, key))
        axes.yaxis.set_minor_formatter("")
    row[0].legend()
    return figure


def paired_scatter(
    histories: Histories, arm: str = "ordinal", metrics: Mapping[str, str] | None = None
) -> Figure:
    """Draw `arm`'s final values against each other arm's, one point a seed.

    Points under the dotted line are seeds where `arm` was lower. See `learning_curves`.
    """
    metrics = metrics or _usual_curves(histories)
    figure, (row,) = grid(1, len(metrics))
    for axes, (key, title) in zip(row, metrics.items(), strict=True):
        finals = {name: [run[key][-1] for run in runs] for name, runs in histories.items()}
        for i, (name, values) in enumerate(finals.items()):
            if name != arm:
                axes.scatter(values, finals[arm], color=f"C{i}", label=literal(f"against {name}"))
        # From corner to corner, so that both axes get the same range.
        span = [np.min([*finals.values()]), np.max([*finals.values()])]
        axes.plot(span, span, "k:")
        axes.set(title=literal(title), xlabel="other pooling", ylabel=literal(arm))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5))
            axis.set_major_formatter(
                PercentFormatter(1) if key == "val_error" else ScalarFormatter()
            )
    row[0].legend(loc="upper left")
    return figure


def _usual_curves(histories: Histories) -> dict[str, str]:
    first = next(iter(histories.values()))[0]
    return {key: title for key, title in CURVES.items() if key in first}


def _tick(value: float, key: str) -> str:
    return f"{100 * value:g}%" if key == "val_error" else f"{value:g}"
