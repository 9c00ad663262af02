"""A first parse of a double-and-add loop, from nothing but the trace and a rough count of its bits.

Cut at any fixed place in the doubling, such a loop is made of two words: a short one for a 0, and one that is
longer by an addition for a 1. Their lengths and shapes are sought on a coarse copy of the trace, where a
round of learning is cheap enough for many starts.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft

from sidelab.analysis.spa import rhythm
from sidelab.analysis.spa.reading import Reading
from sidelab.analysis.spa.signals import (
    LEAST_SHARE,
    MOST_SHARE,
    autocorrelation,
    decimated,
    levelled,
    local_maxima,
    moving_average,
    moving_sums,
    rows,
    whitened,
)
from sidelab.analysis.spa.words import Parse, Signal, Words, denoised, loose_gaps

#: Beats are told apart by a few features of their coarse shapes: these many, at each attempt.
_FEATURES, _COARSEST = (3, 2, 5), 14
_BLOCKS_PER_BIT = 32
#: Of all starts, these many go on for these many more rounds.
_CONTEST = ((96, 4), (24, 6), (6, 12), (2, 20))
_STARTS = 4
#: A word that occurs this often, and never twice in a row, is no random bit.
_TELLING_COUNT = 12


@dataclass(frozen=True)
class Guess:
    parse: Parse
    #: How far, in samples, a word may be from where the parse has it.
    slack: int
    #: The field products, if they beat through the trace.
    beat: Parse | None = None


def guesses(trace: np.ndarray, bits: int, density: float) -> Iterator[Guess]:
    """The likelier first, each worked out when it is asked for. `density` is the share of bits that add."""
    level = levelled(trace, len(trace) / bits)
    if beat := rhythm.find_beat(level, bits):
        yield from _by_beats(level, beat, bits, density)
    yield from _by_blocks(trace, bits, density)


def guess_like(trace: np.ndarray, bits: int, example: Reading) -> Iterator[Guess]:
    """The parse by the shapes of another trace's reading."""
    double, add = example.evidence["double"], example.evidence["add"]
    shapes = (denoised(shape / trace.std(), bits // 2)[0] for shape in (double, np.r_[double, add]))
    slack = max(2, len(double) // 64)
    gaps = 3 * loose_gaps(slack)
    parse = Words(tuple(shapes), gaps - gaps.max()).parse(Signal(whitened(trace, 0)))
    if parse.rarest >= 2:
        yield Guess(parse, slack, rhythm.find_beat(levelled(trace, len(trace) / bits), bits))


def _by_beats(level: np.ndarray, beat: Parse, bits: int, density: float) -> Iterator[Guess]:
    """Operations are made of like products, so the words show in how each departs from the mean one."""
    length = int(beat.lengths[0])
    starts = rhythm.unbroken_starts(beat).astype(int)
    beats = fft.dct(rows(level, starts, length))[:, :_COARSEST]
    beats -= beats.mean(axis=0)
    features = beats @ np.linalg.eigh(beats.T @ beats)[1]
    features /= np.maximum(features.std(axis=0), 1e-9)
    for count in _FEATURES:
        for coarse in _contest(Signal(features[:, -count:]), bits, density, slack=0):
            spans = starts[np.minimum(coarse.ends, len(starts) - 1)] - starts[coarse.starts]
            lengths = np.array([np.median(spans[coarse.kinds == kind]) for kind in range(2)], int)
            yield Guess(Parse(starts[coarse.starts], coarse.kinds, lengths), max(1, length // 6), beat)


def _by_blocks(trace: np.ndarray, bits: int, density: float) -> Iterator[Guess]:
    """Without a rhythm, the trace is cut into equal blocks, and words may slip by a few of them."""
    size = max(1, round(len(trace) / bits / _BLOCKS_PER_BIT))
    blocks = decimated(trace, size)
    blocks = levelled(blocks, 8 * len(blocks) / bits)
    for coarse in _contest(Signal(blocks), bits, density, slack=2):
        yield Guess(Parse(coarse.starts * size, coarse.kinds, coarse.lengths * size), 4 * size)


def _contest(signal: Signal, bits: int, density: float, slack: int) -> list[Parse]:
    """Learns from many starts, dropping the worst as it goes. Gives the ways to take the winner."""
    field = [
        _seeded(signal, start, short, long, slack)
        for short, long in _likely_lengths(signal, bits, density, slack, _CONTEST[0][0] // _STARTS)
        for start in _best_repeats(signal.values, short)
    ]
    for places, rounds in _CONTEST:
        results = []
        for words in field[:places]:
            for _ in range(rounds):
                words, likelihood = words.improved(signal)
            # Akaike's allowance for what the words fit of the noise.
            results.append((sum(shape.size for shape in words.shapes) - likelihood, words))
        field = [words for _, words in sorted(results, key=lambda result: result[0])]
    if not field:
        return []
    parse = field[0].parse(signal)
    if density >= 0.5 or len(parse) > 1.1 * bits:
        parses = _whole_words(parse)
    else:
        parses = [_single_digits(field[0], parse, signal, bits)]
    return [parse for parse in parses if parse.rarest >= 2]


def _single_digits(words: Words, parse: Parse, signal: Signal, bits: int) -> Parse:
    """In a recoded scalar, zeros always come with an addition, so the long word may have taken some in."""
    zero, one = words.shapes
    size = len(zero)
    while len(parse) + parse.kinds.sum() / 2 < bits and len(one) > 2.2 * size:
        leading = np.square(one[:size] - zero).sum() < np.square(one[-size:] - zero).sum()
        one = one[size:] if leading else one[:-size]
        parse = Words((zero, one), words.gaps).parse(signal)
    return parse


def _likely_lengths(
    signal: Signal, bits: int, density: float, slack: int, count: int
) -> list[tuple[int, int]]:
    """Pairs of lengths at whose sums the signal resembles itself most."""
    per_bit = signal.size / bits
    lags = int(9 * per_bit) + 6
    channels = signal.values.reshape(signal.size, -1).T
    likeness = np.sum([autocorrelation(channel, lags) for channel in channels], axis=0)
    short, long = np.mgrid[: lags // 3, : lags // 3]
    mean = short + density * (long - short)
    allowed = (short > 3 * slack + 1) & (long > 1.2 * short) & (long < 5 * short)
    allowed &= (mean >= LEAST_SHARE * per_bit) & (mean <= MOST_SHARE * per_bit)
    short, long = short[allowed], long[allowed]
    sums = ((1, 0), (0, 1), (1, 1), (2, 1), (1, 2))
    merit = sum(likeness[zeros * short + ones * long] for zeros, ones in sums)
    pairs: list[tuple[int, int]] = []
    for index in np.argsort(-merit, kind="stable"):
        pair = int(short[index]), int(long[index])
        if all(max(abs(pair[0] - other[0]), abs(pair[1] - other[1])) > slack // 2 for other in pairs):
            pairs.append(pair)
        if len(pairs) == count:
            break
    return pairs


def _best_repeats(values: np.ndarray, length: int) -> np.ndarray:
    """The starts of the stretches that come nearest to three equal words of this length."""
    values = np.clip(values - moving_average(values, 3 * length), -2.5, 2.5)
    products = (values[length:] * values[:-length]).reshape(len(values) - length, -1).sum(axis=1)
    likeness = moving_sums(products, 2 * length)
    starts = local_maxima(likeness, 2 * length)
    return starts[np.argsort(-likeness[starts], kind="stable")[:_STARTS]]


def _seeded(signal: Signal, start: int, short: int, long: int, slack: int) -> Words:
    """Takes three like stretches for doublings. The addition may fall anywhere in the long word."""
    zero = signal.mean(start + short * np.arange(3), short) * 0.8
    before = np.linspace(1, 0, short).reshape(-1, *[1] * (zero.ndim - 1))
    one = np.zeros((long, *zero.shape[1:]))
    one[:short] += before * zero
    one[-short:] += (1 - before) * zero
    return Words((zero, one), loose_gaps(slack))


def _whole_words(parse: Parse) -> list[Parse]:
    """If one word never follows itself, the two are the operations, and that one is the addition.

    In a short scalar that can be chance, so the parse then stands both ways. Work beside the loop may pass
    for one more addition.
    """
    parses = []
    for addition in range(2):
        adds = parse.kinds == addition
        count, repeats = adds.sum(), (adds[1:] & adds[:-1]).sum()
        if repeats <= 1 + 0.03 * count and count <= (~adds).sum() + 2:
            lengths = np.array([parse.lengths[1 - addition], parse.lengths.sum()])
            parses.append(Parse(parse.starts[~adds], np.r_[adds[1:], False][~adds].astype(int), lengths))
            if count >= _TELLING_COUNT:
                return parses
    return [*parses, parse]
