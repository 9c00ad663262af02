"""The method `cluster`: sorts the iterations of a regular loop into two kinds, without labels.

The key shows in a few samples of each iteration, and other samples vary more. So the search starts from
every direction in which the iterations may fall apart, and grows the most promising of those.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sidelab.analysis.spa.iterations import find_iterations
from sidelab.analysis.spa.loop import Loop
from sidelab.analysis.spa.reading import MAX_LOG_ODDS, Reading, as_array, as_text
from sidelab.analysis.spa.signals import checked, rows

METHOD = "cluster"
_WINDOWS = (4, 16)
_STARTS, _SPLITS, _ROUNDS = 8, 3, 3
#: A kind that is rarer than this is a handful of odd iterations, and no value of a key bit.
_SMALLEST_SHARE = 0.08


def read_clusters(trace: np.ndarray, loop: Loop) -> list[Reading]:
    """Readings of the clearest splits, each under every assumption on how its two kinds stand for bits."""
    trace = checked(trace)
    if (parse := find_iterations(trace, loop.bits, loop.segments)) is None:
        return [Reading(METHOD)]
    iterations = rows(trace, parse.starts, int(parse.lengths[0]))
    readings: list[Reading] = []
    for scores, log_odds in splits(iterations)[:_SPLITS]:
        ones = log_odds > 0
        evidence = {"scores": scores, "difference": iterations[ones].mean(0) - iterations[~ones].mean(0)}
        spans = np.c_[parse.starts, parse.ends]
        readings += _assumptions(
            Reading(METHOD, as_text(ones), np.abs(log_odds), spans, None, True, "", evidence)
        )
    return readings or [Reading(METHOD)]


def _assumptions(reading: Reading) -> Iterator[Reading]:
    kinds = as_array(reading.bits)
    for name, chosen in (("higher", kinds), ("lower", ~kinds)):
        yield replace(reading, bits=as_text(chosen), assumption=f"the {name} cluster is the 1s")
    # A ladder that swaps or addresses by the bit often leaks only that the bit has changed.
    for name, chosen in (("higher", kinds), ("lower", ~kinds)):
        for first in (0, 1):
            bits = as_text((first + np.cumsum(chosen)) % 2)
            yield replace(reading, bits=bits, assumption=f"the {name} cluster is where the bit changes")


def split(segments: np.ndarray) -> np.ndarray:
    """For each row, the log-odds that it is in the cluster with the more current, by the clearest split."""
    found = splits(segments)
    return found[0][1] if found else np.zeros(len(segments))


def splits(segments: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Distinct ways to part the rows in two, the clearest first: each row's score, and its log-odds."""
    segments = np.asarray(segments, np.float64)
    segments = segments[:, np.ptp(segments, axis=0) > 0]
    if not segments.size or len(segments) < 4:
        return []
    segments = (segments - np.median(segments, axis=0)) / segments.std()
    tamed = np.clip(segments, *np.percentile(segments, (2, 98), axis=0))
    tamed -= tamed.mean(axis=0)
    grown = [found for labels in _starts(tamed) if (found := _grown(segments, tamed, labels))]
    distinct: list[tuple[np.ndarray, np.ndarray]] = []
    for _, scores, log_odds in sorted(grown, key=lambda found: -found[0]):
        if not any(_alike(log_odds > 0, other > 0) for _, other in distinct):
            distinct.append((scores, log_odds))
    return distinct


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    return abs(np.mean(first == second) - 0.5) > 0.4


def _starts(tamed: np.ndarray) -> list[np.ndarray]:
    """Labels from single samples and from principal components, of whole rows and of short windows."""
    count, width = tamed.shape
    small = tamed @ tamed.T if count <= width else tamed.T @ tamed
    components = np.linalg.eigh(small)[1][:, -8:]
    projections = [tamed, components if count <= width else tamed @ components]
    for size in (size for size in _WINDOWS if size < width):
        windows = np.lib.stride_tricks.sliding_window_view(tamed, size, axis=1)[:, :: size // 2].swapaxes(
            0, 1
        )
        directions = np.linalg.eigh(windows.swapaxes(1, 2) @ windows)[1][..., -3:]
        projections.append((windows @ directions).swapaxes(0, 1).reshape(count, -1))
    values = np.hstack(projections)

    # The share of each projection's variance that its best cut explains.
    ordered, below = np.sort(values, axis=0), np.arange(1, count)
    explained = np.square(np.cumsum(ordered, axis=0)[:-1]) / (below * (count - below) / count)[:, None]
    explained[np.minimum(below, count - below) < _SMALLEST_SHARE * count] = 0
    shares = explained.max(axis=0) / np.maximum(np.square(values).sum(axis=0), 1e-12)
    starts: list[np.ndarray] = []
    for column in np.argsort(-shares)[: 16 * _STARTS]:
        labels = values[:, column] > ordered[np.argmax(explained[:, column]), column]
        if len(starts) < _STARTS and not any(_alike(labels, other) for other in starts):
            starts.append(labels)
    return starts


def _grown(
    segments: np.ndarray, tamed: np.ndarray, labels: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray] | None:
    """Takes in the samples that differ between the kinds, and sorts again: separation, scores, log-odds."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import
    from sklearn.mixture import GaussianMixture

    count, width = tamed.shape
    for _ in range(_ROUNDS):
        if min(labels.mean(), 1 - labels.mean()) < _SMALLEST_SHARE:
            return None
        centres = np.array([tamed[~labels].mean(axis=0), tamed[labels].mean(axis=0)])
        residues, difference = tamed - centres[labels.astype(int)], centres[1] - centres[0]
        errors = np.sqrt((np.square(residues).mean(axis=0) + 1e-6) * (1 / labels.sum() + 1 / (~labels).sum()))
        t = np.abs(difference) / errors
        chosen = np.argsort(-t)[: np.clip((t > np.sqrt(2 * np.log(width)) + 1).sum(), 1, max(1, count // 8))]
        within = residues[:, chosen].T @ residues[:, chosen] / count
        within += np.diag(0.05 * np.diag(within) + 1e-6)
        weights = np.linalg.solve(within, difference[chosen])
        weights *= np.copysign(1 / np.sqrt(weights @ within @ weights), difference[chosen].sum())
        scores = tamed[:, chosen] @ weights
        means = np.sort([scores[labels].mean(), scores[~labels].mean()])
        members, labels = labels, scores > means.mean()

    # Two Gaussians are free to overlap, so a cut through one cloud earns no confidence.
    mixture = GaussianMixture(
        2,
        covariance_type="tied",
        means_init=means[:, None],
        init_params="random",
        tol=1e-4,
        random_state=0,
        weights_init=[0.5, 0.5],
        precisions_init=[[1.0]],
        max_iter=40,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture.fit(scores[:, None])
    (low, high), variance = mixture.means_[:, 0], float(mixture.covariances_[0, 0])
    log_odds = (scores - (low + high) / 2) * (high - low) / variance
    if not _SMALLEST_SHARE <= np.mean(log_odds > 0) <= 1 - _SMALLEST_SHARE:
        return None
    # An iteration that is far from both kinds may be either.
    offsets = (segments - (segments - tamed).mean(axis=0) - centres[members.astype(int)])[:, chosen]
    distances = (offsets * np.linalg.solve(within, offsets.T).T).sum(axis=1)
    limits = np.where(distances > 30 + 4 * np.median(distances), 0.5, MAX_LOG_ODDS)
    return (high - low) / np.sqrt(variance), scores, np.clip(log_odds, -limits, limits)
