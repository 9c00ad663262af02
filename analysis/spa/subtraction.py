"""Fits and subtracts the work of a processor that runs one short loop after another, to hide an accelerator.

Such work is a level and a ripple that stay the same for a while, and then change at once. The trace is cut
where a change of level pays for itself, and each round of a loop is predicted from its neighbours.
"""

import numpy as np

from sidelab.analysis.spa import extent, rhythm
from sidelab.analysis.spa.signals import (
    autocorrelation,
    checked,
    decimated,
    has_room,
    levelled,
    local_maxima,
    moving_average,
)
from sidelab.analysis.spa.words import Signal

_BLOCKS_PER_BIT = 64
_SHORTEST, _LONGEST = 8, 4 * _BLOCKS_PER_BIT
#: The periods that are tried, and the rounds on each side from which a ripple is estimated.
_PERIODS, _ROUNDS = 10, 4
_SHORTEST_ROUND = 6


def without_loops(trace: np.ndarray, bits: int) -> np.ndarray:
    trace = checked(trace)
    if not has_room(trace, bits):
        return trace
    trace, scale = (trace - trace.mean()) / trace.std(), trace.std()
    # The accelerator's own beat is neither a level nor a ripple to be removed.
    beat = rhythm.find_beat(levelled(trace, len(trace) / bits), bits)
    rest = extent.without_beat(Signal(trace), beat).values.astype(np.float64)
    size = max(1, len(trace) // (bits * _BLOCKS_PER_BIT))
    cuts = np.array([*(size * cut for cut in _changes(decimated(rest, size))[:-1]), len(trace)])
    levels = np.repeat(np.add.reduceat(rest, cuts[:-1]) / np.diff(cuts), np.diff(cuts))
    return scale * (trace - levels - _ripple(rest - levels, max(64, len(trace) // bits // 16)))


def _changes(blocks: np.ndarray) -> list[int]:
    """The cuts that fit levels best by least squares, each at the price of Schwarz's criterion."""
    noise = np.var(np.diff(blocks)) / 2
    price, totals = noise * np.log(len(blocks)), np.r_[0, np.cumsum(blocks - blocks.mean())]
    gains, previous = np.full(len(totals), -np.inf), np.zeros(len(totals), int)
    gains[0] = 0
    lengths = np.arange(_SHORTEST, _LONGEST + 1)
    # No stretch is shorter than _SHORTEST, so that many ends can be settled at once.
    for first in range(_SHORTEST, len(totals), _SHORTEST):
        ends = np.arange(first, min(first + _SHORTEST, len(totals)))
        starts = (ends[:, None] - lengths).clip(0)
        merits = gains[starts] + np.square(totals[ends, None] - totals[starts]) / (ends[:, None] - starts)
        best = merits.argmax(axis=1)
        gains[ends], previous[ends] = merits.max(axis=1) - price, starts[np.arange(len(ends)), best]
    cuts = [len(blocks)]
    while cuts[-1]:
        cuts.append(int(previous[cuts[-1]]))
    return cuts[::-1]


def _ripple(rest: np.ndarray, longest: int) -> np.ndarray:
    """At each time, the mean of the neighbouring rounds of whichever loop fits best there."""
    likeness = autocorrelation(rest, longest + 2)
    periods = local_maxima(likeness, 1)
    periods = periods[(periods >= _SHORTEST_ROUND) & (periods <= longest)]
    periods = periods[np.argsort(-likeness[periods])[:_PERIODS]]
    rest = rest.astype(np.float32)
    ripple, best = np.zeros_like(rest), np.zeros_like(rest)
    for period in periods[likeness[periods] > 4 / np.sqrt(len(rest))].tolist():
        turns = period * np.arange(1, _ROUNDS + 1)
        before, after = (np.sum([np.roll(rest, way * turn) for turn in turns], axis=0) for way in (1, -1))
        width = _ROUNDS * period
        # Near a function's start or end, only the rounds on one side are its own.
        for guess in (before + after, before, after):
            match = moving_average(rest * guess, width).clip(0)
            weight = match / (moving_average(guess * guess, width) + 1e-12)
            better = weight * match > best
            best, ripple = np.where(better, weight * match, best), np.where(better, weight * guess, ripple)
    return ripple
