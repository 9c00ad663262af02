"""Finds a rhythm and follows it: the field products of any loop, or the iterations of a regular one."""

import numpy as np

from sidelab.analysis.spa.signals import autocorrelation, local_maxima, whitened
from sidelab.analysis.spa.words import Parse, Signal, Words, denoised, loose_gaps, retimed

_ROUNDS = 4
_LONGEST_FILTER = 48
#: A multiple of the period can correlate a little better than the period itself.
_NEARLY = 0.75


def find_beat(level: np.ndarray, bits: int) -> Parse | None:
    """The field products in a levelled trace, if they follow each other evenly enough to be seen."""
    per_bit = len(level) / bits
    fine = whitened(level, min(_LONGEST_FILTER, int(per_bit) // 32))
    if not (length := period(fine, per_bit / 96, per_bit / 5)):
        return None
    # A filter that is longer than the beat removes it, and leaves one of its multiples to be found.
    shorter = whitened(level, min(_LONGEST_FILTER, length // 4))
    if (part := period(shorter, per_bit / 96, length + 1)) and part < _NEARLY * length:
        length = part
    beat = follow(Signal(fine), length, max(1, length // 6), times=12)
    beat = beat[beat.ends <= len(fine)]
    return beat if len(beat) >= 3 * bits else None


def period(trace: np.ndarray, shortest: float, longest: float) -> int | None:
    """The shortest lag at which the trace repeats nearly as well as at any. None if it does not repeat."""
    shortest, longest = max(4, int(shortest)), min(int(longest), len(trace) // 4)
    if longest <= shortest:
        return None
    correlation = autocorrelation(trace, longest + 2)
    lags = local_maxima(correlation, 2)
    lags = lags[(lags >= shortest) & (lags <= longest)]
    if not len(lags) or correlation[lags].max() < 5 / np.sqrt(len(trace)):
        return None
    near = lags[correlation[lags] >= _NEARLY * correlation[lags].max()]
    near = near[near < 1.25 * near[0]]
    return int(near[np.argmax(correlation[near])])


def follow(signal: Signal, length: int, slack: int, times: int) -> Parse:
    """Where a shape of about `length` samples recurs. It must keep its phase for `times` in a row."""
    shape, gaps = _common_shape(signal.values, length, times), 3 * loose_gaps(slack)
    for _ in range(_ROUNDS):
        # A faint beat is still a beat: keeping step must cost nothing.
        parse, gaps = retimed(Words((shape,), gaps - gaps.max()).parse(signal), slack)
        shape, _ = denoised(signal.mean(parse.starts, int(parse.lengths[0])), len(parse))
    return parse


def unbroken_starts(parse: Parse) -> np.ndarray:
    """Fills the breaks in a rhythm: what was too unusual or disturbed to be recognized still takes time."""
    numbers = np.r_[0, np.cumsum(np.rint(np.diff(parse.starts) / parse.lengths[0]).clip(1))]
    return np.interp(np.arange(numbers[-1] + 1), numbers, parse.starts)


def _common_shape(values: np.ndarray, length: int, times: int) -> np.ndarray:
    """Folds each `times` periods onto one, turns the folds until they agree, and averages them."""
    count = len(values) // (times * length)
    folds = values[: count * times * length].reshape(count, times, length).mean(axis=1)
    spectra = np.fft.rfft(folds - folds.mean(axis=1, keepdims=True))
    # A fold of middling energy is likelier to be of the loop than the strongest is.
    common = spectra[np.argsort(np.linalg.norm(spectra, axis=1))[count * 2 // 3]]
    for _ in range(3):
        turns = np.fft.irfft(spectra * common.conj(), length).argmax(axis=1)
        common = (spectra * np.exp(2j * np.pi / length * np.outer(turns, np.arange(len(common))))).mean(
            axis=0
        )
    return denoised(np.fft.irfft(common, length), count * times)[0]
