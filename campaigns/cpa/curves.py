"""Rank, guessing entropy and success rate of a finished attack: it is scored again on reordered traces."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sidelab.analysis.distinguishers.base import Distinguisher
from sidelab.analysis.distinguishers.correlation import Correlation
from sidelab.analysis.distinguishers.subkeys import Leak, Part
from sidelab.analysis.guessing_entropy import Orderings, SuccessCurves
from sidelab.analysis.models import Lookup, Predictions
from sidelab.campaigns.traces.sample_cache import ColumnReader
from sidelab.lab.progress import step
from sidelab.lab.traces.arrays import ArrayTraces
from sidelab.lab.traces.traceset import TraceSet

MAX_ORDERINGS = 1000
#: By default: where sums by block make them cheap, and where each is an attack of its own.
_ORDERINGS, _FEWER_ORDERINGS = 32, 10
#: Hypotheses of all subkeys, and those times the traces, beyond which there are no curves unless asked for.
_HYPOTHESES, _PREDICTIONS = 1 << 14, 1 << 27
#: So many times the traces to disclosure are drawn from, so that the orderings differ up to there.
_POOL = 6
_AT_POINTS, _AS_ATTACKED = "the points of interest", "all samples that the attack used"


class LazyCurves:
    """Worked out when a report or a caller first asks. From then on it holds no traces."""

    def __init__(self, measure: Callable[[], SuccessCurves | None] | None = None) -> None:
        self._measure = measure
        self._curves: SuccessCurves | None = None

    def __call__(self) -> SuccessCurves | None:
        if self._measure:
            self._curves, self._measure = self._measure(), None
        return self._curves

    def __getstate__(self) -> dict[str, Any]:
        return {"_curves": self(), "_measure": None}


def measure_curves(
    distinguisher: Distinguisher,
    traces: TraceSet,
    right: Mapping[int, int],
    disclosed: int | None,
    orderings: int | None,
    profiled: bool,
) -> SuccessCurves | None:
    """With a number of `orderings`, the attack as it is. By default, one that knows where to look."""
    subkeys, hypotheses = [distinguisher.subkeys[index] for index in right], list(right.values())
    pool = min(distinguisher.count, _POOL * (disclosed or distinguisher.count))
    if orderings:
        plan = Orderings(pool, orderings)
        return SuccessCurves.of(
            _score(distinguisher, traces, subkeys, plan), hypotheses, plan.counts, _AS_ATTACKED
        )
    size = sum(len(distinguisher.rankings[index].scores) for index in right)
    is_cheap = type(distinguisher) is Correlation and all(len(subkey.leaks) == 1 for subkey in subkeys)
    if size > _HYPOTHESES or any(each.leaks[0].merged for each in subkeys):
        return None
    if not is_cheap and size * pool > _PREDICTIONS:
        return None
    plan = Orderings(pool, _ORDERINGS if is_cheap else _FEWER_ORDERINGS)
    if profiled or distinguisher.order > 1:
        return SuccessCurves.of(
            _score(distinguisher, traces, subkeys, plan), hypotheses, plan.counts, _AT_POINTS
        )
    # They are where the best hypotheses peak, and so owe nothing to the knowledge of the right ones.
    rankings = [distinguisher.rankings[index] for index in right]
    points, own = np.unique([ranking.sample for ranking in rankings], return_inverse=True)
    values = distinguisher.reader.columns(pool, points)
    places = [
        range(at, at + 1) if each.significant else range(len(points))
        for at, each in zip(own, rankings, strict=True)
    ]
    if is_cheap:
        pairs = zip(subkeys, places, strict=True)
        likelihoods = [plan.correlate(values[:, at], subkey.leaks[0].predictions) for subkey, at in pairs]
    else:
        narrow = distinguisher.on(ColumnReader(ArrayTraces(values)), pool)
        narrow.samples_per_cycle = 1
        subkeys = [
            Part(subkey.index, [replace(leak, cycles=at) for leak in subkey.leaks])
            for subkey, at in zip(subkeys, places, strict=True)
        ]
        likelihoods = _score(narrow, ArrayTraces(values), subkeys, plan)
    return SuccessCurves.of(likelihoods, hypotheses, plan.counts, _AT_POINTS)


def _score(
    distinguisher: Distinguisher, traces: TraceSet, subkeys: list[Part], plan: Orderings
) -> list[np.ndarray]:
    """For each subkey, orderings × counts × hypotheses. The rank does not depend on a common factor."""
    found = []
    with step("Attacking the traces in other orders", len(plan.blocks)) as advance:
        for ordering in range(len(plan.blocks)):
            rows = plan.rows(ordering)
            reordered = [
                Part(each.index, [_reorder_leak(leak, rows) for leak in each.leaks]) for each in subkeys
            ]
            other = distinguisher.on(ColumnReader(traces.rows(rows)), len(rows))
            found.append(other.scores(reordered, plan.counts.tolist()))
            advance(1)
    likelihoods = []
    for subkey, scores in zip(subkeys, zip(*found, strict=True), strict=True):
        ranking = distinguisher.rankings[subkey.index]
        weighed = [
            [distinguisher.log_likelihoods(replace(ranking, scores=row)) for row in each] for each in scores
        ]
        likelihoods.append(np.array(weighed))
    return likelihoods


def _reorder_leak(leak: Leak, rows: np.ndarray) -> Leak:
    public = None if leak.public is None else leak.public[rows]
    values = None if leak.values is None else _reorder(leak.values, rows)
    return replace(leak, predictions=_reorder(leak.predictions, rows), public=public, values=values)


def _reorder(predictions: Predictions, rows: np.ndarray) -> Predictions:
    if isinstance(predictions, Lookup):
        return Lookup(predictions.known[rows], predictions.table)
    return partial(_gather, predictions, rows) if callable(predictions) else predictions[rows]


def _gather(predictions: Callable[[slice], np.ndarray], order: np.ndarray, rows: slice) -> np.ndarray:
    """A function of predictions need take only slices."""
    chosen = np.atleast_1d(order[rows])
    runs = np.split(chosen, np.flatnonzero(np.diff(chosen) != 1) + 1)
    return np.vstack([predictions(slice(run[0], run[-1] + 1)) for run in runs])
