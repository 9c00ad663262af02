"""Tests of how often an event occurs in two groups. Counts have no noise, and a group often does not vary.

A table is `present` (row, group), the executions that reached a row, and `hits` (row, group, column), those
of them in which a column's event occurred. Columns from `toggles` on are the values of the nets whose toggles
the first columns count. A value is tested only where its net toggles: elsewhere it repeats the row before.
"""

import math

import numpy as np
from numba.extending import register_jitable

from sidelab._jit import compiled

#: A place that fewer executions of a group reach is not tested.
MIN_GROUP = 32
#: A screening adds up many small tables, so it takes smaller groups.
_MIN_SCREENED = 8
_BEST_STEPS = 16


def count_threshold(tests: int, false_alarm: float) -> float:
    """The |t| that chance passes in any of `tests` places with that probability at most, by Chernoff."""
    return math.sqrt(2 * math.log(2 * max(tests, 1) / false_alarm))


@register_jitable
def _deviance(seen: float, expected: float) -> float:
    return 2 * seen * math.log(seen / expected) if seen else 0.0


@register_jitable
def _squared_t(hits0: float, n0: float, hits1: float, n1: float) -> float:
    """Pearson's χ², or the likelihood ratio where that is less: χ² overrates rare events in a small group."""
    n, hits = n0 + n1, hits0 + hits1
    pearson = (hits0 * n1 - hits1 * n0) ** 2 * n / (n0 * n1 * hits * (n - hits))
    if pearson < 9 or n0 == n1:
        return pearson
    rate = hits / n
    ratio = _deviance(hits0, n0 * rate) + _deviance(n0 - hits0, n0 * (1 - rate))
    return min(pearson, ratio + _deviance(hits1, n1 * rate) + _deviance(n1 - hits1, n1 * (1 - rate)))


@compiled()
def count_t(present: np.ndarray, hits: np.ndarray, toggles: int) -> tuple[np.ndarray, int]:
    """|t| (row, column), and the number of places that vary and so were tested. It is at most √n."""
    t, tests = np.zeros((hits.shape[0], hits.shape[2]), np.float32), 0
    for row in range(len(t)):
        n0, n1, first, second = present[row, 0], present[row, 1], hits[row, 0], hits[row, 1]
        for column in range(t.shape[1] if min(n0, n1) >= MIN_GROUP else 0):
            if 0 < first[column] + second[column] < n0 + n1 and (
                column < toggles or first[column - toggles] or second[column - toggles]
            ):
                squared = _squared_t(float(first[column]), float(n0), float(second[column]), float(n1))
                t[row, column] = math.sqrt(squared)
                tests += 1
    return t, tests


class StratifiedScores:
    """Sums χ² over the tables of several strata, so that differences add up whatever their signs."""

    def __init__(self) -> None:
        self._sums = np.zeros((0, 0), np.float32)
        #: (row, column, 3): the strata in which the place varied, the largest χ² of one, and that stratum.
        self._strata = np.zeros((0, 0, 3), np.uint16)

    def update(self, stratum: int, present: np.ndarray, hits: np.ndarray, toggles: int) -> None:
        if len(hits) > (rows := len(self._sums)):
            shape = len(hits) + rows // 8, hits.shape[2]
            sums, strata = np.zeros(shape, np.float32), np.zeros((*shape, 3), np.uint16)
            if rows:
                sums[:rows], strata[:rows] = self._sums, self._strata
            self._sums, self._strata = sums, strata
        _add_stratum(stratum, present, hits, toggles, self._sums, self._strata)

    def blame(self, scores: np.ndarray) -> int:
        """Raises each stratum's score to that of the places where it stood out most. Returns their number.

        Chance gives a place the score s with a probability of about exp(-s / 2) at most.
        """
        return _blame(self._sums, self._strata, scores)


@compiled()
def _add_stratum(
    stratum: int, present: np.ndarray, hits: np.ndarray, toggles: int, sums: np.ndarray, strata: np.ndarray
) -> None:
    for row in range(len(hits)):
        n0, n1, first, second = present[row, 0], present[row, 1], hits[row, 0], hits[row, 1]
        n = n0 + n1
        for column in range(len(first) if min(n0, n1) >= _MIN_SCREENED else 0):
            if 0 < first[column] + second[column] < n and (
                column < toggles or first[column - toggles] or second[column - toggles]
            ):
                squared = _squared_t(float(first[column]), float(n0), float(second[column]), float(n1))
                sums[row, column] += squared * (1 - 1 / n)
                strata[row, column, 0] += 1
                steps = min(squared * _BEST_STEPS, 65535.0)
                if steps > strata[row, column, 1]:
                    strata[row, column, 1] = steps
                    strata[row, column, 2] = stratum


@compiled()
def _blame(sums: np.ndarray, strata: np.ndarray, scores: np.ndarray) -> int:
    places = 0
    for row in range(sums.shape[0]):
        for column in range(sums.shape[1]):
            count = strata[row, column, 0]
            if count:
                places += 1
                total, stratum = sums[row, column], strata[row, column, 2]
                if total > max(count, scores[stratum]):
                    together = total - count - count * math.log(total / count)
                    alone = strata[row, column, 1] / _BEST_STEPS - 2 * math.log(count)
                    scores[stratum] = max(scores[stratum], together, alone)
    return places
