"""Argument checks whose errors name the argument, what is allowed and what arrived."""

from collections.abc import Collection, Iterable
from numbers import Integral
from typing import Any

import keras


def one_of(name: str, value: Any, allowed: Collection[Any]) -> Any:
    if value not in list(allowed):
        raise ValueError(f"`{name}` must be one of {list(allowed)}. Received: {name}={value!r}")
    return value


def positive_int(name: str, value: Any) -> int:
    if not _is_positive_int(value):
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}")
    return int(value)


def positive_ints(name: str, value: Any, length: int) -> tuple[int, ...]:
    """Return one integer an axis, from a single integer or a sequence."""
    values = tuple(value) if isinstance(value, Iterable) else (value,) * length
    if len(values) != length or not all(map(_is_positive_int, values)):
        raise ValueError(
            f"`{name}` must be a positive integer or a tuple of {length} of them. "
            f"Received: {name}={value!r}"
        )
    return tuple(map(int, values))


def padding(value: Any) -> str:
    return _in_any_case("padding", value, ("valid", "same"))


def data_format(value: Any) -> str:
    if value is None:
        return keras.config.image_data_format()
    return _in_any_case("data_format", value, ("channels_last", "channels_first"))


def _in_any_case(name: str, value: Any, allowed: Collection[str]) -> str:
    return str(value).lower() if str(value).lower() in allowed else one_of(name, value, allowed)


def _is_positive_int(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0
