"""How rarely a verdict may be `found` by chance, and the p-values that several tests share."""

from collections.abc import Sequence

import numpy as np

from sidelab.analysis.tails import poisson_cdf

#: For a whole campaign. Each test divides it among all that it tried: samples, orders, hypotheses, models
#: and looks at the data. For one sample of a t-test it gives the customary threshold, |t| of about 4.5.
FALSE_ALARM = 1e-5
#: Evidence that luck gives more rarely than this is no finding yet, but it rules out `none`.
SUSPICION = 1e-3
#: The normal quantile at which a real effect is found nine times in ten.
POWER_QUANTILE = 1.2816


def binomial_chance(right: int, tries: int, luck: float) -> float:
    """The p-value of so many right answers, if each is right with the probability `luck`."""
    from scipy.special import bdtrc

    return float(bdtrc(right - 1, tries, luck)) if right else 1.0


def combine_chances(chances: Sequence[float] | np.ndarray) -> float:
    """The p-value of independent p-values together (Fisher's method)."""
    return poisson_cdf(len(chances) - 1, -np.log(chances).sum()) if len(chances) else 1.0


def chance_accuracy(predicted: np.ndarray, true: np.ndarray) -> float:
    """The accuracy that the same answers would have in a random order."""
    values, counts = np.unique(predicted, return_counts=True)
    ordered = np.sort(true)
    matches = np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values)
    return float(counts @ matches / len(true) ** 2)
