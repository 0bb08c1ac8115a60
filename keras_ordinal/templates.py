"""Naming what a kernel has become. A template is uniform over a subset of the ranks."""

import itertools
from collections import Counter
from collections.abc import Sequence

import keras
import numpy as np

from keras_ordinal._types import Tensor
from keras_ordinal.traversal import ordinal_layers, unused_name

# Up to here every rank is one digit.
MAX_SHORT_NAME_RANKS = 9


def kernels(model: keras.Layer) -> dict[str, np.ndarray]:
    """Return each built ordinal layer's (ranks, channels) weights, by the layer's name.

    Nested models may repeat a name. Repeats get `_2`, `_3` and so on.
    """
    found: dict[str, np.ndarray] = {}
    for layer in ordinal_layers(model):
        if layer.built:
            found[unused_name(layer.name, found)] = keras.ops.convert_to_numpy(layer.rank_weights)
    return found


def as_array(weights: Tensor) -> np.ndarray:
    """Return checked (ranks, channels) weights as NumPy floats, each column scaled to sum 1."""
    is_tensor = keras.ops.is_tensor(weights) or isinstance(weights, keras.Variable)
    array = np.asarray(keras.ops.convert_to_numpy(weights) if is_tensor else weights, "float64")
    if array.ndim != 2:
        raise ValueError(f"`weights` must be (ranks, channels). Received: shape {array.shape}")
    totals = array.sum(axis=0)
    if not (np.isfinite(totals) & (totals > 0)).all():
        raise ValueError("Each column of `weights` must be finite, with a positive sum.")
    return array / totals


def closest_ranks(weights: Tensor) -> list[tuple[int, ...]]:
    """Return, for each channel, the ranks of the template nearest in Euclidean distance.

    Rank 1 is the largest cell. The nearest template with m ranks takes the m largest weights,
    and if those sum to S, the best m maximises (2 S - 1) / m.
    """
    array = as_array(weights)
    order = np.argsort(-array, axis=0, kind="stable")
    sums = np.take_along_axis(array, order, axis=0).cumsum(axis=0)
    sizes = ((2 * sums - 1) / np.arange(1, len(array) + 1)[:, None]).argmax(axis=0) + 1
    return [tuple(sorted((order[:m, channel] + 1).tolist())) for channel, m in enumerate(sizes)]


def name(ranks: Sequence[int], num_ranks: int) -> str:
    """Return a template's name: "w12", or for more than 9 ranks one like "w1-3,10"."""
    if num_ranks <= MAX_SHORT_NAME_RANKS:
        return "w" + "".join(map(str, ranks))
    groups = itertools.groupby(enumerate(ranks), key=lambda pair: pair[1] - pair[0])
    runs = ([rank for _, rank in group] for _, group in groups)
    return "w" + ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def closest(weights: Tensor) -> list[str]:
    """Return the name of each channel's nearest template, for (ranks, channels) weights.

    With four ranks, "w1" is max pooling, "w4" min pooling and "w1234" the average.

    Example:
        >>> ko.templates.closest([[0.9, 0.5], [0.1, 0.4], [0.0, 0.1], [0.0, 0.0]])
        ['w1', 'w12']
    """
    array = as_array(weights)
    return [name(ranks, len(array)) for ranks in closest_ranks(array)]


def distribution(weights: Tensor) -> dict[str, float]:
    """Return the share of channels nearest to each template, most common first.

    Example:
        >>> ko.templates.distribution([[1, 1, 1, 0.5], [0, 0, 0, 0.5]])
        {'w1': 0.75, 'w12': 0.25}
    """
    names = closest(weights)
    return {template: count / len(names) for template, count in Counter(names).most_common()}
