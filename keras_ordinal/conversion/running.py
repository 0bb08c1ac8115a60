"""Running a model once to see what each layer gives, without leaving a trace on it."""

import contextlib
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_ordinal.traversal import walk

# Of a larger output only every few values are kept, so a deep network's run stays small.
_MAX_VALUES_KEPT = 2**15

# Is called in place of a layer's `call`, with that `call` and then its arguments.
type Hook = Callable[..., Any]


class Output(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    values: np.ndarray


class Run(NamedTuple):
    sample: Any
    calls: list[tuple[keras.Layer, list[Output]]]  # in the order in which they returned


def run(
    model: keras.Model,
    sample: Any,
    hooks: Mapping[int, Hook],
    variables: Iterable[tuple[keras.Variable, Any]] = (),
) -> Run:
    """Call `model` for inference. `hooks` go by layers' ids, and `variables` get other values."""
    calls = []

    def watched(layer: keras.Layer, call: Callable) -> Callable:
        hook = hooks.get(id(layer))

        def call_and_record(*args: Any, **kwargs: Any) -> Any:
            outputs = hook(call, *args, **kwargs) if hook else call(*args, **kwargs)
            calls.append((layer, _summarize(outputs)))
            return outputs

        return call_and_record

    layers = walk(model)
    # Keras sets masks on the tensors that it is given, so the user's own stay out of reach.
    batch = keras.tree.map_structure(_own_tensor, sample)
    with _attributes_kept(layers), _random_state_kept(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for layer in layers:
            method = "quantized_call" if layer.quantization_mode else "call"
            vars(layer)[method] = watched(layer, getattr(layer, method))
        # The scope takes every update of a state or a seed, and drops it.
        with keras.StatelessScope(list(variables)):
            model(batch, training=False)
    return Run(sample, calls)


def to_numpy(x: Any) -> np.ndarray | None:
    """Return a tensor's values, or None if it has none, as inside a traced loop."""
    try:
        if keras.backend.standardize_dtype(x.dtype) == "bfloat16":
            x = keras.ops.cast(x, "float32")
        return np.asarray(keras.ops.convert_to_numpy(x))
    except Exception:  # Each backend has errors of its own for this.
        return None


def _summarize(outputs: Any) -> list[Output]:
    summaries = []
    for y in keras.tree.flatten(outputs):
        if (values := to_numpy(y)) is not None:
            step = values.size // _MAX_VALUES_KEPT + 1
            while np.gcd(step, values.size or 1) > 1:  # or some channels would never be seen
                step += 1
            summaries.append(Output(values.shape, str(y.dtype), values.ravel()[::step].copy()))
    return summaries


def _own_tensor(x: Any) -> Any:
    if isinstance(x, np.ndarray) and x.dtype.kind not in "OSU":
        return keras.ops.convert_to_tensor(x.copy())
    is_dense_number = keras.ops.is_tensor(x) and "string" not in str(x.dtype)
    return keras.ops.copy(x) if is_dense_number else x


@contextlib.contextmanager
def _attributes_kept(layers: Iterable[keras.Layer]) -> Iterator[None]:
    """Undo what calls do to attributes, such as counting themselves or keeping their inputs."""
    holders: list[Any] = [vars(layer) for layer in layers]
    holders += [v for own in holders for v in own.values() if isinstance(v, list | dict)]
    saved = [
        (holder, dict(holder) if isinstance(holder, dict) else holder[:]) for holder in holders
    ]
    try:
        yield
    finally:
        for holder, items in saved:
            if isinstance(holder, dict):
                for key in holder.keys() - items.keys():
                    del holder[key]
                holder.update({k: v for k, v in items.items() if holder.get(k, holder) is not v})
            elif list(map(id, holder)) != list(map(id, items)):
                holder[:] = items


@contextlib.contextmanager
def _random_state_kept() -> Iterator[None]:
    """Restore the global generators, so two runs draw alike and the user's draws don't shift."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if keras.backend.backend() == "torch":
            import torch

            stack.enter_context(torch.random.fork_rng())
            stack.enter_context(torch.no_grad())
        yield
