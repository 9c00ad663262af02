"""All tests of a probing set, under one p-value."""

from dataclasses import dataclass

import numpy as np

from sidelab.analysis.probing import bounds, parities, tables
from sidelab.analysis.probing.sets import Sets
from sidelab.analysis.significance import FALSE_ALARM

#: Three on the table of values, four on those of digests, single bits, two relations, and the searches.
#: The data decide which of them a set gets, so its p-value allows for all.
LOG_TESTS = float(np.log(10 + len(parities.WEIGHTS)))
#: Counts have 32 bits.
MOST_SIMULATIONS = 1 << 30
FEWEST_SIMULATIONS = 256


@dataclass(frozen=True)
class Assessment:
    """One entry for each set. The effects are those that are found nine times in ten."""

    #: An upper bound on the natural logarithm of the p-value. It does not allow for the other sets.
    log_p: np.ndarray
    #: The smallest difference between the groups in the probability of a parity: of any bits of a tabulated
    #: set, and of one or two bits of a wider one. 1 means that the test had no power.
    detectable: np.ndarray
    #: The smallest statistical distance between the joint distributions. It is 1 unless `tabulated`.
    distance: np.ndarray
    #: Whether the joint values of all the set's bits were counted.
    tabulated: np.ndarray
    #: Every parity of up to this many bits was tried.
    parity_bits: np.ndarray


def assess_sets(
    planes: np.ndarray, sets: tuple[np.ndarray, np.ndarray], false_alarm: float = FALSE_ALARM
) -> Assessment:
    """Tests each of `sets`, which is (starts, rows). `false_alarm`, for one set, only decides the effects.

    Wide sets share a fixed amount of extra work, so a call with few of them searches each further.
    """
    planes, sets = check_arrays(planes, sets)
    sets, alone = parities.distinct_rows(planes, sets)
    size, count, widths = 32 * planes.shape[1], len(sets.widths), sets.widths
    log_level, limit = np.log(false_alarm) - LOG_TESTS, tables.table_bits(planes)
    log_p, distance, parity_bits = np.zeros(count), np.ones(count), widths.copy()

    def include(chosen: np.ndarray, bound: np.ndarray) -> None:
        log_p[chosen] = np.minimum(log_p[chosen], bound)

    owners = sets.owners
    np.minimum.at(log_p, owners, alone + np.log(widths[owners]))
    needed = np.ones(len(sets.rows), bool)
    if (wide := widths > limit).any():
        relations, redundant = parities.find_relations(planes, sets.select(wide), limit)
        needed[wide[owners]] = ~redundant
        for relation in relations:
            include(wide, relation.test(planes))
    bases = sets.keep_rows(needed)
    detectable = bounds.detectable_bias(log_level - bases.widths * np.log(2), size)
    if (tabulated := bases.widths <= limit).any():
        bound, distance[tabulated] = tables.compare_values(planes, bases.select(tabulated), log_level)
        include(tabulated, bound)
    if (wide := ~tabulated).any():
        bound, detectable[wide], parity_bits[wide] = _assess_wide(planes, sets.select(wide), log_level)
        include(wide, bound)
    log_p = np.minimum(0, log_p + LOG_TESTS)
    return Assessment(log_p, np.minimum(1, detectable), np.minimum(1, distance), tabulated, parity_bits)


def _assess_wide(planes: np.ndarray, sets: Sets, log_level: float) -> tuple[np.ndarray, ...]:
    half, widths = planes.shape[1] // 2, sets.widths
    searches = [parities.search_parities(planes, sets, weight) for weight in parities.WEIGHTS]
    log_p = np.min([tables.compare_digests(planes, sets), *(each.test(planes) for each in searches)], axis=0)
    # A pair must outdo what chance gives any other in the prefix, and then be significant in the rest.
    prefixes, rivals = searches[0].prefixes, parities.count_choices(widths, 2)
    detectable = np.max(
        [
            bounds.detectable_bias(np.log(0.01 / rivals), 64 * prefixes),
            bounds.detectable_bias(log_level - np.log(widths), 64 * (half - prefixes)),
            parities.relation_words(widths) > half // 2,
        ],
        axis=0,
    )
    return log_p, detectable, 1 + np.cumprod([each.prefixes > 0 for each in searches], axis=0).sum(axis=0)


def check_arrays(planes: np.ndarray, sets: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, Sets]:
    """The compiled loops check no index."""
    if planes.dtype != np.uint64 or planes.ndim != 2 or planes.shape[1] % 2:
        raise ValueError(
            f"planes must be uint64, rows × an even number of words: got {planes.dtype} {planes.shape}"
        )
    if not FEWEST_SIMULATIONS <= (simulations := 64 * planes.shape[1]) <= MOST_SIMULATIONS:
        raise ValueError(
            f"planes must hold {FEWEST_SIMULATIONS} to {MOST_SIMULATIONS:,} simulations: got {simulations:,}"
        )
    starts, rows = (np.ascontiguousarray(each, np.int64) for each in sets)
    if not len(starts) or starts[0] or starts[-1] != len(rows) or (np.diff(starts) < 0).any():
        raise ValueError(f"the sets' starts must rise from 0 to {len(rows)}, the number of their rows")
    if len(rows) and not 0 <= rows.min() <= rows.max() < len(planes):
        raise ValueError(
            f"the sets name rows {rows.min()} to {rows.max()}, but there are {len(planes)} planes"
        )
    return np.ascontiguousarray(planes), Sets(starts, rows)
