"""Starting points for (ranks, channels) kernels. Rank 0 is the largest cell."""

import abc
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import keras
import numpy as np

from keras_ordinal import _arguments
from keras_ordinal._types import Tensor
from keras_ordinal.ops.definition import normalize

type Shares = tuple[float, float, float]

_MAX, _MEAN, _MIN = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
_register = keras.saving.register_keras_serializable("keras_ordinal")


class RankProfile(keras.initializers.Initializer, abc.ABC):
    """Gives every channel the same weights. Subclasses define `profile`."""

    @abc.abstractmethod
    def profile(self, num_ranks: int) -> np.ndarray:
        """Return one non-negative number a rank, at any scale."""

    def shares(self) -> Shares | None:
        """Return the same pooling as shares of the max, the mean and the min, if it is one."""
        return None

    def __call__(self, shape: Sequence[int], dtype: str | None = None) -> Tensor:
        profile = self.profile(shape[0])
        kernel = np.tile((profile / profile.sum())[:, None], (1, shape[1]))
        return keras.ops.convert_to_tensor(kernel, dtype or keras.config.floatx())

    def get_config(self) -> dict[str, Any]:
        return {}


@_register
class Average(RankProfile):
    """Average pooling: every rank has the same weight."""

    def profile(self, num_ranks: int) -> np.ndarray:
        return np.ones(num_ranks)

    def shares(self) -> Shares:
        return _MEAN


@_register
class Mixed(RankProfile):
    """Half max pooling and half the average.

    Example:
        >>> keras.ops.convert_to_numpy(ko.initializers.Mixed()((4, 1))).ravel().tolist()
        [0.625, 0.125, 0.125, 0.125]
    """

    def profile(self, num_ranks: int) -> np.ndarray:
        return (np.arange(num_ranks) == 0) + 1 / num_ranks

    def shares(self) -> Shares:
        return (0.5, 0.5, 0.0)


@_register
class TopK(RankProfile):
    """The mean of the `k` largest cells.

    Example:
        >>> keras.ops.convert_to_numpy(ko.initializers.TopK(2)((4, 1))).ravel().tolist()
        [0.5, 0.5, 0.0, 0.0]
    """

    def __init__(self, k: int) -> None:
        self.k = _arguments.positive_int("k", k)

    def profile(self, num_ranks: int) -> np.ndarray:
        if self.k > num_ranks:
            raise ValueError(f"`k` must be at most the {num_ranks} ranks. Received: k={self.k}")
        return (np.arange(num_ranks) < self.k).astype(float)

    def shares(self) -> Shares | None:
        return _MAX if self.k == 1 else None

    def get_config(self) -> dict[str, Any]:
        return {"k": self.k}


@_register
class Quantile(RankProfile):
    """The `q` quantile, interpolated as `numpy.quantile` does: 0 is min, 0.5 median, 1 max.

    Example:
        >>> keras.ops.convert_to_numpy(ko.initializers.Quantile(0.75)((4, 1))).ravel().tolist()
        [0.25, 0.75, 0.0, 0.0]
    """

    def __init__(self, q: float) -> None:
        self.q = _fraction("q", q)

    def profile(self, num_ranks: int) -> np.ndarray:
        distance = np.abs(np.arange(num_ranks) - (1 - self.q) * (num_ranks - 1))
        return np.maximum(1 - distance, 0)

    def shares(self) -> Shares | None:
        return {0.0: _MIN, 1.0: _MAX}.get(self.q)

    def get_config(self) -> dict[str, Any]:
        return {"q": self.q}


@_register
class GeometricDecay(RankProfile):
    """Each rank has `decay` times the weight of the one above: 0 is max, 1 the average.

    Example:
        >>> keras.ops.convert_to_numpy(ko.initializers.GeometricDecay(0)((3, 1))).ravel().tolist()
        [1.0, 0.0, 0.0]
    """

    def __init__(self, decay: float) -> None:
        self.decay = _fraction("decay", decay)

    def profile(self, num_ranks: int) -> np.ndarray:
        return self.decay ** np.arange(num_ranks)

    def shares(self) -> Shares | None:
        return {0.0: _MAX, 1.0: _MEAN}.get(self.decay)

    def get_config(self) -> dict[str, Any]:
        return {"decay": self.decay}


@_register
class Uniform(keras.initializers.RandomUniform):
    """Weights drawn uniformly from [0, 1), then divided by their channel's sum."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(0.0, 1.0, seed)

    def __call__(self, shape: Sequence[int], dtype: str | None = None) -> Tensor:
        return normalize(super().__call__(shape, dtype))

    def get_config(self) -> dict[str, Any]:
        return {"seed": super().get_config()["seed"]}


NAMED: dict[str, Callable[[], keras.initializers.Initializer]] = {
    "average": Average,
    "max": lambda: Quantile(1.0),
    "min": lambda: Quantile(0.0),
    "median": lambda: Quantile(0.5),
    "mixed": Mixed,
    "uniform": Uniform,
}


def get(identifier: Any) -> Callable[..., Tensor]:
    """Return the initializer for one of our names, a config, or any Keras initializer."""
    if isinstance(identifier, dict) or callable(identifier):
        return keras.initializers.get(identifier)
    return NAMED[_arguments.one_of("kernel_initializer", identifier, NAMED)]()


def for_shares(initializer: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return what starts a (3, channels) kernel of the mixed form as `initializer`'s pooling."""
    if not isinstance(initializer, RankProfile):
        return initializer
    shares = initializer.shares()
    if shares is None:
        arguments = ", ".join(f"{name}={value}" for name, value in initializer.get_config().items())
        raise ValueError(
            'With form="mixed", `kernel_initializer` must be a mix of the max, the mean and the '
            'min: "average", "max", "min", "mixed" or "uniform". Use form="full" for any other. '
            f"Received: {type(initializer).__name__}({arguments})"
        )
    return lambda shape, dtype=None: keras.ops.convert_to_tensor(
        np.outer(shares, np.ones(shape[1])), dtype
    )


def _fraction(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"`{name}` must be a number from 0 to 1. Received: {name}={value!r}")
    return float(value)
