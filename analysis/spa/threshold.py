"""The method `threshold`, after Leveugle, Mkhinini and Maistri (Information 9(5), 2018, section 3.4).

The trace is smoothed, and its peaks are held against a threshold: their mean, the middle of their range, or
the mean of those two. If each operation makes one peak, the peaks on one side are the additions. If it makes
several, their heights are averaged, and the time between two additions tells the doublings. The smoothing,
the threshold and the side are those that give the most orderly loop.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from sidelab.analysis.spa.reading import Reading, from_operations
from sidelab.analysis.spa.signals import (
    LEAST_SHARE,
    MOST_SHARE,
    has_room,
    local_maxima,
    manageable,
    moving_average,
)

METHOD = "threshold"
_SAMPLES_PER_BIT = 384
#: As shares of the samples for one bit.
_SMOOTHINGS = 2.0 ** -np.arange(1.5, 6.6, 0.5)
_PEAKS_AVERAGED = (3, 5, 8)
_FEWEST_ADDITIONS = 4


def read_threshold(trace: np.ndarray, bits: int) -> Reading:
    trace, factor = manageable(trace, bits, max(1, len(trace) // (bits * _SAMPLES_PER_BIT)))
    readings = _readings(trace, bits, factor) if has_room(trace, bits) else ()
    return min(readings, key=lambda reading: reading.doubt_of_model(bits), default=Reading(METHOD))


def _readings(trace: np.ndarray, bits: int, factor: int) -> Iterator[Reading]:
    per_bit = len(trace) / bits
    for width in np.unique((per_bit * _SMOOTHINGS).astype(int).clip(1)).tolist():
        smooth = moving_average(trace, width)
        places = local_maxima(smooth, max(1, width * 5 // 4))
        peaks_per_bit = len(places) / bits
        counts = [count for count in _PEAKS_AVERAGED if peaks_per_bit / 8 < count < peaks_per_bit]
        for count in [*counts, 1] if 1 < peaks_per_bit < 4 else counts:
            heights = moving_average(smooth[places], count)
            middle = np.percentile(heights, (2, 98)).mean()
            for level, side in product((heights.mean(), middle, (heights.mean() + middle) / 2), (1, -1)):
                read = _by_count if count == 1 else _by_time
                if decoded := read(places * factor, side * (heights - level), per_bit * factor):
                    evidence = {"places": places * factor, "heights": heights, "level": level}
                    yield from_operations(METHOD, *decoded, evidence)


_Decoded = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def _by_count(places: np.ndarray, excess: np.ndarray, per_bit: float) -> _Decoded | None:
    """Each peak is an operation, and an addition if its `excess` over the threshold is positive."""
    adds = excess > 0
    if min(adds.sum(), (~adds).sum()) < _FEWEST_ADDITIONS:
        return None
    spread = (excess[adds].var() + excess[~adds].var()) / 2 + 1e-6 * excess.var()
    odds = np.abs(excess) * (excess[adds].mean() - excess[~adds].mean()) / spread
    # Two additions in a row are impossible, and so show how often the threshold errs.
    errors = (adds[1:] & adds[:-1]).sum()
    odds = np.minimum(odds, np.log(max(1, adds.sum() / (3 * errors))) if errors else np.inf)
    edges = np.r_[places[0], (places[1:] + places[:-1]) // 2, places[-1]]
    doubles = np.flatnonzero(~adds)
    following = np.minimum(doubles + 1, len(adds) - 1)
    ones = adds[following]
    spans = np.c_[edges[doubles], edges[doubles + 1 + ones]]
    return ones, np.minimum(odds[doubles], odds[following]), spans, edges[doubles + 1]


def _by_time(places: np.ndarray, excess: np.ndarray, per_bit: float) -> _Decoded | None:
    """Each stretch of peaks beyond the threshold is an addition. Doublings fill the time between them."""
    changes = np.flatnonzero(np.diff(excess > 0, prepend=False, append=False)).reshape(-1, 2)
    firsts, lasts = places[changes[:, 0]], places[changes[:, 1] - 1]
    if len(firsts) < _FEWEST_ADDITIONS:
        return None
    durations = lasts - firsts
    order = np.sort(durations)
    usual = order[np.searchsorted(np.cumsum(order), order.sum() * 0.4)]
    # Stretches far longer than an addition are other work, before or after the loop.
    other = (durations > 3 * usual) | (changes[:, 0] == 0)
    borders = np.c_[np.r_[places[0], lasts[other]], np.r_[firsts[other], places[-1]]]
    start, end = borders[np.argmax(borders[:, 1] - borders[:, 0])]
    marks = ((firsts + lasts) / 2)[(durations >= 0.35 * usual) & (firsts >= start) & (lasts <= end)]
    if len(marks) < _FEWEST_ADDITIONS or not (steps := _steps(np.diff(marks), per_bit)):
        return None
    double, both = steps
    add = both - double
    before, after = (marks[0] - start - add / 2) / double - 1, (end - marks[-1] - add / 2) / double
    exact = np.r_[before, (np.diff(marks) - both) / double, after]
    zeros = np.rint(exact).clip(0).astype(int)
    errors = np.minimum(np.abs(exact - zeros), 0.5)
    odds = (0.5 - errors) / (np.mean(errors[1:-1] ** 2) + 1e-4)
    # Times that fit no whole number of doublings show how often additions are missed or imagined.
    odds = np.minimum(odds, np.log(max(1, 0.5 / (np.mean(errors[1:-1] > 0.25) + 1e-3))))
    odds[[0, -1]] = 1

    groups = np.repeat(np.arange(len(zeros)), zeros + 1)[:-1]
    to_go = (np.cumsum(zeros + 1) - 1)[groups] - np.arange(len(groups))
    group_ends = np.r_[marks - add / 2, marks[-1] + add / 2 + (zeros[-1] + 1) * double]
    doubled = group_ends[groups] - to_go * double
    spans = np.c_[doubled - double, doubled + add * (to_go == 0)].clip(0).astype(int)
    return to_go == 0, odds[groups], spans, doubled.clip(0).astype(int)


def _steps(gaps: np.ndarray, per_bit: float) -> tuple[float, float] | None:
    """The time of a doubling, and that from one addition to the next when only one lies between them."""
    shortest = float(np.percentile(gaps, 25))
    if not LEAST_SHARE * per_bit < shortest < 2 * MOST_SHARE * per_bit:
        return None
    doubles = shortest * np.geomspace(0.2, 0.8, 96)
    turns = np.exp(2j * np.pi * ((gaps - shortest) / doubles[:, None]).astype(np.float32)).mean(axis=1)
    best = int(np.argmax(np.abs(turns)))
    return float(doubles[best]), shortest + float(np.angle(turns[best]) / (2 * np.pi) * doubles[best])
