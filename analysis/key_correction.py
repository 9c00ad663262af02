"""Corrects a few wrong subkeys, from the fact that some linear function of the right ones is small."""

from typing import NamedTuple

import numpy as np

_DOUBTFUL, _KEPT = 48, 1 << 15
#: Wrong hypotheses make this many numbers small by chance less than once in 10^13 times.
CHECKED = 5


class Smallness(NamedTuple):
    """For the right subkeys, subkeys @ `effects` + `offset` is at most `bound` in magnitude, modulo `q`."""

    effects: np.ndarray
    offset: np.ndarray | int
    q: int
    bound: int

    def correct(self, candidates: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, int]:
        """One candidate for each unknown, and how many combinations were tried.

        Both arrays are unknown × candidate, with the best hypothesis first at no cost. It tries the cheapest
        combinations of the others, and returns the best hypotheses if none fits.
        """
        chosen = candidates[:, 0].copy()
        totals, spent = (chosen @ self.effects + self.offset)[None], np.zeros(1)
        history, tried = [], 1
        for unknown in np.argsort(costs[:, 1])[:_DOUBTFUL]:
            if self._holds(totals).any():
                break
            spent = (spent[:, None] + costs[unknown]).ravel()
            kept = np.argpartition(spent, min(_KEPT, len(spent) - 1))[:_KEPT]
            parents, picks = np.divmod(kept, costs.shape[1])
            changes = candidates[unknown, picks] - chosen[unknown]
            totals, spent = totals[parents] + changes[:, None] * self.effects[unknown], spent[kept]
            history.append((unknown, parents, picks))
            tried += int(np.count_nonzero(picks))
        for found in np.flatnonzero(self._holds(totals))[:1]:
            for unknown, parents, picks in reversed(history):
                chosen[unknown], found = candidates[unknown, picks[found]], parents[found]
        return chosen, tried

    def _holds(self, totals: np.ndarray) -> np.ndarray:
        return ((totals + self.bound) % self.q <= 2 * self.bound).all(axis=1)
