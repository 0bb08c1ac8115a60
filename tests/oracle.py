"""Ordinal pooling in plain NumPy loops, sharing no code with the package."""

import itertools
import math
from fractions import Fraction

import numpy as np


def overlaps(stored, real):
    """Return the (real, stored) share of each stored rank's weight that each real rank gets."""
    if stored == real:
        return np.eye(real)
    shares = np.zeros((real, stored))
    for i, j in itertools.product(range(real), range(stored)):
        low = max(Fraction(i, real), Fraction(j, stored))
        high = min(Fraction(i + 1, real), Fraction(j + 1, stored))
        shares[i, j] = max(high - low, 0) * stored
    return shares


def spans(size, pool, stride, padding):
    """Return the real indices of each window along one axis."""
    if padding == "valid":
        starts = range(0, size - pool + 1, stride)
    else:
        count = math.ceil(size / stride)
        before = max((count - 1) * stride + pool - size, 0) // 2
        starts = [i * stride - before for i in range(count)]
    return [[i for i in range(start, start + pool) if 0 <= i < size] for start in starts]


def pool(x, weights, pool_size=None, strides=None, padding="valid", mask=None, dy=None):
    """Return the output and the gradients of `x` and `weights`. No `pool_size` means global."""
    x, weights = np.asarray(x, "float64"), np.asarray(weights, "float64")
    sizes = x.shape[1:-1]
    size = pool_size or sizes
    per_axis = [spans(*axis, padding) for axis in zip(sizes, size, strides or size, strict=True)]
    y = np.zeros((len(x), *map(len, per_axis), x.shape[-1]))
    dy = np.ones_like(y) if dy is None else np.reshape(dy, y.shape)
    dx, dweights, known = np.zeros_like(x), np.zeros_like(weights), {}
    for sample, *place, channel in np.ndindex(y.shape):
        cells = itertools.product(*(axis[i] for axis, i in zip(per_axis, place, strict=True)))
        cells = [(sample, *cell, channel) for cell in cells if mask is None or mask[sample][cell]]
        cells.sort(key=lambda cell: -x[cell])  # stable: ties stay in row-major order
        if len(cells) not in known:
            known[len(cells)] = overlaps(len(weights), len(cells))
        output = (sample, *place, channel)
        for cell, shares in zip(cells, known[len(cells)], strict=True):
            weight = shares @ weights[:, channel]
            y[output] += weight * x[cell]
            dx[cell] += weight * dy[output]
            dweights[:, channel] += shares * x[cell] * dy[output]
    return (y if pool_size else y.reshape(len(x), x.shape[-1])), dx, dweights


def normalize(kernel):
    clipped = np.maximum(np.asarray(kernel, "float64"), 0)
    clipped[:, clipped.sum(0) == 0] = 1
    return clipped / clipped.sum(0)


def max_mean_min(cells):
    """Return those three poolings' kernels, as the columns that the mixed form's shares weigh."""
    return np.stack([np.eye(cells)[0], np.full(cells, 1 / cells), np.eye(cells)[-1]], axis=1)
