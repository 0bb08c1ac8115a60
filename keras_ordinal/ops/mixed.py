"""The mixed form: a region's max, mean and min, in shares that each channel learns.

It is the full form with the middle ranks tied. So its max is the first of the largest cells, and
its min is the last of the smallest.
"""

from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_ordinal._types import Tensor

FORMS = ("full", "mixed")
NUM_SHARES = 3


def mix(statistics: Sequence[Tensor], shares: Tensor) -> Tensor:
    """Return the output, from each region's max, mean and min."""
    largest, mean, smallest = statistics
    return shares[0] * largest + shares[1] * mean + shares[2] * smallest


def as_rank_weights(shares: Tensor, cells: int) -> Tensor:
    """Return the (cells, channels) kernel of the full form that pools as `shares` do.

    For four cells, the shares 0.5, 0.4, 0.1 are the weights 0.6, 0.1, 0.1, 0.2.
    """
    return ops.sum(ops.convert_to_tensor(_parts(cells), shares.dtype)[..., None] * shares, axis=1)


def nearest_shares(weights: np.ndarray) -> np.ndarray:
    """Return the shares whose kernel is nearest to (ranks, channels) `weights` that sum to 1.

    Those kernels fill a triangle. The nearest point of its plane levels the middle ranks, and
    where that lies outside, the answer is on an edge.
    """
    cells, corners = len(weights), np.eye(NUM_SHARES)
    parts, candidates = _parts(cells), []
    for start, end in [(1, 0), (1, 2), (0, 2)]:
        edge = parts[:, end] - parts[:, start]
        along = np.clip(edge @ (weights - parts[:, [start]]) / (edge @ edge or 1), 0, 1)
        candidates.append(np.outer(corners[start], 1 - along) + np.outer(corners[end], along))
    if cells > 2:
        level = weights[1:-1].mean(axis=0)
        inside = np.stack([weights[0] - level, cells * level, weights[-1] - level])
        candidates.append(np.where(inside.min(axis=0) >= 0, inside, candidates[0]))
    distances = [np.square(parts @ shares - weights).sum(axis=0) for shares in candidates]
    return np.choose(np.argmin(distances, axis=0), candidates)


def _parts(cells: int) -> np.ndarray:
    """Return the kernels of the max, the mean and the min, as three columns."""
    ranks = np.arange(cells)
    return np.stack([ranks == 0, np.full(cells, 1 / cells), ranks == cells - 1], axis=1)


def weight_of_cell(
    cell: Tensor, first: Tensor, last: Tensor, of_max: Tensor, of_each: Tensor, of_min: Tensor
) -> Tensor:
    """Return the weight of the cell numbered `cell`, where `first` is the max, `last` the min."""
    # Under `tf.vectorized_map`, adding `of_each` afterwards would broadcast over too many axes.
    weight = ops.where(ops.equal(cell, first), of_each + of_max, of_each)
    return weight + ops.where(ops.equal(cell, last), of_min, 0.0)
