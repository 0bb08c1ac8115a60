"""Whether a paired difference stands out from the luck of seeds and of test samples."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    """One arm's metric minus another's.

    Attributes:
        mean: Over seeds and test samples.
        interval: Its 95% interval. None with one seed or one sample, whose luck can't be told.
        wins: The number of seeds, out of `seeds`, under which it is below 0.
    """

    mean: float
    interval: tuple[float, float] | None
    wins: int
    seeds: int

    @classmethod
    def of(cls, gaps: np.ndarray) -> "Difference":
        """Summarize (seeds, test samples) differences.

        The t intervals of the seeds' means and of the samples' means are added in quadrature.
        Noise that belongs to neither is counted in both, so the result errs on the wide side.
        """
        mean, by_seed = float(gaps.mean()), gaps.mean(axis=1).round(12)
        interval = None
        if min(gaps.shape) > 1:
            half = float(np.hypot(half_width(by_seed), half_width(gaps.mean(axis=0))))
            interval = (mean - half, mean + half)
        return cls(mean, interval, int((by_seed < 0).sum()), len(gaps))

    @property
    def verdict(self) -> str:
        if self.interval is None or self.interval[0] <= 0 <= self.interval[1]:
            return "no clear difference"
        return "ordinal is better" if self.mean < 0 else "ordinal is worse"

    def text(self, scale: float = 100, digits: int = 2) -> str:
        ends = self.interval and " to ".join(f"{scale * end:+.{digits}f}" for end in self.interval)
        return f"{scale * self.mean:+.{digits}f} ({ends or 'no interval from one seed'})"


def half_width(values: np.ndarray) -> float:
    return float(stats.t.ppf((1 + _CONFIDENCE) / 2, len(values) - 1) * stats.sem(values))
