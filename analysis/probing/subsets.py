"""Which bits of a leaking set give the secret away."""

from collections.abc import Iterator, Sequence

import numpy as np

from sidelab.analysis.probing import parities
from sidelab.analysis.probing.assessment import LOG_TESTS, assess_sets, check_arrays
from sidelab.analysis.probing.sets import Sets
from sidelab.analysis.significance import FALSE_ALARM


def smallest_leaking_subset(
    planes: np.ndarray, rows: Sequence[int] | np.ndarray, false_alarm: float = FALSE_ALARM
) -> tuple[int, ...]:
    """Rows that leak together, and no longer without any one of them. All of them, if no fewer leak.

    It starts from the shortest parity that leaks. Of equal rows, the first in `rows` is named.
    """
    planes, whole = check_arrays(planes, Sets.from_lists([list(rows)]))
    whole, alone = parities.distinct_rows(planes, whole)
    log_level = np.log(false_alarm)
    if len(alone) and alone.min() + np.log(len(alone)) + LOG_TESTS < log_level:
        return (int(whole.rows[alone.argmin()]),)
    leaking = (
        each.sets.rows
        for each in _find_parities(planes, whole)
        if each.test(planes)[0] + LOG_TESTS < log_level
    )
    kept = next(leaking, whole.rows)
    # Drops halves, then quarters and so on, down to single rows.
    parts = 2
    while len(kept) > 1:
        parts = min(parts, len(kept))
        trials = [np.delete(kept, part) for part in np.array_split(np.arange(len(kept)), parts)]
        log_p = assess_sets(planes, Sets.from_lists([each.tolist() for each in trials])).log_p
        if log_p.min() < log_level:
            kept, parts = trials[log_p.argmin()], max(2, parts - 1)
        elif parts < len(kept):
            parts *= 2
        else:
            break
    return tuple(sorted(kept.tolist()))


def _find_parities(planes: np.ndarray, whole: Sets) -> Iterator[parities.Parities]:
    """Short ones first."""
    for weight in parities.WEIGHTS:
        yield parities.search_parities(planes, whole, weight)
    yield from sorted(parities.find_relations(planes, whole, 0)[0], key=lambda each: len(each.sets.rows))
