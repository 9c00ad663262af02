"""Splits the cycles into a part to fit and a part to score, each as rows that repeat with other data."""

from hashlib import sha256
from typing import NamedTuple

import numpy as np
from scipy import fft

#: The cycles before the first that `counts` begin with.
HISTORY = 63
MIN_TRACES = 4
_SHORTEST_LOOP, _LEAST_ITERATIONS = 16, 16


class Rows(NamedTuple):
    """Traces, or iterations of a loop."""

    #: (row, class, `HISTORY` + cycle)
    counts: np.ndarray
    #: (row, cycle)
    measured: np.ndarray

    def select(self, rows: slice | np.ndarray) -> "Rows":
        return Rows(self.counts[rows], self.measured[rows])

    def between(self, first: int, end: int) -> "Rows":
        return Rows(self.counts[:, :, first : HISTORY + end], self.measured[:, first:end])


class Split(NamedTuple):
    fitted: Rows
    #: All that was not fitted.
    scored: Rows
    #: Those of its rows that differ only in their data, if there are such.
    repeats: Rows | None
    #: The loop's length in cycles, if the rows are its iterations.
    period: int | None = None


def overlap(counts: np.ndarray, measured: np.ndarray, lag: int) -> Rows:
    """The cycles that both have, if the first simulated one is measured cycle `lag`."""
    first = max(0, -lag)
    end = max(first, min(counts.shape[2] - HISTORY, measured.shape[1] - lag))
    return Rows(counts[:, :, first : HISTORY + end], measured[:, first + lag : end + lag])


def number_executions(counts: np.ndarray) -> np.ndarray:
    """For each row, from 0 as they come. Rows with the same counts, as of the same inputs, share a number."""
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(sha256(row.tobytes()).digest(), len(numbers)) for row in counts])


def order_traces(numbers: np.ndarray) -> tuple[np.ndarray | slice, int]:
    """An order that begins with the traces to fit, and their count, which is 0 if too few differ.

    No execution is in both halves, or its score would be of what was fitted. Its repetitions come last.
    """
    if (distinct := int(numbers.max()) + 1) < MIN_TRACES:
        return slice(None), 0
    scored, repeated = numbers >= -(-distinct // 2), np.ones(len(numbers), bool)
    repeated[np.unique(numbers, return_index=True)[1]] = False
    return np.lexsort((repeated, scored)) if repeated.any() else slice(None), int((~scored).sum())


def split(rows: Rows, weights: np.ndarray, first_traces: int, fits: bool) -> Split:
    """After the `first_traces`, or with none in the middle of time. Unless it `fits`, all is scored."""
    count, cycles = rows.measured.shape
    if first_traces:
        scored = rows.select(slice(first_traces if fits else 0, None))
        return Split(rows.select(slice(first_traces)), scored, scored)
    halves = rows.between(0, cycles // 2), rows.between(cycles // 2 if fits else 0, cycles)
    if period := find_period(weights @ rows.counts[0, :, HISTORY:]):
        fitted, repeats = (_iterations(half, period, weights) for half in halves)
        if min(len(fitted.measured), len(repeats.measured)) >= MIN_TRACES * count:
            return Split(fitted, halves[1], repeats, period)
    return Split(*halves, None)


def find_period(simulated: np.ndarray) -> int | None:
    """The length of a loop that fills most of the cycles."""
    steps = np.diff(simulated)
    size = fft.next_fast_len(2 * len(steps) + 1, real=True)
    sums = fft.irfft(np.abs(fft.rfft(steps, size)) ** 2, size)[: len(steps) // _LEAST_ITERATIONS]
    if len(sums) <= _SHORTEST_LOOP:
        return None
    period = _SHORTEST_LOOP + int(np.argmax(sums[_SHORTEST_LOOP:]))
    return period if sums[period] > sums[0] / 2 else None


def _iterations(rows: Rows, period: int, weights: np.ndarray) -> Rows:
    """Without the stretches that the simulation shows to be no part of the loop."""
    starts = range(0, rows.measured.shape[1] - period + 1, period)
    cut = Rows(*map(np.concatenate, zip(*(rows.between(at, at + period) for at in starts), strict=True)))
    steps = np.diff(weights @ cut.counts[:, :, HISTORY:])
    distances = np.linalg.norm(steps - np.median(steps, axis=0), axis=1)
    return cut.select(distances <= 2 * np.median(distances))
