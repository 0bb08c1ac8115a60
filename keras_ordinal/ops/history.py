"""When eager TensorFlow calls are worth a compilation."""

from collections import Counter

from keras_ordinal._types import Shape

# A compilation costs about as much as this many uncompiled calls.
_CALLS_BEFORE_COMPILING = 20


class ShapeHistory:
    """The shapes that one layer has met, so that inputs of ever new sizes never stall it."""

    def __init__(self) -> None:
        self._calls: Counter[Shape] = Counter()

    def should_compile(self, shape: Shape) -> bool:
        """Record a call. The first shape compiles at once, and others when they keep coming."""
        self._calls[shape] += 1
        return shape == next(iter(self._calls)) or self._calls[shape] > _CALLS_BEFORE_COMPILING
