"""What only running a model shows: which poolings get masks, or cells hidden by a huge value."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from keras_ordinal._types import Shape, Tensor
from keras_ordinal.conversion import samples
from keras_ordinal.conversion.replacement import start_of
from keras_ordinal.conversion.running import Run, run, to_numpy
from keras_ordinal.traversal import walk

_MASKABLE = keras.layers.GlobalMaxPooling1D | keras.layers.GlobalAveragePooling1D
# A value hides a cell if it is this large, and this many times as large as all real values.
_HIDING_FACTOR = 100
# Zeros tell nothing of the size of real values. Beside them, silence in decibels would stand out.
_ASSUMED_SIZE = 9


@dataclass
class Survey:
    run: Run | None = None
    failure: str = ""  # why there is no run
    masked: set[int] = field(default_factory=set)
    hidden: dict[int, float] = field(default_factory=dict)

    def obstacle(self, pooling: keras.Layer) -> str | None:
        """Return why an ordinal layer in place of `pooling` would change the model, if it would."""
        if id(pooling) in self.hidden:
            return (
                f"some of its cells are hidden by the value {self.hidden[id(pooling)]:.3g}, which "
                "would count once the kernel trains; give GlobalOrdinalPooling1D a real mask "
                "instead, from `Masking`, `mask_zero=True` or its `mask` argument"
            )
        if type(pooling) is keras.layers.GlobalMaxPooling1D:
            if id(pooling) in self.masked:
                return (
                    "Keras's global max ignores its input's mask and ours would honour it; "
                    'put in GlobalOrdinalPooling1D(kernel_initializer="max") yourself'
                )
            if not self.run:
                return "only a run can show whether it gets a mask; pass `sample`"
        return None


def survey(model: keras.Model, shapes: Sequence[Shape], sample: Any = None) -> Survey:
    """Run `model` on a made-up batch, which has padding where `sample` may not, and on `sample`."""
    found = Survey()
    poolings = filter(start_of, walk(model))
    hooks = {id(pooling): functools.partial(_look, found, pooling) for pooling in poolings}
    for batch in samples.made_up(model, shapes):
        try:
            found.run = run(model, batch, hooks)
            break
        except Exception as error:  # A user's layer may raise anything.
            found.failure = f"{type(error).__name__}: {error}"
    if sample is not None:
        try:
            found.run = run(model, samples.given(model, sample), hooks)
        except Exception as error:
            raise ValueError(
                f"`sample` must be a batch that '{model.name}' takes, as arrays of the shapes "
                f"{', '.join(map(str, shapes))}. On this one it raised: {error}"
            ) from error
    return found


def _look(found: Survey, pooling: keras.Layer, call: Callable, *args: Any, **kwargs: Any) -> Tensor:
    x = args[0] if args else kwargs["inputs"]
    if isinstance(pooling, _MASKABLE) and (kwargs.get("mask") is not None or _has_mask(x)):
        found.masked.add(id(pooling))
    sign = {"max": 1, "min": -1}.get(start_of(pooling) or "")
    if sign and (values := to_numpy(x)) is not None and values.size:
        for row in values:
            if hiding := _hiding_value(sign * row.astype("float64")):
                found.hidden[id(pooling)] = sign * hiding
    y = call(*args, **kwargs)
    if 0 in tuple(y.shape):  # Some backends allow it.
        raise ValueError(f"The input is too small for '{pooling.name}'.")
    return y


def _hiding_value(cells: np.ndarray) -> float | None:
    """Return the lowest value, if it lies so far below the rest that it is there to lose."""
    lowest = cells.min()
    if not lowest < -_HIDING_FACTOR:
        return None
    rest = cells[cells > 0.9 * lowest]  # Adding -1e4 to cells leaves them slightly apart.
    is_apart = rest.size and -lowest > _HIDING_FACTOR * (np.abs(rest).max() or _ASSUMED_SIZE)
    return float(lowest) if is_apart else None


class _MaskProbe(keras.Layer):
    """Keras tells only a layer whether a tensor carries a mask."""

    def call(self, x: Tensor, mask: Tensor = None) -> Tensor:
        self.saw_mask = mask is not None
        return keras.ops.zeros(())


def _has_mask(x: Tensor) -> bool:
    probe = _MaskProbe(name="probe", autocast=False)
    probe(x)
    return probe.saw_mask
