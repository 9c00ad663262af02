"""The scopes' limits, and the best way to get the wanted samples of an execution out of each."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sidelab.lab.errors import UsageError

#: Samples since the trigger: the first, and the one after the last.
Span = tuple[int, int]
#: Husky needs this many samples between two segments, and counts their period in 20 bits.
_SEGMENT_GAP, _SEGMENT_PERIODS, _SEGMENTS = 10, 1 << 20, 65_535
FEWEST_SAMPLES = 8
MAX_LAG = 32


@dataclass(frozen=True)
class Model:
    #: As the package's `get_name` gives it.
    title: str
    buffer: int
    bits: int
    max_rate: float
    gains: tuple[float, float]
    min_clock: float
    #: How many samples from before the trigger a capture starts with, as the ADC lags behind its logic.
    lag: int
    #: The samples a cycle that it can take. Empty if its PLL decides.
    sampling: tuple[int, ...] = ()
    #: The samples that it records after the offset, however few are asked for.
    fifo: int = 0
    #: The highest sample rate that streams, by the bits of a sample, the most bits first.
    stream_rates: tuple[tuple[int, float], ...] = ()
    segment_buffer: int = 0

    @property
    def is_husky(self) -> bool:
        return "Husky" in self.title

    @property
    def is_nano(self) -> bool:
        return "Nano" in self.title


NANO = Model("ChipWhisperer Nano", 50_000, 8, 20e6, (0, 0), 3.7e6, 3, (1, 2, 4))
LITE = Model("ChipWhisperer Lite", 24_400, 10, 105e6, (-6.5, 56), 3.2e6, 4, (1, 4), 24_573)
PRO = replace(LITE, title="ChipWhisperer Pro", buffer=96_000, fifo=98_307, stream_rates=((10, 10e6),))
HUSKY = Model(
    "ChipWhisperer Husky", 131_070, 12, 200e6, (-15, 65), 5e6, 7, (), 0, ((12, 13e6), (8, 20e6)), 98_352
)
HUSKY_PLUS = replace(
    HUSKY, title="ChipWhisperer Husky Plus", buffer=327_828, max_rate=250e6, segment_buffer=295_056
)
MODELS = {model.title: model for model in (NANO, LITE, PRO, HUSKY, HUSKY_PLUS)}


class Shot(NamedTuple):
    """What the scope records of one execution."""

    first: int
    samples: int
    bits: int
    streamed: bool = False
    segments: int = 1
    #: From one segment to the next. At 0 each has a trigger, and so an execution, of its own.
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
    if model.is_nano and end > model.buffer:
        raise UsageError(
            f"the {model.title} records only the first {model.buffer:,} samples after the trigger, and this "
            f"trace reaches to {end:,}; give a `window=` within them, or fewer `samples=`"
        )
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


def executions_a_shot(model: Model, shot: Shot) -> int:
    """How many executions the scope can record as segments before it is read."""
    plain = shot.segments == 1 and not shot.streamed
    return max(1, min(_SEGMENTS, model.segment_buffer // shot.samples)) if plain else 1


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
