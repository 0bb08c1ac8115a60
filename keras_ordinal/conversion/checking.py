"""Checking that a converted model gives what its source gives, layer by layer.

Rounding in a pooling can grow without limit in the layers after it, so no tolerance on the final
outputs would be both safe and strict. Instead each new layer is compared with its pooling on the
same input, and the pooling's output goes on. Every other layer should then agree to the last bits.
"""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_ordinal._types import Tensor
from keras_ordinal.conversion.rebuilding import Rebuilt
from keras_ordinal.conversion.replacement import is_approximated
from keras_ordinal.conversion.running import Output, Run, run, to_numpy
from keras_ordinal.layers import GlobalOrdinalPooling1D

# As shares of the largest value. A GPU may multiply float32 with 10 bits, and sum in any order.
_TOLERANCES = {"bfloat16": 4e-2, "float16": 1e-2, "": 2e-3}
# A layer that draws from `tf.random` can't be made to repeat itself, and may do so by chance.
_RERUNS = 12


def check(source: keras.Model, rebuilt: Rebuilt, expected: Run) -> None:
    """Raise a `ValueError` that names the first layer of the copy to give other outputs."""
    faults: dict[int, str] = {}
    hooks = {
        id(new): functools.partial(_compare_poolings, faults, old, new)
        for old, new in rebuilt.replaced
    }
    try:
        actual = run(rebuilt.model, expected.sample, hooks, _spoiled(source, rebuilt))
    except Exception as error:
        raise ValueError(f"The copy of '{source.name}' fails where it runs: {error}") from error
    originals = {id(new): old for old, new in rebuilt.copies}
    wanted = _by_layer(expected)
    reruns: list[dict[int, list[Output]]] = []

    def is_random(layer: keras.Layer) -> bool:
        for i in range(_RERUNS):
            if i == len(reruns):
                reruns.append(_by_layer(run(source, expected.sample, {})))
            if _difference(reruns[i][id(layer)], wanted[id(layer)]):
                return True
        return False

    got = _by_layer(actual)
    for layer in {id(layer): layer for layer, _ in actual.calls}.values():
        fault, old = faults.get(id(layer)), originals.get(id(layer))
        if old is not None and (fault := _difference(got[id(layer)], wanted[id(old)])):
            if is_random(old):
                continue
            fault += (
                ". It may depend on something that can't be copied, such as a global; "
                "keep what it needs in its attributes"
            )
        if fault:
            raise ValueError(
                f"Can't convert '{source.name}' exactly. The first layer to differ is "
                f"'{layer.name}' ({type(layer).__name__}): {fault}."
            )


def describe_move(rebuilt: Rebuilt, expected: Run) -> str:
    """Say how far the copy's outputs are from the source's, for a copy that isn't exact."""
    (_, actual), (_, wanted) = run(rebuilt.model, expected.sample, {}).calls[-1], expected.calls[-1]
    pairs = [
        (ours.values.astype("float64"), theirs.values.astype("float64"))
        for ours, theirs in zip(actual, wanted, strict=True)
        if theirs.values.dtype.kind in "biuf" and ours.shape == theirs.shape
    ]
    moved = max((_largest(ours - theirs) for ours, theirs in pairs), default=0)
    largest = max((_largest(theirs) for _, theirs in pairs), default=0)
    return f"moved by up to {moved:.3g}, where the largest is {largest:.3g}"


def _spoiled(source: keras.Model, rebuilt: Rebuilt) -> list[tuple[keras.Variable, Tensor]]:
    """Return NaN for the source's weights, to show up any layer that still reads them."""
    nans = functools.cache(lambda shape, dtype: keras.ops.full(shape, np.nan, dtype))
    compared = {id(weight) for old, _ in rebuilt.replaced for weight in old.weights}
    floats = [w for w in source.weights if "float" in w.dtype and id(w) not in compared]
    return [(weight, nans(tuple(weight.shape), weight.dtype)) for weight in floats]


def _compare_poolings(
    faults: dict[int, str],
    old: keras.Layer,
    new: keras.Layer,
    call: Callable,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    x = args[0] if args else kwargs["inputs"]
    ours = call(*args, **kwargs)
    takes_mask = isinstance(old, keras.layers.GlobalAveragePooling1D | GlobalOrdinalPooling1D)
    theirs = old.call(x, mask=kwargs.get("mask")) if takes_mask else old.call(x)
    cells, actual, wanted = map(to_numpy, (x, ours, theirs))
    if is_approximated(old) or cells is None or actual is None or wanted is None:
        return theirs
    if actual.shape == wanted.shape:
        # A made-up batch may overflow or leave a function's domain, and no pooling is to blame.
        usable = np.isfinite(cells.reshape(len(cells), -1)).all(axis=1)
        usable = usable.reshape(-1, *[1] * (wanted.ndim - 1)) & np.isfinite(wanted)
        actual, wanted = np.where(usable, actual, 0), np.where(usable, wanted, 0)
    mine, classic = ([Output(y.shape, str(theirs.dtype), y)] for y in (actual, wanted))
    # An average can be far smaller than the cells, whose rounding it carries.
    if fault := _difference(mine, classic, scale=_largest(cells)):
        faults.setdefault(id(new), f"{fault}. Leave it out with `layers`")
    return theirs


def _by_layer(done: Run) -> dict[int, list[Output]]:
    outputs: dict[int, list[Output]] = defaultdict(list)
    for layer, summaries in done.calls:
        outputs[id(layer)] += summaries
    return outputs


def _difference(actual: list[Output], wanted: list[Output], scale: float = 0.0) -> str | None:
    """Describe how the outputs differ, if by more than rounding."""
    forms = [[(y.shape, y.dtype) for y in outputs] for outputs in (actual, wanted)]
    if forms[0] != forms[1]:
        return f"it gives {forms[0]} in place of {forms[1]}"
    for ours, theirs in zip(actual, wanted, strict=True):
        if "float" in theirs.dtype:
            share = next(share for name, share in _TOLERANCES.items() if name in theirs.dtype)
            # Some processors flush numbers below the smallest normal one to 0.
            limit = share * max(scale, _largest(theirs.values)) + np.finfo(theirs.values.dtype).tiny
            a, b = ours.values.astype("float64"), theirs.values.astype("float64")
            differs = ~np.isclose(a, b, rtol=0, atol=float(limit), equal_nan=True)
        else:
            differs = ours.values != theirs.values
        if differs.any():
            return f"it gives {ours.values[differs][0]} in place of {theirs.values[differs][0]}"
    return None


def _largest(values: np.ndarray) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))
