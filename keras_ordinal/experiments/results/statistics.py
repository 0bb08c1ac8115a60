"""Whether a paired difference stands out from the luck of seeds and of test samples."""

from dataclasses import dataclass

import numpy as np
from scipy import special

_CONFIDENCE = 0.95
MOST_SEEDS_ADVISED = 100


@dataclass(frozen=True)
class Difference:
    """The ordinal arm's metric minus another's.

    Attributes:
        mean: Over seeds and test samples.
        interval: Its 95% interval. None with one seed or one sample, whose luck can't be told.
        wins: The number of seeds, out of `seeds`, under which the ordinal arm was better.
        seeds_needed: With how many seeds a difference of this size would be clear. None if the
            test set is too small for that.
    """

    mean: float
    interval: tuple[float, float] | None
    wins: int
    seeds: int
    is_higher_better: bool = False
    seeds_needed: int | None = None

    @classmethod
    def of(cls, gaps: np.ndarray, step: float = 0, is_higher_better: bool = False) -> "Difference":
        """Summarize (seeds, test samples) differences.

        The seeds' means vary by the luck of seeds and by noise that belongs to one run on one
        sample. The samples' means vary by the luck of samples and by that noise again, which is
        taken out of them. Each part gets its own t quantile (Banerjee's interval).

        For a share, `step` is how far one sample can move it.
        """
        (seeds, samples), mean = gaps.shape, float(gaps.mean())
        by_seed, by_sample = gaps.mean(axis=1).round(12), gaps.mean(axis=0)
        wins = int((by_seed > 0 if is_higher_better else by_seed < 0).sum())
        if min(seeds, samples) < 2:
            return cls(mean, None, wins, seeds, is_higher_better)
        residuals = gaps - by_seed[:, None] - by_sample + mean
        noise = (residuals**2).sum() / (seeds - 1) / (samples - 1) / seeds
        # As if one more sample went each way, or arms that agree on few would seem to be equal.
        of_samples = max(by_sample.var(ddof=1) - noise, 0) / samples + 2 * step**2

        def half(count: int | np.ndarray) -> np.ndarray:
            of_seeds = by_seed.var(ddof=1) / count
            return np.sqrt(_t(count) ** 2 * of_seeds + _t(samples) ** 2 * of_samples)

        ends = mean + half(seeds) * np.array([-1, 1])
        low, high = (ends.clip(-1, 1) if step else ends).tolist()
        counts = np.arange(seeds, MOST_SEEDS_ADVISED + 1)
        needed = next(iter(counts[half(counts) < abs(mean)].tolist()), None)
        return cls(mean, (low, high), wins, seeds, is_higher_better, needed)

    @property
    def is_clear(self) -> bool:
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]

    @property
    def verdict(self) -> str:
        if not self.is_clear:
            return "no clear difference"
        return f"ordinal is {'better' if (self.mean > 0) == self.is_higher_better else 'worse'}"

    def text(self, scale: float = 100, form: str = "+.2f") -> str:
        ends = self.interval and " to ".join(f"{scale * end:{form}}" for end in self.interval)
        lacking = f"no interval from one {'seed' if self.seeds == 1 else 'sample'}"
        return f"{scale * self.mean:{form}} ({ends or lacking})"


def half_width(values: np.ndarray) -> float:
    return float(_t(len(values)) * np.std(values, ddof=1) / np.sqrt(len(values)))


def _t(count: int | np.ndarray) -> np.ndarray:
    return special.stdtrit(count - 1, (1 + _CONFIDENCE) / 2)
