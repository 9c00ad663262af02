"""Fits and subtracts the work of a processor that runs one short loop after another, to hide an accelerator.

Such work is a level and a ripple that stay the same for a while, and then change at once. The trace is cut
where a change pays for itself, and each stretch loses its own level and its own ripple.
"""

from itertools import pairwise

import numpy as np

from sidelab.analysis.spa.signals import checked, decimated, has_room

_BLOCKS_PER_BIT = 64
_SHORTEST, _LONGEST = 8, 4 * _BLOCKS_PER_BIT
#: A ripple must repeat this often within a stretch to be fitted.
_REPEATS = 6
_LONGEST_RIPPLE = 64


def without_loops(trace: np.ndarray, bits: int) -> np.ndarray:
    trace = checked(trace)
    if not has_room(trace, bits):
        return trace
    size = max(1, len(trace) // (bits * _BLOCKS_PER_BIT))
    cuts = [*(size * cut for cut in _changes(decimated(trace, size))[:-1]), len(trace)]
    return np.concatenate([_without_ripple(trace[first:end]) for first, end in pairwise(cuts)])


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


def _without_ripple(stretch: np.ndarray) -> np.ndarray:
    """Less its mean, and less the periodic shape that explains most beyond what noise would."""
    stretch = stretch - stretch.mean()
    periods = np.arange(2, min(_LONGEST_RIPPLE, len(stretch) // _REPEATS) + 1)
    if not len(periods):
        return stretch
    products = np.fft.irfft(np.abs(np.fft.rfft(stretch, 2 * len(stretch))) ** 2)[: len(stretch)]
    # Folding at a period explains as much as the stretch resembles itself at the period's multiples.
    merits = [(2 * products[period::period].sum() - products[0]) * period for period in periods]
    if max(merits) < 6 * products[0]:
        return stretch
    phases = np.arange(len(stretch)) % periods[int(np.argmax(merits))]
    return stretch - (np.bincount(phases, stretch) / np.bincount(phases))[phases]
