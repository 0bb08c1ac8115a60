"""Sorting by NumPy, which uses a CPU's vector instructions where TensorFlow and PyTorch don't."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

# So many keys stay in a core's cache.
_CELLS_AT_ONCE = 2**15


def order(cells: np.ndarray, threads: int) -> np.ndarray:
    """As `definition.order`, for float32.

    NumPy's quick sort is neither stable nor an argsort. So each key is 64 bits, with the negated
    value above and the place below: 5, 7, 5 sort as (-7, 1), (-5, 0), (-5, 2).
    """
    length, result = cells.shape[-1], np.empty(cells.shape, "int32")
    if not cells.size:
        return result
    rows = cells.reshape(-1, length)
    step, place = max(_CELLS_AT_ONCE // length, 1), np.arange(length)

    def sort(start: int) -> None:
        bits = rows[start : start + step].view("int32")
        # Integers in the floats' reverse order, in which -0.0 equals 0.0.
        keys = ((bits & 0x7FFFFFFF) * (~bits >> 31 | 1)).astype("int64")
        keys <<= 32
        keys |= place
        keys.sort()
        result.reshape(rows.shape)[start : start + step] = keys  # It keeps the lower half.

    starts = range(0, len(rows), step)
    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if len(starts) > 1 else map)(sort, starts))
    return result
