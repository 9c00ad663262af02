"""The method `cluster`: sorts the iterations of a regular loop into two kinds, without labels.

The key may show in one sample of an iteration, and other samples vary more. So the search starts from every
direction in which the iterations may fall apart, and grows the most promising of those.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import log
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sidelab.analysis.spa.iterations import find_iterations
from sidelab.analysis.spa.loop import Loop
from sidelab.analysis.spa.mixture import Mixture, beliefs, fit_mixture
from sidelab.analysis.spa.reading import MAX_LOG_ODDS, Reading, as_array, as_text
from sidelab.analysis.spa.signals import checked, rows

METHOD = "cluster"
_WINDOWS, _COMPONENTS, _NEIGHBOURS = (4, 16), 8, 4
#: Each kind of projection offers so many, and so many distinct ones of all are grown.
_OFFERED, _STARTS = 48, 16
_FOLDS, _ROUNDS = 4, 3
#: So many splits are always tried against public values, and the others if they may be real.
_SPLITS, _CREDIBLE = 3, -8.0
#: Splits with no more belief than this rank by their gain, since a weak one looks like a flat cloud.
_PLAUSIBLE = 0.2
#: Two views of one split agree in this much more than half of the rows, which chance seldom gives.
_ALIKE = 0.3
_BLOCK_SAMPLES = 1 << 13
#: In nats, what a projection's evidence pays for the kinds of projection and for the mixture's parameters.
_SEARCH_COST = 4.0
#: A kind that is rarer than this is a handful of odd iterations, and no value of a key bit.
_SMALLEST_SHARE = 0.08


class Split(NamedTuple):
    scores: np.ndarray
    #: For each row, that it is in the cluster with the more current, if the split is real.
    log_odds: np.ndarray
    #: Its log-likelihood ratios, as a `Mixture` has them, less the logarithm of the projections tried.
    gain: float
    evidence: float
    #: The sample whose neighbours help to predict its noise.
    sample: int | None = None
    #: The logarithm of the projections of its kind.
    cost: float = 0.0
    #: The chance that it shows the key.
    belief: float = 0.0

    @property
    def higher(self) -> np.ndarray:
        return self.log_odds > 0


def read_clusters(trace: np.ndarray, loop: Loop) -> list[Reading]:
    """Readings of the clearest splits, each under every assumption on how its two kinds stand for bits."""
    trace = checked(trace)
    if (parse := find_iterations(trace, loop.bits, loop.segments)) is None:
        return [Reading(METHOD)]
    iterations, spans = rows(trace, parse.starts, int(parse.lengths[0])), np.c_[parse.starts, parse.ends]
    readings: list[Reading] = []
    for number, each in enumerate(splits(iterations)):
        if number < _SPLITS or each.evidence > _CREDIBLE:
            ones = each.higher
            difference = (ones / ones.sum() - ~ones / (~ones).sum()) @ iterations
            evidence = {"scores": each.scores, "difference": difference}
            reading = Reading(METHOD, as_text(ones), np.abs(each.log_odds), spans, None, True, "", evidence)
            readings += _assumptions(replace(reading, belief=each.belief))
    return readings or [Reading(METHOD)]


def _assumptions(reading: Reading) -> Iterator[Reading]:
    kinds = as_array(reading.bits)
    for name, chosen in (("higher", kinds), ("lower", ~kinds)):
        yield replace(reading, bits=as_text(chosen), assumption=f"the {name} cluster is the 1s")
    # A ladder that swaps or addresses by the bit often leaks only that the bit has changed.
    for name, chosen in (("higher", kinds), ("lower", ~kinds)):
        assumption = f"the {name} cluster is where the bit changes"
        for first in (0, 1):
            bits = as_text((first + np.cumsum(chosen)) % 2)
            yield replace(reading, bits=bits, assumption=assumption, of_changes=True)


def split(segments: np.ndarray) -> np.ndarray:
    """For each row, the log-odds that it is in the cluster with the more current, by the clearest split."""
    found = splits(segments)
    return max(found, key=lambda each: each.gain).log_odds if found else np.zeros(len(segments))


def splits(segments: np.ndarray) -> list[Split]:
    """Distinct ways to part the rows in two, those that may well show the key first."""
    if len(segments) < 4:
        return []
    segments = np.asarray(segments, np.float64)
    segments = ((segments - np.median(segments, axis=0)) / (segments.std() or 1)).astype(np.float32)
    low, high = np.percentile(segments, (2, 98), axis=0).astype(np.float32)
    if not (telling := _telling(segments, high - low)).any():
        return []
    segments, low, high = segments[:, telling], low[telling], high[telling]
    # Only outliers are cut, since noise that is clipped no longer cancels between samples.
    tamed = segments.clip(low - (high - low) / 4, high + (high - low) / 4)
    segments -= tamed.mean(axis=0)
    tamed -= tamed.mean(axis=0)
    starts = _distinct([each for kind in _projections(tamed) for each in _best_cuts(*kind)])
    found = _distinct([_grown(tamed, start) for start in starts])
    if not found:
        return []
    chances = beliefs([each.higher for each in found], np.array([each.evidence for each in found]))
    found = [
        _finished(each, segments, tamed)._replace(belief=float(chance))
        for each, chance in zip(found, chances, strict=True)
    ]
    return sorted(found, key=lambda each: (-max(each.belief, _PLAUSIBLE), -each.gain))


def _telling(segments: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Samples that vary, apart from those where noise only flickers between two steps of the converter."""
    if not np.median(spread):
        return spread > 0
    steps = np.diff(np.sort(segments[:, :: max(1, len(spread) // 256)], axis=0), axis=0)
    step = steps[steps > 0].min(initial=np.inf)
    return spread > (1.5 * step if step < np.median(spread) / 1.5 else 0)


def _distinct(found: list[Split]) -> list[Split]:
    kept: list[Split] = []
    for each in sorted(found, key=lambda each: -each.gain):
        balanced = _SMALLEST_SHARE <= each.higher.mean() <= 1 - _SMALLEST_SHARE
        alike = (abs(np.mean(each.higher == other.higher) - 0.5) > _ALIKE for other in kept)
        if len(kept) < _STARTS and balanced and not any(alike):
            kept.append(each)
    return kept


def _projections(tamed: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
    """Rows × projections of one kind, and whether there is one for each sample."""
    count, width = tamed.shape
    yield tamed, True
    small = tamed @ tamed.T if count <= width else tamed.T @ tamed
    components = np.linalg.eigh(small.astype(np.float64))[1][:, -_COMPONENTS:].astype(np.float32)
    yield (components if count <= width else tamed @ components), False
    if min(count, width) > 4 * _COMPONENTS:
        # What gain, drift and the data move in many samples at once.
        yield (
            tamed
            - (components @ (components.T @ tamed) if count <= width else tamed @ components @ components.T),
            True,
        )
    if count > 8 * _NEIGHBOURS:
        yield _innovations(tamed), True
    for size in (size for size in _WINDOWS if size < width):
        windows = sliding_window_view(tamed, size, axis=1)[:, :: size // 2].swapaxes(0, 1)
        projected = []
        for first in range(0, len(windows), _BLOCK_SAMPLES // size):
            block = np.ascontiguousarray(windows[first : first + _BLOCK_SAMPLES // size])
            directions = np.linalg.eigh(block.swapaxes(1, 2) @ block)[1][..., -3:]
            projected.append((block @ directions).swapaxes(0, 1).reshape(count, -1))
        yield np.hstack(projected), False


def _innovations(tamed: np.ndarray) -> np.ndarray:
    """Each sample less what its neighbours predict of it, which is the noise that data spreads over them."""
    size = 2 * _NEIGHBOURS + 1
    windows = sliding_window_view(np.pad(tamed, [(0, 0), (_NEIGHBOURS,) * 2]), size, axis=1).swapaxes(0, 1)
    residues = np.empty_like(tamed)
    for first in range(0, len(windows), _BLOCK_SAMPLES // size):
        block = np.ascontiguousarray(windows[(some := slice(first, first + _BLOCK_SAMPLES // size))])
        products = (block.swapaxes(1, 2) @ block).astype(np.float64)
        products += np.eye(size) * 1e-5 * np.trace(products, axis1=1, axis2=2)[:, None, None]
        weights = np.linalg.solve(products, np.eye(size)[None, :, _NEIGHBOURS, None]).astype(np.float32)
        residues[:, some] = (block @ (weights / weights[:, _NEIGHBOURS, None]))[..., 0].T
    return residues


def _best_cuts(values: np.ndarray, of_samples: bool) -> Iterator[Split]:
    """The projections in which one cut explains the largest share of the variance."""
    count, width = values.shape
    ordered, below = np.sort(np.ascontiguousarray(values.T), axis=1), np.arange(1, count, dtype=np.float32)
    weights = (
        count / (below * (count - below)) * (np.minimum(below, count - below) >= _SMALLEST_SHARE * count)
    )
    explained = np.square(np.cumsum(ordered, axis=1)[:, :-1]) * weights
    shares = explained.max(axis=1) / np.maximum(np.square(ordered).sum(axis=1), 1e-12)
    best = np.argsort(-shares)[:_OFFERED]
    scores = values[:, best].astype(np.float64)
    mixture = fit_mixture(scores, scores > ordered[best, explained[best].argmax(axis=1)])
    for place, column in enumerate(best.tolist()):
        yield _split_of(scores, mixture, place, log(width))._replace(sample=column if of_samples else None)


def _split_of(scores: np.ndarray, mixture: Mixture, place: int, cost: float) -> Split:
    gain, evidence = (float(ratio[place]) - cost - _SEARCH_COST for ratio in mixture[1:])
    return Split(scores[:, place], mixture.log_odds[:, place], gain, evidence, cost=cost)


def _grown(tamed: np.ndarray, start: Split) -> Split:
    """Takes in the samples that differ between the kinds, if that parts them better.

    Each row is scored by weights that were learnt without it. On their own rows, they would part any noise.
    """
    folds, scores = np.arange(len(tamed)) % _FOLDS, np.zeros((len(tamed), 1))
    near = [] if start.sample is None else range(tamed.shape[1])[max(0, start.sample - _NEIGHBOURS) :]
    first = start.higher
    for fold in range(_FOLDS):
        learning, labels = folds != fold, start.higher
        for _ in range(_ROUNDS):
            if min(labels[learning].sum(), (~labels[learning]).sum()) < 2:
                return start
            chosen = np.union1d(_differing(tamed, labels, learning), near[: 2 * _NEIGHBOURS + 1]).astype(int)
            projected = _discriminant(tamed[:, chosen].astype(np.float64), labels, learning)
            labels = projected > 0
        first = first if fold else labels
        # From a faint start, the folds may reach different splits, or one split either way round.
        if abs(agreement := np.mean(labels == first) - 0.5) < _ALIKE:
            return start
        scores[~learning, 0] = np.sign(agreement) * projected[~learning]
    grown = _split_of(scores, fit_mixture(scores, scores > 0), 0, start.cost)
    return max(start, grown, key=lambda each: each.gain)


def _differing(tamed: np.ndarray, labels: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The samples whose correlation with the labels is beyond chance, the strongest first; at least one."""
    count, width = int(among.sum()), tamed.shape[1]
    centred = np.where(among, labels - labels[among].mean(), 0).astype(np.float32)
    squares = np.einsum("ij,ij->j", tamed, tamed) * count / len(tamed)
    heights = np.abs(centred @ tamed) / np.sqrt(squares * (centred @ centred) / count + 1e-30)
    beyond = np.count_nonzero(heights > np.sqrt(2 * np.log(width)) + 0.5)
    return np.argsort(-heights)[: np.clip(beyond, 1, max(1, len(tamed) // 8))]


def _discriminant(values: np.ndarray, labels: np.ndarray, learning: np.ndarray) -> np.ndarray:
    """Fisher's, for every row: the centres of the two kinds are at −1 and 1."""
    centres = np.array([values[learning & (labels == kind)].mean(axis=0) for kind in (0, 1)])
    residues, difference = (values - centres[labels.astype(int)])[learning], centres[1] - centres[0]
    within = residues.T @ residues / len(residues)
    weights = np.linalg.solve(within + np.diag(0.02 * np.diag(within) + 1e-9), difference)
    return (values - centres.mean(axis=0)) @ weights * 2 / max(difference @ weights, 1e-300)


def _finished(found: Split, segments: np.ndarray, tamed: np.ndarray) -> Split:
    """Turned so that the higher cluster draws more. An iteration far from both kinds may be either."""
    labels = found.higher
    chosen = _differing(tamed, labels, np.ones(len(labels), bool))
    centres = np.array([tamed[labels == kind][:, chosen].mean(axis=0) for kind in (0, 1)])
    sign, own = np.copysign(1, (centres[1] - centres[0]).sum()), centres[labels.astype(int)]
    variances = np.square(tamed[:, chosen] - own).mean(axis=0) + 1e-4 * np.square(centres[1] - centres[0])
    distances = (np.square(segments[:, chosen] - own) / (variances + 1e-30)).sum(axis=1)
    limits = np.where(distances > 30 + 4 * np.median(distances), 0.5, MAX_LOG_ODDS)
    return found._replace(scores=sign * found.scores, log_odds=sign * found.log_odds.clip(-limits, limits))
