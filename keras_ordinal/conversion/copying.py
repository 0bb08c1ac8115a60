"""A deep copy of live layers.

A config forgets whatever happened after construction: state, ties, adapters and attributes. So
does `copy.deepcopy`, which saves and loads a Keras object. This copies the objects themselves,
each once, so what was shared inside the source is shared inside the copy.
"""

import contextlib
import copy
import functools
import sys
import types
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import keras

from keras_ordinal.conversion import internals
from keras_ordinal.traversal import has_graph

_ATOMS = (type(None), int, float, str, bytes, type, types.ModuleType, keras.KerasTensor)
_STATEFUL = (keras.Operation, keras.Variable, keras.Metric)


class Copier:
    """Copies any value. Models with a graph are handed to `copy_graph`, which must `remember`."""

    def __init__(self, copy_graph: Callable[[keras.Model], keras.Model]) -> None:
        self.copy_graph = copy_graph
        # Holding the originals keeps their ids from being used again.
        self._copies: dict[int, tuple[Any, Any]] = {}

    def __contains__(self, original: Any) -> bool:
        return id(original) in self._copies

    def __call__(self, value: Any) -> Any:
        if value in self:
            return self._copies[id(value)][1]
        return value if isinstance(value, _ATOMS) else self.remember(value, self._copy(value))

    def remember(self, original: Any, new: Any) -> Any:
        self._copies[id(original)] = original, new
        return new

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if has_graph(value):
            return self.copy_graph(value)
        if isinstance(value, keras.layers.InputLayer | keras.Optimizer):
            return kind.from_config(value.get_config())
        if isinstance(value, keras.layers.TFSMLayer):
            return self._saved_model_layer(value)
        if isinstance(value, (*_STATEFUL, keras.Loss)):
            return self._with_attributes(value, object.__new__(kind))
        if isinstance(value, list | dict | set | tuple):
            return self._container(value)
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self(value.__self__))
        if isinstance(value, types.FunctionType):
            return self._function(value) if reaches_state(value) else value
        if isinstance(value, functools.partial):
            return kind(self(value.func), *self(value.args), **self(value.keywords))
        if (new := self._backend_object(value)) is not None:
            return new
        try:
            if not hasattr(value, "__dict__") and not hasattr(value, "__slots__"):
                return copy.deepcopy(value)
            new = copy.copy(value)
        except Exception:
            return value  # A lock, a file or a handle, which both models can use.
        return value if new is value else self._with_attributes(value, new)

    def _with_attributes(self, value: Any, new: Any) -> Any:
        self.remember(value, new)
        is_operation = isinstance(value, keras.Operation)
        state = internals.own_state(value) if is_operation else getattr(value, "__dict__", {})
        for name, attribute in list(state.items()):
            vars(new)[name] = self(attribute)  # Past `__setattr__`: its records are copied too.
        for kind in type(value).__mro__:
            for slot in vars(kind).values() if "__slots__" in vars(kind) else ():
                if isinstance(slot, types.MemberDescriptorType):
                    with contextlib.suppress(AttributeError):  # The slot is empty.
                        slot.__set__(new, self(slot.__get__(value)))
        return new

    def _container(self, value: Any) -> Any:
        kind = type(value)
        if hasattr(value, "__wrapped__"):  # TensorFlow's proxies for dicts and tuples
            return kind(self(value.__wrapped__))
        if isinstance(value, tuple):
            items = list(map(self, value))
            is_same = all(new is old for new, old in zip(items, value, strict=True))
            return value if is_same else tuple.__new__(kind, items)
        # The base's methods, because those of Keras's lists would track each item a second time.
        base: Any = next(base for base in (OrderedDict, dict, list, set) if isinstance(value, base))
        new = self._with_attributes(value, base.__new__(kind))
        if isinstance(value, dict):
            for key, item in value.items():
                base.__setitem__(new, self._key(key), self(item))
            if hasattr(value, "default_factory"):
                new.default_factory = value.default_factory
        elif isinstance(value, set):
            set.update(new, map(self._key, value))
        else:
            list.extend(new, map(self, list.copy(value)))
        return new

    def _key(self, key: Any) -> Any:
        """Keras keeps sets of the ids of layers and weights, which must become the copies'."""
        if type(key) is int and key in self._copies:
            return id(self._copies[key][1])
        return self(key) if isinstance(key, _STATEFUL) else key

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        """Return `function`, reading the copies of the layers and weights that it reads."""
        cells = function.__closure__ or ()
        unfilled = [cell for cell in cells if cell not in self and reaches_state(cell)]
        for cell in unfilled:
            self.remember(cell, types.CellType())
        read = {name: v for name, v in _globals_read(function).items() if reaches_state(v)}
        namespace = dict(function.__globals__) if read else function.__globals__
        closure = tuple(self(cell) if cell in self else cell for cell in cells)
        new = types.FunctionType(function.__code__, namespace, function.__name__, None, closure)
        self._with_attributes(function, new)
        new.__defaults__ = self(function.__defaults__)
        new.__kwdefaults__ = self(function.__kwdefaults__)
        namespace.update({name: self(value) for name, value in read.items()})
        for cell in unfilled:
            self(cell).cell_contents = self(cell.cell_contents)
        return new

    def _saved_model_layer(self, layer: keras.Layer) -> keras.Layer:
        """Load it again: its functions are bound to its variables, out of Python's reach."""
        new = type(layer)(**layer.get_config())
        for old, weight in zip(layer.weights, new.weights, strict=True):
            self.remember(old, weight).assign(old.numpy())
            weight.trainable = old.trainable
        return new

    def _backend_object(self, value: Any) -> Any:
        """Return the copy of a framework's own object, or None for any other."""
        tf, jax, torch = map(sys.modules.get, ("tensorflow", "jax", "torch"))
        if jax and isinstance(value, jax.Array):
            # Immutable, but `fit` and `predict` donate the buffer, which deletes it.
            return value if isinstance(value, jax.core.Tracer) else value.copy()
        if torch and isinstance(value, torch.Tensor):
            return copy.deepcopy(value if value.is_leaf else value.detach())
        if tf and isinstance(value, tf.Variable):
            # Made anew, it belongs to the same distribution strategy as the new kernels.
            options = {"aggregation": value.aggregation, "synchronization": value.synchronization}
            name = value.name.partition(":")[0]
            return tf.Variable(value.numpy(), value.trainable, name=name, **options)
        if tf and isinstance(value, tf.types.experimental.PolymorphicFunction):
            inner = self(value.python_function)
            is_same = inner is value.python_function
            return value if is_same else tf.function(inner, value.input_signature)
        module = type(value).__module__
        is_reference = module.startswith("tensorflow.") and hasattr(value, "ref")
        if is_reference and not tf.is_tensor(value):  # type: ignore[union-attr]
            return None  # How a checkpoint finds a layer's children.
        # Tensors, lookup tables, devices and the like don't change.
        return value if module.partition(".")[0] in ("tensorflow", "jax", "jaxlib") else None


def reaches_state(value: Any, seen: set[int] | None = None) -> bool:
    """Whether `value` is a layer or a weight, or holds one."""
    seen = set() if seen is None else seen
    if isinstance(value, _ATOMS) or id(value) in seen:
        return False
    seen.add(id(value))
    return isinstance(value, _STATEFUL) or any(reaches_state(part, seen) for part in _parts(value))


def _parts(value: Any) -> list[Any]:
    match value:
        case dict():
            return list(value.values())
        case list() | tuple() | set():
            return list(value)
        case types.MethodType():
            return [value.__self__]
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case types.CellType():
            return [] if value == types.CellType() else [value.cell_contents]
        case types.FunctionType():
            defaults = [value.__defaults__, value.__kwdefaults__]
            return [value.__closure__, *defaults, *_globals_read(value).values()]
    return list(getattr(value, "__dict__", {}).values())


def _globals_read(function: types.FunctionType) -> dict[str, Any]:
    """Return the layers, weights, containers and neighbouring functions that `function` names."""
    if str(function.__globals__.get("__name__")).startswith("keras."):
        return {}
    names, codes = set(), [function.__code__]
    for code in codes:
        names |= set(code.co_names)
        codes += [const for const in code.co_consts if isinstance(const, types.CodeType)]
    return {
        name: value
        for name in names & function.__globals__.keys()
        if isinstance(value := function.__globals__[name], (*_STATEFUL, list, tuple, dict))
        or (isinstance(value, types.FunctionType) and value.__globals__ is function.__globals__)
    }
