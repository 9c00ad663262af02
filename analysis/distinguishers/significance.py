"""Whether an attack's answers are right more often than luck makes them."""

from collections.abc import Sequence

import numpy as np


def binomial_chance(right: int, tries: int, luck: float) -> float:
    """The p-value of so many right answers, if each is right with the probability `luck`."""
    from scipy.special import bdtrc

    return float(bdtrc(right - 1, tries, luck)) if right else 1.0


def rank_chance(shares: Sequence[float]) -> float:
    """The p-value of the right hypotheses' ranks together, each as a share of all (Fisher's method)."""
    from scipy.special import chdtrc

    return float(chdtrc(2 * len(shares), -2 * np.log(shares).sum())) if shares else 1.0


def chance_accuracy(predicted: np.ndarray, true: np.ndarray) -> float:
    """The accuracy that the same answers would have in a random order."""
    values, counts = np.unique(predicted, return_counts=True)
    ordered = np.sort(true)
    matches = np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values)
    return float(counts @ matches / len(true) ** 2)
