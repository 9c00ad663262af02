"""Signal-to-noise ratio: the variance of the class means over the variance within the classes."""

import numpy as np

from sidelab.analysis.class_sums import ClassSums
from sidelab.analysis.significance import FALSE_ALARM


class Snr(ClassSums):
    def ratio(self) -> np.ndarray:
        """Variables × samples. Classes weigh by their traces. A constant gives 0, a noiseless signal inf."""
        total = self.totals.squares()
        off_centre = self.totals.moved(self.totals.centre())[0] ** 2 / self.count
        signal = np.empty((len(self.counts), self.samples))
        for variable, counts in enumerate(self.counts):
            weights = 1 / counts[counts > 0]
            for samples, sums in self.centred(variable):
                signal[variable, samples] = weights @ np.square(sums, out=sums)
        signal = np.clip(signal - off_centre, 0, total)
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


def points_of_interest(ratio: np.ndarray, count: int, spacing: int = 1) -> np.ndarray:
    """The `count` highest samples of one variable's ratio, at least `spacing` apart, in time order."""
    free, points = np.ones(len(ratio), bool), list[int]()
    for sample in np.argsort(-ratio, kind="stable"):
        if len(points) == count:
            break
        if free[sample]:
            points.append(int(sample))
            free[max(0, sample - spacing + 1) : sample + spacing] = False
    return np.array(sorted(points), np.int64)
