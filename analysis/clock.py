"""Clock recovery: finds the device's clock in traces that were sampled on another, and follows its phase.

Frequencies are fractions of the sampling rate. Phases are in cycles, and whole at the clock's troughs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np

from sidelab.analysis.spectrum import mean_spectrum

#: Nearer to half the sampling rate, a clock cannot be told from its mirror image.
HIGHEST_FREQUENCY = 0.4
#: How far the clock may be from a frequency that is given, and a trace's from that of all.
_TOLERANCE = 0.1
#: The least power of a spectral line over the median around it.
_PROMINENCE = 5.0
#: With these shares of another's power, a line is about as strong, and is at least worth a look.
_ALIKE, _RIVAL = 0.5, 0.01
_LOWEST_BIN, _LEAST_CYCLES = 6, 8
#: So many lines are tried as the clock, on so many traces and samples.
_LINES, _TRIED_TRACES, _TRIED_SAMPLES = 12, 8, 1 << 17
#: A line is steady if its amplitude's deviation is below this share of its mean. That of noise is 0.52.
_RIPPLE = 0.25
#: With more smoothing than this, a loop would pass for a clock.
_WIDEST_SEARCH = 16
_HARMONICS = 8
#: Standard deviations, in cycles, of the phase's smoothing. A narrow one follows jitter, and noise too.
_SMOOTHINGS = (2, 3, 5, 8, 16, 32, 64, 128)
#: Shares of the clock's median amplitude. Above the first, the phase cannot slip; below the second, it may.
_STEADY, _FADED = 0.5, 0.15


@dataclass(frozen=True)
class Clock:
    frequency: float
    smoothing: float
    #: The usual phase at the first sample, so that a trigger on the clock gives all the same first cycle.
    first_phase: float = 0.0

    @classmethod
    def find(cls, traces: Sequence[np.ndarray], near: float | None = None) -> Self:
        """From a few traces, or their beginnings. Raises ValueError if they show no clock."""
        frequency = find_frequency(traces, near)
        traces = [trace for trace in traces if len(trace) * frequency >= _LEAST_CYCLES]
        cycles = np.median([len(trace) for trace in traces] or [0]) * frequency
        best, steadiest = None, -1.0
        for smoothing in (each for each in _SMOOTHINGS if 4 * each <= cycles):
            _, phases, amplitudes = zip(*map(cls(frequency, smoothing)._follow, traces), strict=True)
            if (steadiness := np.quantile(list(map(np.min, amplitudes)), 0.1)) > steadiest:
                first = np.angle(np.exp(2j * np.pi * np.array([phase[0] for phase in phases])).sum())
                best, steadiest = cls(frequency, smoothing, first / (2 * np.pi) % 1), steadiness
            if steadiness > _STEADY:
                break
        if best is None:
            raise ValueError(f"the traces hold fewer than {_LEAST_CYCLES} cycles of the clock")
        return best

    def divide(self, trace: np.ndarray, per_cycle: int) -> tuple[np.ndarray, bool]:
        """The edges of equal parts of each whole cycle, and whether the clock faded so that one may be lost.

        The first cycle may begin a little before the trace.
        """
        if len(trace) * self.frequency < 2:
            return np.zeros(1), False
        places, phase, amplitude = self._follow(trace)
        first = round(phase[0] - self.first_phase) + 1
        parts = first + np.arange(max(0, int(phase[-1] - first)) * per_cycle + 1) / per_cycle
        edges = np.interp(parts, phase, places)
        edges[:per_cycle] += np.minimum(parts[:per_cycle] - phase[0], 0) / self.frequency
        return edges, bool(amplitude.min() < _FADED)

    def _follow(self, trace: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Places from 0 to the trace's length, the phase at each, and the amplitude over its median.

        Sample i lasts from place i to i + 1.
        """
        from scipy import fft, ndimage

        # Mixed down to the clock's frequency and summed in blocks, little is left to compute.
        block = max(1, int(0.5 / self.frequency))
        count, turn = len(trace) // block, -2j * np.pi * self.frequency
        blocks = trace[: count * block].reshape(count, block) - trace.mean(dtype=np.float64)
        within, starts = np.exp(turn * (np.arange(block) + 0.5)), block * np.arange(count)
        mixed = (blocks @ within.real + 1j * (blocks @ within.imag)) * np.exp(turn * starts)
        del blocks
        # This trace's own mean frequency, so that the smoothing has only its changes to pass.
        size = fft.next_fast_len(2 * count)
        offsets = fft.fftfreq(size, block)
        near = np.abs(offsets) <= _TOLERANCE * self.frequency
        power = np.square(np.abs(fft.fft(mixed, size)[near]))
        weights = np.square(power / (power.max() or 1))
        offset = offsets[near] @ weights / (weights.sum() or 1)
        places = starts + block / 2
        mixed *= np.exp(-2j * np.pi * offset * places)
        width = self.smoothing / (self.frequency * block)
        smooth = ndimage.gaussian_filter1d(mixed, width, mode="constant")
        # Near the ends, the smoothing sees one side only and lets other frequencies through.
        edge = min(round(width), (count - 1) // 2)
        inner, places = smooth[edge : count - edge], np.r_[0, places[edge : count - edge], len(trace)]
        drift = np.pad(np.unwrap(np.angle(inner)) / (2 * np.pi), 1, "edge")
        phase = np.maximum.accumulate((self.frequency + offset) * places + drift + 0.5)
        amplitude = np.abs(inner)
        return places, phase, amplitude / (np.median(amplitude) or 1)


def find_frequency(traces: Sequence[np.ndarray], near: float | None = None) -> float:
    """Of the spectrum's lines, the clock's; or the one `near` a frequency whose amplitude is steadiest.

    A program's loops often give stronger lines than the clock. Most come and go. One that stays takes whole
    cycles, so the clock is a multiple of it, and stands out from the loop's other harmonics.
    """
    if near is not None and not 0 < near <= HIGHEST_FREQUENCY:
        raise ValueError(
            f"the clock must be at most {HIGHEST_FREQUENCY} of the sampling rate, not {near:.3g}"
        )
    low, high = (near * (1 - _TOLERANCE), near * (1 + _TOLERANCE)) if near else (0, HIGHEST_FREQUENCY)
    find_lines = partial(_find_lines, *mean_spectrum(traces))
    if not (lines := find_lines(low, min(high, HIGHEST_FREQUENCY))):
        where = f"within {_TOLERANCE:.0%} of {near:.4g}" if near else f"below {HIGHEST_FREQUENCY}"
        raise ValueError(f"the traces' spectrum has no line {where} of the sampling rate")
    longest = sorted(traces, key=len, reverse=True)[
        : max(1, min(_TRIED_TRACES, _TRIED_SAMPLES // len(traces[0])))
    ]
    tried = [trace[:_TRIED_SAMPLES] for trace in longest]

    def track(frequency: float, smoothing: float) -> tuple[float, float]:
        """The ripple of the amplitude, and the frequency that was followed, which may be a neighbour's."""
        if len(tried[-1]) * frequency < 2 * _LEAST_CYCLES * smoothing:
            return np.inf, frequency
        _, phases, amplitudes = zip(*map(Clock(frequency, smoothing)._follow, tried), strict=True)
        joined, cycles = np.concatenate(amplitudes), sum(map(np.ptp, phases))
        return joined.std() / joined.mean() if joined.any() else np.inf, cycles / sum(map(len, tried))

    searched = [smoothing for smoothing in _SMOOTHINGS if smoothing <= _WIDEST_SEARCH]

    @cache
    def follow(line: float) -> tuple[float, float]:
        return min(track(line, smoothing) for smoothing in searched)

    if near:
        ripple, followed = min(map(follow, lines))
        return float(followed) if ripple < _RIPPLE else max(lines, key=lines.__getitem__)
    if not (steady := [line for line in lines if follow(line)[0] < _RIPPLE]):
        raise ValueError(f"no line of the spectrum is as steady as a clock; name one of {_listed(*lines)}")
    ripple, best = follow(max(steady, key=lines.__getitem__))

    @cache
    def power_at(frequency: float) -> float:
        return max(find_lines(0.97 * frequency, 1.03 * frequency).values(), default=0)

    while rival := _find_rival(lines, best, power_at(best)):
        its_ripple, followed = follow(rival)
        is_multiple = abs(followed / best - round(followed / best)) < _TOLERANCE
        is_better = its_ripple < ripple and lines[rival] > _ALIKE * power_at(best)
        if its_ripple >= _RIPPLE or followed < 1.3 * best or not (is_multiple or is_better):
            listed = _listed(rival, best)
            raise ValueError(f"the clock cannot be told from a loop or a spur; name one of {listed}")
        ripple, best = its_ripple, followed
    # A supply that rings makes several harmonics alike, whereas a clock towers over a loop's sidebands.
    for harmonic in range(_HARMONICS, 1, -1):
        lowest = best / harmonic
        beside = max(power_at(best - lowest), power_at(best + lowest))
        if beside > _ALIKE * power_at(best) and power_at(lowest) > _RIVAL * power_at(best):
            ripple, followed = follow(lowest)
            if ripple < _RIPPLE and abs(followed / lowest - 1) < 0.005:
                return float(followed)
    return float(best)


def _find_rival(lines: Mapping[float, float], frequency: float, power: float) -> float | None:
    """The strongest line well above that frequency which is too strong for a harmonic of those below it."""

    def stands_out(line: float) -> bool:
        below = (lines[other] for other in lines if line / 3.3 < other < 0.95 * line)
        return _ALIKE * lines[line] > max(below, default=0)

    above = (line for line in lines if line > 1.5 * frequency and lines[line] > _RIVAL * power)
    return max(filter(stands_out, above), key=lines.__getitem__, default=None)


def _listed(*lines: float) -> str:
    return ", ".join(f"{line:.4g}" for line in lines[:5])


def _find_lines(frequencies: np.ndarray, power: np.ndarray, low: float, high: float) -> dict[float, float]:
    """The power of each by its frequency, the most prominent first."""
    bins = np.arange(len(power))
    # A clock that wanders spreads its line.
    reach, sums = 1 + bins // 64, np.r_[0, power.cumsum()]
    totals = sums[np.minimum(bins + reach + 1, len(power))] - sums[np.maximum(bins - reach, 0)]
    is_peak = (power > np.roll(power, 1)) & (power >= np.roll(power, -1))
    peaks = np.flatnonzero(is_peak & (frequencies >= low) & (frequencies <= high) & (bins >= _LOWEST_BIN))
    found, taken = [], np.zeros(len(power), bool)
    for at in peaks[np.argsort(-power[peaks])].tolist():
        if not taken[at]:
            taken[at - 2 * reach[at] : at + 2 * reach[at] + 1] = True
            own = slice(at - reach[at], at + reach[at] + 1)
            floor = np.median(power[at * 2 // 3 - 1 : at * 3 // 2 + 4]) + 1e-300
            if (prominence := max(power[own].mean(), power[at] / 2) / floor) > _PROMINENCE:
                found.append((prominence, frequencies[own] @ power[own] / power[own].sum(), totals[at]))
    return {float(line): float(total) for _, line, total in sorted(found, reverse=True)[:_LINES]}
