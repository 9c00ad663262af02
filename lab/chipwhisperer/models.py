"""The scopes' limits, and the best way to get the wanted samples of an execution out of each."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

#: Samples since the trigger: the first, and the one after the last.
Span = tuple[int, int]
#: Husky needs this many samples between two segments, and counts their period in 20 bits.
_SEGMENT_GAP, _SEGMENT_PERIODS, _SEGMENTS = 10, 1 << 20, 65_535
FEWEST_SAMPLES = 8


@dataclass(frozen=True)
class Model:
    #: As the package's `get_name` gives it.
    title: str
    buffer: int
    bits: int
    max_rate: float
    gains: tuple[float, float]
    #: The highest sample rate that streams, by the bits of a sample, the most bits first.
    stream_rates: tuple[tuple[int, float], ...] = ()
    segment_buffer: int = 0

    @property
    def is_husky(self) -> bool:
        return "Husky" in self.title

    @property
    def min_clock(self) -> float:
        return 5e6 if self.is_husky else 3.2e6

    @property
    def early_samples(self) -> int:
        """How many samples from before the trigger a capture starts with."""
        return 3 if self.is_husky else 0


_HUSKY_STREAMS = ((12, 13e6), (8, 20e6))
LITE = Model("ChipWhisperer Lite", 24_400, 10, 105e6, (-6.5, 56))
PRO = Model("ChipWhisperer Pro", 96_000, 10, 105e6, (-6.5, 56), ((10, 10e6),))
HUSKY = Model("ChipWhisperer Husky", 131_070, 12, 200e6, (-15, 65), _HUSKY_STREAMS, 98_352)
HUSKY_PLUS = Model("ChipWhisperer Husky Plus", 327_828, 12, 250e6, (-15, 65), _HUSKY_STREAMS, 98_352)
MODELS = {model.title: model for model in (LITE, PRO, HUSKY, HUSKY_PLUS)}


class Shot(NamedTuple):
    """What the scope records of one execution."""

    first: int
    samples: int
    bits: int
    streamed: bool = False
    segments: int = 1
    period: int = 0

    @property
    def spans(self) -> list[Span]:
        starts = (self.first + index * self.period for index in range(self.segments))
        return [(start, start + self.samples) for start in starts]

    @property
    def end(self) -> int:
        return self.first + (self.segments - 1) * self.period + self.samples


def plan(model: Model, spans: Sequence[Span], rate: float) -> list[Shot]:
    """Shots that cover `spans`, which are in order. More than one means stitching repeated executions."""
    first, end = spans[0][0], spans[-1][1]
    if end - first <= model.buffer:
        return [Shot(first, max(FEWEST_SAMPLES, end - first), model.bits)]
    if segmented := _segmented(model, spans):
        return [segmented]
    for bits, fastest in model.stream_rates:
        if rate <= fastest:
            return [Shot(first, end - first, bits, streamed=True)]
    shots: list[Shot] = []
    for start, stop in spans:
        while (start := max(start, shots[-1].end if shots else 0)) < stop:
            shots.append(Shot(start, max(FEWEST_SAMPLES, min(model.buffer, end - start)), model.bits))
    return shots


def _segmented(model: Model, spans: Sequence[Span]) -> Shot | None:
    """One segment for each span, if they are evenly spaced, or nearly so."""
    if not 1 < len(spans) <= _SEGMENTS:
        return None
    period = round((spans[-1][0] - spans[0][0]) / (len(spans) - 1))
    shifted = [
        (start - shift, stop - shift) for (start, stop), shift in zip(spans, itertools.count(0, period))
    ]
    first = min(start for start, _ in shifted)
    samples = max(FEWEST_SAMPLES, max(stop for _, stop in shifted) - first)
    fits = (
        samples * len(spans) <= model.segment_buffer and samples + _SEGMENT_GAP <= period < _SEGMENT_PERIODS
    )
    return (
        Shot(first, samples, model.bits, segments=len(spans), period=period) if fits and first >= 0 else None
    )
