"""Signal-to-noise ratio: the variance of the class means over the variance within the classes."""

import numpy as np

from sidelab.analysis.class_sums import LOOPS, ClassSums
from sidelab.analysis.significance import FALSE_ALARM


class Snr(ClassSums):
    def ratio(self) -> np.ndarray:
        """Variables × samples. Classes weigh by their traces. A constant gives 0, a noiseless signal inf."""
        total = self.totals.squares()
        off_centre = self.totals.remainder() ** 2 / self.count
        signal = np.zeros((len(self.counts), *self.sums.shape[::2]))
        LOOPS.add_signal(self.sums, self.counts, self._in_blocks(self.totals.centre()), signal)
        signal = np.clip(signal.reshape(len(signal), -1)[:, : self.samples] - off_centre, 0, total)
        noise = total - signal
        # What is left of a noiseless signal is rounding.
        noiseless = np.where(total > 0, np.inf, 0) * np.ones_like(signal)
        return np.divide(signal, noise, out=noiseless, where=noise > 1e-13 * total)


def chance_level(traces: int, classes: int, tests: int, false_alarm: float = FALSE_ALARM) -> float:
    """The ratio that Gaussian noise exceeds in any of `tests` places with the probability `false_alarm`."""
    from scipy.special import betaincinv

    if not 1 < classes < traces:
        return np.inf
    within = betaincinv((traces - classes) / 2, (classes - 1) / 2, false_alarm / tests)
    return float(1 / within - 1) if within else np.inf


def robust_chance(values: np.ndarray, classes: np.ndarray, enough: float = 0.0) -> float:
    """The p-value that one sample's class means are equal, whatever the distribution of its noise.

    `chance_level` underrates a spike that falls into a small class. Here each class's sum is scaled by its
    own squares too, which bounds that; or the values are ranked (Kruskal and Wallis), unless most are tied.
    Ranking takes longer, and is skipped if the p-value is below `enough` without it.
    """
    from scipy.special import chdtrc

    sizes = np.bincount(classes)
    present = sizes > 0

    def test(scores: np.ndarray, ranked: bool) -> float:
        scores = scores - scores.mean(dtype=np.float64)
        if not (variance := scores @ scores / len(scores)) or present.sum() < 2:
            return 1.0
        scale = sizes * variance
        if not ranked or np.mean(scores**4) > 2.5 * variance**2:
            scale = np.maximum(scale, np.bincount(classes, scores**2))
        total = (np.bincount(classes, scores)[present] ** 2 / scale[present]).sum()
        return 2 * float(chdtrc(present.sum() - 1, total * (1 - 1 / len(scores))))

    if (chance := test(values, ranked=False)) < enough:
        return chance
    _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
    return min(chance, test((np.cumsum(ties) - ties / 2)[which], ranked=True))
