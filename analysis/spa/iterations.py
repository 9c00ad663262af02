"""Cuts the trace of a regular loop into its iterations."""

import numpy as np

from sidelab.analysis.spa import extent, rhythm
from sidelab.analysis.spa.signals import (
    LEAST_SHARE,
    MOST_SHARE,
    has_room,
    levelled,
    manageable,
    whitened,
)
from sidelab.analysis.spa.words import Parse, Signal

FEWEST_SEGMENTS = 8


def _equal_segments(samples: int, count: int) -> Parse:
    if not FEWEST_SEGMENTS <= count <= samples:
        raise ValueError(f"the segments must number from {FEWEST_SEGMENTS} to {samples:,}, not {count:,}")
    return Parse(np.arange(count) * samples // count, np.zeros(count, int), np.array([samples // count]))


def find_iterations(trace: np.ndarray, bits: int, segments: int | None) -> Parse | None:
    """`segments` equal parts, or else the longest even repetition of about `bits` iterations.

    Those are cut at any one place in the loop.
    """
    if segments is not None:
        return _equal_segments(len(trace), segments)
    trace, factor = manageable(trace, bits)
    if not has_room(trace, bits):
        return None
    per_bit = len(trace) / bits
    level = levelled(trace, 2 * per_bit)
    signal = Signal(whitened(level, min(48, int(per_bit) // 32)))
    particular = extent.without_beat(signal, rhythm.find_beat(level, bits))
    if not (length := rhythm.period(particular.values, LEAST_SHARE * per_bit, MOST_SHARE * per_bit)):
        return None
    parse = rhythm.follow(signal, length, max(1, length // 128), times=2)
    parse = parse[parse.ends <= signal.size]
    parse = parse[extent.members(extent.belonging(particular, parse, parse))]
    if len(parse) < FEWEST_SEGMENTS:
        return None
    starts = np.rint(rhythm.unbroken_starts(parse[extent.nearest_run(parse, bits)])).astype(int)
    parse = Parse(starts * factor, np.zeros(len(starts), int), parse.lengths * factor)
    return parse if len(parse) >= FEWEST_SEGMENTS else None
