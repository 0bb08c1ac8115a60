"""Names for the types that Keras leaves to its backend."""

from typing import Any

type Tensor = Any
type Shape = tuple[int | None, ...]
