"""Finds the traces that a measurement spoilt: flat, clipped or spiked. One pass, a few numbers a trace."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sidelab.analysis.accumulator import LOOPS, checked_traces
from sidelab.analysis.repeats import fingerprints

#: A spike is this many deviations high, and this many times as high as the usual trace's highest sample.
_SPIKE, _SPIKE_RATIO = 8.0, 2.5
#: The deviations of Gaussian noise between its first and ninth decile.
_DECILES = 2.563
#: Samples of fewer levels pile up at their extremes without any clipping.
_LEVELS = 32
_PAIRED_ROWS = 3
#: A level that moves this many times as far as the samples around it costs five times the traces.
_WANDERING, _WANDERING_SIZE = 2.0, 16
#: About so many samples of a longer trace tell its level.
_LEVEL_SAMPLES = 512
#: What each trace is reduced to.
SUMMARY = np.dtype([("low", "f8"), ("high", "f8"), ("peak", "f4"), ("print", "u8")])


@dataclass(frozen=True)
class Baseline:
    """What the set's traces usually look like, from a few of them that are finite, distinct and not flat."""

    rows: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "Baseline":
        rows = checked_traces(rows)
        rows = rows[np.isfinite(rows).all(axis=1)] if rows.dtype.kind == "f" else rows
        if not len(rows):
            return cls(np.zeros((1, rows.shape[1]), rows.dtype))
        varying = rows[rows.min(axis=1) < rows.max(axis=1)]
        # In a few coarse samples, flat rows are as usual as any.
        rows = varying if len(varying) > 1 and rows.shape[1] >= 8 else rows
        return cls(rows[np.sort(np.unique(fingerprints(rows), return_index=True)[1])])

    @cached_property
    def _ordered(self) -> np.ndarray:
        return np.sort(np.ascontiguousarray(self.rows.T)).T

    @cached_property
    def _normal(self) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's median, and the inverse of a deviation that outliers do not inflate."""
        last = len(self.rows) - 1
        low, centre, high = self._ordered[[last // 10, last // 2, last - last // 10]].astype(np.float64)
        spread = (high - low) / _DECILES
        # A sample that seldom moves has the deviation of the others.
        usual = (
            _middle(np.sort(spread[spread > 0]))
            if spread.any()
            else float(np.ptp(self.rows.astype(float))) or 1
        )
        spread = np.where(spread > 0, np.maximum(spread, usual / 4), usual)
        kind = np.float64 if self.rows.dtype == np.float64 else np.float32
        return centre.astype(kind), (1 / spread).astype(kind)

    @cached_property
    def entropy(self) -> float:
        """About how many bits two traces must happen to agree in, to be equal."""
        rows = self.rows
        lags = range(1, min(len(rows), 1 + _PAIRED_ROWS))
        agreeing = sum(np.count_nonzero(rows[lag:] == rows[:-lag], axis=0) for lag in lags)
        if not (pairs := sum(len(rows) - lag for lag in lags)):
            return 0.0
        if not np.any(agreeing) and (rows != np.rint(rows)).any():
            return 24.0 * rows.shape[1]
        return float(-np.log2((agreeing + 1) / (pairs + 1)).sum())

    @property
    def wanders(self) -> bool:
        """Whether most of the variance is a level that all samples of a trace share."""
        if min(self.rows.shape) < _WANDERING_SIZE:
            return False
        some = slice(None, None, self.rows.shape[1] // _LEVEL_SAMPLES | 1)
        centred = self.rows[:, some] - _middle(self._ordered[:, some])
        levels = _middle(np.sort(centred, axis=1).T)
        return bool(np.abs(levels).mean() > _WANDERING * np.abs(centred - levels[:, None]).mean())

    def summarise(self, traces: np.ndarray) -> np.ndarray:
        traces = np.ascontiguousarray(checked_traces(traces))
        summary, peaks = np.empty(len(traces), SUMMARY), np.empty(len(traces), np.float32)
        LOOPS.peak_deviations(traces, *self._normal, peaks)
        summary["low"], summary["high"] = traces.min(axis=1), traces.max(axis=1)
        summary["peak"], summary["print"] = peaks, fingerprints(traces)
        return summary

    def rails(self, lowest: float, highest: float) -> list[float]:
        """Those of the set's extremes at which samples pile up, as they do at a converter's limits."""
        return list(dict.fromkeys([*self._stuck(lowest, highest), *self._piled(lowest, highest)]))

    def _stuck(self, lowest: float, highest: float) -> list[float]:
        # Noiseless traces idle at their least current, which is never negative.
        ends = [end for end in (min(lowest, 0), highest) if end and len(self.saturated([end]))]
        return ends if ends and len(np.unique(self.rows)) >= min(_LEVELS, len(self.rows)) // 2 else []

    def _piled(self, lowest: float, highest: float) -> list[float]:
        steps = np.count_nonzero(self._ordered[1:] != self._ordered[:-1], axis=0)
        moving = self.rows[:, steps >= min(_LEVELS // 2, len(self.rows) // 2)]
        levels, counts = np.unique(moving[:, :: 1 + moving.size // (1 << 20)], return_counts=True)
        if len(levels) < _LEVELS:
            return []
        ends = (lowest, levels[0], counts[:3]), (highest, levels[-1], counts[::-1][:3])
        piled = [end for end, level, (at, *near) in ends if end == level and at > 3 * max(near) + 8]
        # Counts of toggles stop at 0 by themselves.
        return [end for end in piled if end or self.rows.dtype == np.uint8]

    def saturated(self, rails: list[float]) -> np.ndarray:
        """The samples that most traces have at a rail."""
        half = len(self.rows) // 2
        if half < 2:
            return np.zeros(0, int)
        return np.flatnonzero(
            np.isin(self._ordered[half], rails) & (self._ordered[half] == self._ordered[half - 1])
        )


def _middle(ordered: np.ndarray) -> np.ndarray:
    """The median of sorted rows. Sorting is several times as quick as NumPy's own median."""
    return ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1].mean(axis=0, dtype=np.float64)


def find_spikes(peaks: np.ndarray) -> np.ndarray:
    """A mask, from each trace's `peak`."""
    return peaks > max(_SPIKE, _SPIKE_RATIO * float(_middle(np.sort(peaks))))
