"""The six outcomes of a fault, and the statistics of a campaign."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

CONFIDENCE = 0.95


class FaultClass(IntEnum):
    """In the order of the 2019 paper's Table II. The names are the keys of `result.json`."""

    uAM = 0
    AM = 1
    UT = 2
    H = 3
    SDC = 4
    LAT = 5

    @property
    def label(self) -> str:
        return self.name.replace("u", "µ")


def classify(
    *,
    trapped: np.ndarray,
    hung: np.ndarray,
    wrong: np.ndarray,
    effects_differ: np.ndarray,
    state_differs: np.ndarray,
    hit_visible: np.ndarray,
) -> np.ndarray:
    """The `FaultClass` of each fault, from boolean arrays. The first that matches decides:

    UT, it trapped; H, it hung; SDC, its output is wrong; AM, its effects differed, or it changed storage
    that software sees and was overwritten; LAT, the state differs at the end; and else µAM.
    """
    masked = effects_differ | (hit_visible & ~state_differs)
    classes = FaultClass.UT, FaultClass.H, FaultClass.SDC, FaultClass.AM, FaultClass.LAT
    return np.select([trapped, hung, wrong, masked, state_differs], classes, FaultClass.uAM).astype(np.uint8)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def rate(events: int, trials: int) -> Estimate:
    """A proportion with Clopper and Pearson's exact two-sided interval."""
    if not 0 <= events <= trials or trials == 0:
        raise ValueError(f"expected between 0 and {trials} events in at least one trial, got {events}")
    tail = (1 - CONFIDENCE) / 2
    low = betaincinv(events, trials - events + 1, tail) if events else 0.0
    high = betaincinv(events + 1, trials - events, 1 - tail) if events < trials else 1.0
    return Estimate(events / trials, float(low), float(high))


def extrapolated_failures(failures: int, faults: int, bits: int, cycles: float) -> Estimate:
    """How many of all `bits` × `cycles` faults would fail (Schirmeier, Borchert and Spinczyk, DSN 2015).

    Unlike a rate, it does not fall when a countermeasure merely adds bits or cycles in which nothing matters.
    """
    return Estimate(*(share * (bits * cycles) for share in rate(failures, faults)))


class Tally:
    """Counts of faults by class, and by place and time of injection. Its size does not grow with them."""

    #: The last axis of each count: the classes, and then the SDCs that were not detected.
    UNDETECTED = len(FaultClass)

    def __init__(self, storages: int, periods: int) -> None:
        self.detected = np.zeros(len(FaultClass), np.int64)
        #: (storage, period of time, class)
        self.map = np.zeros((storages, periods, self.UNDETECTED + 1), np.int64)
        #: (storage, class), and (class). A netlist of cells has too large a map to add up at every use.
        self.by_storage = np.zeros((storages, self.UNDETECTED + 1), np.int64)
        self.totals = self.by_storage.sum(axis=0)
        #: For each kind of label, such as an instruction's address: the counts of each value.
        self.labelled: dict[str, dict[int, np.ndarray]] = {}

    def update(
        self,
        classes: np.ndarray,
        detected: np.ndarray,
        storage: np.ndarray,
        period: np.ndarray,
        **labels: np.ndarray,
    ) -> None:
        undetected = (classes == FaultClass.SDC) & ~detected

        def counted(keys: np.ndarray, size: int) -> np.ndarray:
            columns = self.UNDETECTED + 1
            cells = np.concatenate([keys * columns + classes, keys[undetected] * columns + self.UNDETECTED])
            return np.bincount(cells, minlength=size * columns).reshape(size, columns)

        storages, periods, _ = self.map.shape
        self.detected += np.bincount(classes[detected], minlength=len(FaultClass))
        cells = counted(storage.astype(np.int64) * periods + period, storages * periods)
        self.map += cells.reshape(self.map.shape)
        self.by_storage += counted(storage.astype(np.int64), storages)
        self.totals = self.by_storage.sum(axis=0)
        for kind, values in labels.items():
            distinct, keys = np.unique(values, return_inverse=True)
            totals = self.labelled.setdefault(kind, {})
            for value, counts in zip(distinct.tolist(), counted(keys, len(distinct)), strict=True):
                totals[value] = totals.get(value, 0) + counts

    def flagged(self, kind: str) -> np.ndarray:
        """The counts of the faults whose label of this kind is true."""
        return self.labelled[kind].get(True, np.zeros(self.UNDETECTED + 1, np.int64))

    @property
    def counts(self) -> np.ndarray:
        return self.totals[: self.UNDETECTED]
