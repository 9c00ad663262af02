"""Cuts the trace of a regular loop into its iterations."""

from dataclasses import replace

import numpy as np

from sidelab.analysis.spa import extent, rhythm
from sidelab.analysis.spa.signals import (
    LEAST_SHARE,
    MOST_SHARE,
    has_room,
    levelled,
    manageable,
    rows,
    whitened,
)
from sidelab.analysis.spa.words import Parse, Signal

FEWEST_SEGMENTS = 8
_ROUNDS = 3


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
    whole = trace
    trace, factor = manageable(whole, bits)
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
    parse = _to_the_sample(whole, parse, 2 * factor) if factor > 1 else parse
    return parse if len(parse) >= FEWEST_SEGMENTS else None


def _to_the_sample(trace: np.ndarray, parse: Parse, reach: int) -> Parse:
    """Cuts that were found in a coarser trace would blur a leak of one sample."""
    length = int(parse.lengths[0])
    steps = np.pad(np.diff(trace, prepend=trace[0]).astype(np.float32), reach)
    near = rows(steps, parse.starts, length + 2 * reach)
    shape = near[len(near) // 2, reach : reach + length]
    for _ in range(_ROUNDS):
        fits = [near[:, shift : shift + length] @ shape for shift in range(2 * reach + 1)]
        shifts = np.argmax(fits, axis=0)
        shape = rows(steps, parse.starts + shifts, length).mean(axis=0)
    return replace(parse, starts=(parse.starts + shifts - reach).clip(0, len(trace) - length))
