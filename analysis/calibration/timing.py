"""Finds where the simulated cycles lie in measured traces: the samples in a cycle, and the offset."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import fft

from sidelab.analysis.clock import Clock

#: Whole numbers up to this are tried. Any other rate must be given, or show as a line in the spectrum.
MAX_WHOLE_RATE = 64
_PHASES, _SEARCHED_SAMPLES, _CLOCK_TRACES = 8, 1 << 19, 16
#: With this correlation and this many standard deviations, no other rate is tried.
_CLEAR_CORRELATION, _CLEAR_SCORE = 0.2, 100


class Sampling(NamedTuple):
    """How samples are averaged into cycles."""

    samples_per_cycle: float
    #: The part of a cycle that is dropped at first.
    phase: float = 0.0
    #: Followed in each trace, if the scope did not sample on it.
    clock: Clock | None = None

    def cycles(self, traces: np.ndarray) -> np.ndarray:
        """(trace, cycle): the mean of each cycle's samples."""
        rate = self.samples_per_cycle
        if self.clock:
            first = round(self.phase * _PHASES)
            edges = [self.clock.divide(trace, _PHASES)[0][first::_PHASES] for trace in traces]
        elif rate == int(rate):
            whole = traces[:, round(self.phase * rate) :]
            count = whole.shape[1] // int(rate)
            return whole[:, : count * int(rate)].reshape(len(traces), count, int(rate)).mean(axis=2)
        else:
            edges = [np.arange(self.phase * rate, traces.shape[1], rate)] * len(traces)
        count, places = min(map(len, edges)), np.arange(traces.shape[1] + 1)
        rows = [
            np.diff(np.interp(each[:count], places, np.r_[0, (trace - trace.mean()).cumsum(dtype=float)]))
            for each, trace in zip(edges, traces, strict=True)
        ]
        return np.array(rows) / rate + traces.mean(axis=1, keepdims=True)


class Timing(NamedTuple):
    sampling: Sampling
    #: The measured cycle that goes with the first simulated one.
    lag: int
    correlation: float
    #: In standard deviations, were the samples independent.
    score: float


def find_timing(simulated: np.ndarray, traces: np.ndarray, rate: float | None, by_trace: bool) -> Timing:
    """The strongest cross-correlation of (trace, cycle) with (trace, sample), of either sign.

    With `by_trace`, only what differs between the traces counts, which no clock or trigger can imitate.
    """
    count = max(2, _SEARCHED_SAMPLES // max(simulated.shape[1], traces.shape[1] // 8))
    reference, traces = _changes(simulated[:count], by_trace), traces[:count]

    def match(sampling: Sampling) -> Timing:
        return Timing(sampling, *_best_lag(reference, _changes(sampling.cycles(traces), by_trace)))

    best = Timing(Sampling(rate or 1), 0, 0, 0)
    for sampling in _samplings(traces, rate):
        best = max(best, match(sampling), key=lambda timing: timing.score)
        if best.correlation > _CLEAR_CORRELATION and best.score > _CLEAR_SCORE:
            break
    if not best.sampling.clock and (whole := best.sampling.samples_per_cycle) == int(whole) > 1:
        return match(Sampling(whole, _find_edge(reference, traces, best, by_trace) / whole))
    phases = _PHASES if best.sampling.clock else min(_PHASES, int(np.ceil(best.sampling.samples_per_cycle)))
    others = (match(best.sampling._replace(phase=step / phases)) for step in range(1, phases))
    return max([best, *others], key=lambda timing: timing.score)


def _find_edge(reference: np.ndarray, traces: np.ndarray, found: Timing, by_trace: bool) -> int:
    """The sample of a cycle at which the covariance with the simulated cycle rises most steeply.

    The best correlation would not tell: a mean across two cycles can have less noise.
    """
    rate = int(found.sampling.samples_per_cycle)
    start = found.lag * rate + round(found.sampling.phase * rate)
    places, covariances = range(start - rate - 1, start + rate), []
    for place in places:
        lag, sample = divmod(place, rate)
        measured = _changes(traces[:, sample::rate], by_trace)[:, max(0, lag) :]
        simulated = reference[:, max(0, -lag) :]
        shared = min(measured.shape[1], simulated.shape[1])
        covariances.append((measured[:, :shared] * simulated[:, :shared]).sum(dtype=float))
    rises = np.diff(covariances) * np.sign(max(covariances, key=abs))
    return places[1 + int(np.argmax(rises))] % rate


def _samplings(traces: np.ndarray, rate: float | None) -> Iterator[Sampling]:
    for each in [rate] if rate else range(1, min(MAX_WHOLE_RATE, traces.shape[1] // 4) + 1):
        yield from (Sampling(each, phase) for phase in ((0, 0.5) if each > 1 else (0,)))
    with suppress(ValueError):  # The traces show no clock.
        clock = Clock.find(list(traces[:_CLOCK_TRACES]), rate and 1 / rate)
        yield from (Sampling(1 / clock.frequency, phase, clock) for phase in (0, 0.5))


def _changes(values: np.ndarray, by_trace: bool) -> np.ndarray:
    """Differences, whose cross-correlation has a sharp peak however slow the supply is."""
    steps = np.diff(values.astype(np.float32), axis=1)
    return steps - steps.mean(axis=0) if by_trace else steps


def _best_lag(simulated: np.ndarray, measured: np.ndarray) -> tuple[int, float, float]:
    cycles, length = simulated.shape[1], measured.shape[1]
    if not (simulated.any() and measured.any()):
        return 0, 0, 0
    size = fft.next_fast_len(cycles + length, real=True)
    sums = fft.irfft((fft.rfft(measured, size) * fft.rfft(simulated, size).conj()).sum(axis=0), size)
    lag = int(np.argmax(np.abs(sums)))
    peak, lag = abs(float(sums[lag])), lag if lag < length else lag - size
    first, end = max(0, -lag), min(cycles, length - lag)
    shared = simulated[:, first:end]
    energy = np.square(shared, dtype=float).sum() * np.square(measured[:, first + lag : end + lag]).sum()
    correlation = peak / np.sqrt(energy) if energy else 0.0
    return lag, correlation, correlation * np.sqrt(shared.size)
