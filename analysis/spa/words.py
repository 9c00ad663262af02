"""A signal as a sequence of a few recurring shapes, the words, with small gaps between them.

It is a hidden semi-Markov model with Gaussian noise of unit variance. Matched filters score each word at each
time, and `tiling` weighs the sequences. Parsing and averaging in turn learns the words from the signal alone.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from sidelab.analysis.spa.signals import rows
from sidelab.analysis.spa.tiling import sweep

#: In nats, for entering or leaving a run of words.
SWITCH = 8.0
_IMPOSSIBLE = -1e30


class Signal:
    """Samples, or one row of features for each step of time."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = np.ascontiguousarray(values, np.float32)
        self.size = len(values)

    @cached_property
    def _spectrum(self) -> np.ndarray:
        return fft.rfft(self.values, fft.next_fast_len(self.size, real=True))

    def scores(self, shape: np.ndarray) -> np.ndarray:
        """The log-likelihood ratio of `shape` against noise alone at each start, up to the very end."""
        scores, starts = np.full(self.size + 1, _IMPOSSIBLE), self.size - len(shape) + 1
        if starts < 1:
            return scores
        shape = shape.astype(np.float32)
        if shape.ndim == 2:
            products = shape @ self.values.T
            along = (products.strides[0] + products.strides[1], products.strides[1])
            matches = np.lib.stride_tricks.as_strided(products, (len(shape), starts), along).sum(axis=0)
        else:
            size = fft.next_fast_len(self.size, real=True)
            matches = fft.irfft(self._spectrum * fft.rfft(shape, size).conj(), size)[:starts]
        scores[:starts] = matches - np.square(shape).sum() / 2
        return scores

    def mean(self, starts: np.ndarray, length: int, weights: np.ndarray | None = None) -> np.ndarray:
        """The mean of the stretches from `starts`, of those that lie inside; pulled towards 0 if few do."""
        inside = (starts >= 0) & (starts <= self.size - length)
        weights = (inside if weights is None else weights)[inside].astype(np.float32)
        width = self.values[0].size
        stretches = rows(self.values.ravel(), starts[inside] * width, length * width)
        return (weights @ stretches / (weights.sum() + 1)).reshape(length, *self.values.shape[1:])


@dataclass(frozen=True)
class Parse:
    """The likeliest sequence of words."""

    starts: np.ndarray
    kinds: np.ndarray
    lengths: np.ndarray

    @property
    def ends(self) -> np.ndarray:
        return self.starts + self.lengths[self.kinds]

    @property
    def rarest(self) -> int:
        """How often the rarest word occurs."""
        return int(np.bincount(self.kinds, minlength=len(self.lengths)).min())

    def __getitem__(self, chosen: slice | np.ndarray) -> "Parse":
        return Parse(self.starts[chosen], self.kinds[chosen], self.lengths)

    def __len__(self) -> int:
        return len(self.starts)

    def runs(self, longest_gap: float) -> list[slice]:
        """The stretches of words that follow each other closely."""
        cuts = [0, *(np.flatnonzero(self.starts[1:] - self.ends[:-1] > longest_gap) + 1).tolist(), len(self)]
        return [slice(first, end) for first, end in pairwise(cuts) if first < end]


@dataclass(frozen=True)
class Words:
    shapes: tuple[np.ndarray, ...]
    #: The log-probability of each gap between two words, from an overlap of `slack` to a gap of `slack`.
    gaps: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.array([len(shape) for shape in self.shapes])

    def weigh(self, signal: Signal, soft: bool, scores: np.ndarray | None = None) -> tuple[np.ndarray, float]:
        """By word and start, the log-likelihood of the sequences through it less that of all; and that."""
        lengths = self.lengths
        scores = self.scores(signal) if scores is None else scores
        before, total = sweep(scores, lengths, self.gaps, SWITCH, soft)
        mirrored = np.array([_mirrored(row, size) for row, size in zip(scores, lengths, strict=True)])
        after, _ = sweep(mirrored, lengths, self.gaps, SWITCH, soft)
        through = scores + (before - total)
        for row, size in zip(through, lengths, strict=True):
            row += _mirrored(after, size)
        return through, total

    def scores(self, signal: Signal) -> np.ndarray:
        return np.array([signal.scores(shape) for shape in self.shapes]) - np.log(len(self.shapes))

    def improved(self, signal: Signal) -> tuple["Words", float]:
        """One round of expectation and maximization, and the log-likelihood ratio before it."""
        through, total = self.weigh(signal, soft=True)
        shapes = []
        for row, length in zip(through, self.lengths, strict=True):
            starts = np.flatnonzero(row > -4)
            shapes.append(signal.mean(starts, length, np.exp(row[starts])))
        return replace(self, shapes=tuple(shapes)), total

    def parse(self, signal: Signal) -> Parse:
        return self.best(self.weigh(signal, soft=False)[0])

    def best(self, through: np.ndarray) -> Parse:
        """The best sequence in the result of `weigh` without `soft`."""
        starts, kinds = np.nonzero(through.T > -1e-5)
        lengths, slack = self.lengths, len(self.gaps) // 2
        # Equally good sequences overlap.
        keep, free = [], 0
        for index, (start, end) in enumerate(
            zip(starts.tolist(), (starts + lengths[kinds]).tolist(), strict=True)
        ):
            if start >= free:
                keep.append(index)
                free = end - slack
        return Parse(starts[keep], kinds[keep], lengths)


def _mirrored(by_start: np.ndarray, length: int) -> np.ndarray:
    """Scores by their starts when time runs backwards."""
    mirrored = np.full(len(by_start), _IMPOSSIBLE)
    if length < len(by_start):
        mirrored[: len(by_start) - length] = by_start[::-1][length:]
    return mirrored


def loose_gaps(slack: int) -> np.ndarray:
    """Gaps of up to `slack` either way, small ones being likelier."""
    weights = np.exp(-3 * np.abs(np.arange(-slack, slack + 1)) / max(slack, 1))
    return np.log(weights / weights.sum())


def retimed(parse: Parse, slack: int) -> tuple[Parse, np.ndarray]:
    """The parse with each word as long as it usually lasts, and the log-probabilities of its gaps."""
    steps, kinds, lengths = np.diff(parse.starts), parse.kinds[:-1], parse.lengths.copy()
    close = np.abs(steps - lengths[kinds]) <= slack
    for kind in np.unique(kinds[close]):
        lengths[kind] = round(float(np.median(steps[close & (kinds == kind)])))
    gaps = (steps - lengths[kinds])[close]
    # A margin around the gaps that were seen lets the next parse find wider ones.
    reach = min(slack, int(np.abs(gaps).max(initial=0) * 1.5) + 2, int(lengths.min()) // 3)
    counts = np.bincount(gaps[np.abs(gaps) <= reach] + reach, minlength=2 * reach + 1).astype(float)
    counts = uniform_filter1d(counts, 1 + 2 * (reach // 12), mode="constant").clip(0)
    counts += 2 * np.exp(loose_gaps(reach))
    return replace(parse, lengths=lengths), np.log(counts / counts.sum())


def denoised(shape: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """The mean of `count` stretches, less the frequencies at which it is only their noise (Wiener's filter).

    Also gives how much better each of those stretches matches the result for having been part of it.
    """
    spectrum, noise = fft.dct(shape, norm="ortho"), 1 / (count + 1)
    power = uniform_filter1d(np.square(spectrum), max(3, len(shape) // 24), mode="reflect")
    gain = np.clip(1 - 1.2 * noise / np.maximum(power, 1e-30), 0, 1)
    return fft.idct(gain * spectrum, norm="ortho"), float(gain.sum() * noise)


def mean_shapes(signal: Signal, parse: Parse) -> list[tuple[np.ndarray, float]]:
    """The result of `denoised` for each kind of word."""
    places = [parse.starts[parse.kinds == kind] for kind in range(len(parse.lengths))]
    return [denoised(signal.mean(at, size), len(at)) for at, size in zip(places, parse.lengths, strict=True)]
