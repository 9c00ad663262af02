"""A second look at the samples with the highest SNR: a spike or the leakage of public data raises it too."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sidelab.analysis.drift import CHECKED_SAMPLES, is_drift, looks_interleaved
from sidelab.analysis.public_data import explains_classes
from sidelab.analysis.significance import FALSE_ALARM, SUSPICION
from sidelab.analysis.snr import chance_level, robust_chance
from sidelab.campaigns.traces.labels import Labelled
from sidelab.campaigns.traces.sample_cache import ColumnReader

_VALUES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Confirmation:
    #: The highest sample that leaks for sure, counted from the variable's first.
    sample: int | None
    #: Whether one passes the threshold, and the second look leaves a suspicion.
    suspected: bool
    #: Whether public data explains one that passes it.
    public: bool
    #: Whether drift explains all that would leak otherwise.
    drifts: bool


def confirm(
    reader: ColumnReader, variables: Sequence[Labelled], ratios: Sequence[np.ndarray], tests: int
) -> Iterator[Confirmation]:
    """`tests` counts the samples of all variables, and of all else that is tried."""
    levels = [chance_level(len(each.classes), len(each.values), tests) for each in variables]
    tops = {
        each.samples[ratio.argmax()]
        for each, ratio, level in zip(variables, ratios, levels, strict=True)
        if ratio.max() > level and not each.stack
    }
    # One pass reads the highest sample of each, which mostly settles it.
    points, count = np.array(sorted(tops)), len(variables[0].classes)
    held = dict(zip(sorted(tops), reader.columns(count, points).T, strict=True)) if tops else {}
    for variable, ratio, level in zip(variables, ratios, levels, strict=True):
        above = np.argsort(-ratio, kind="stable")[: np.count_nonzero(ratio > level)]
        found, suspected, seen = None, False, 0
        for sample, values in unexplained(reader, variable, above, level, held):
            chance, seen = robust_chance(values, variable.classes, FALSE_ALARM / tests) * tests, seen + 1
            suspected |= chance < SUSPICION
            if chance < FALSE_ALARM:
                found = sample
                break
        public, drifts = found is None and seen < len(above), False
        if found is not None and not looks_interleaved(variable.classes):
            located, window = variable.located(reader)
            highest = window.start + np.sort(above[:CHECKED_SAMPLES])
            drifts = is_drift(located.columns(len(variable.classes), highest), variable.classes)
        yield Confirmation(None if drifts else found, suspected and not drifts, public, drifts)


def unexplained(
    shared: ColumnReader,
    variable: Labelled,
    samples: np.ndarray,
    level: float,
    held: Mapping[int, np.ndarray] | None = None,
) -> Iterator[tuple[int, np.ndarray]]:
    """The samples in turn with their values, but for those that stay below `level` without public data."""
    (reader, window), count, done = variable.located(shared), len(variable.classes), 0
    while done < len(samples):
        if held and not variable.stack and window[samples[done]] in held:
            some, values = samples[done : done + 1], held[window[samples[done]]][:, None]
        else:
            some = samples[done : done + int(np.clip(_VALUES_AT_ONCE // count, 1, 64))]
            points, places = np.unique(some, return_inverse=True)
            values = reader.columns(count, window.start + points)[:, places]
        done += len(some)
        explained = np.zeros(len(some), bool)
        if variable.public is not None:
            explained = explains_classes(variable.public, values, variable.classes, level)
        yield from ((int(some[at]), values[:, at]) for at in np.flatnonzero(~explained))
