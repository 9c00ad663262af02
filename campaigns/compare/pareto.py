"""Which variants no other beats. A difference that another seed or another build could reverse is a tie."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse.csgraph import shortest_path

from sidelab.campaigns.compare.cells import Cell, Status

Row = Mapping[str, Any]
#: The layout of code and the order of synthesis alone move a cost by up to about half of this share.
COST_TOLERANCE = 0.02
#: Each t varies by 1 from seed to seed, so two that are this close may be of one leak.
_T_TOLERANCE = 3
#: How much an attacker gained. The other statuses say nothing.
_GAIN = {Status.HELD: 0, Status.LEAKS: 1, Status.BROKEN: 2}
#: The traces that a success takes scatter widely. A failure that showed nothing of the secret says more.
_TRACES_FACTOR = {Status.BROKEN: 4, Status.LEAKS: 4, Status.HELD: 2}


def unbeaten(rows: Sequence[Row]) -> list[bool]:
    """One variant beats another if it is better in a cost or a test, and worse in none."""
    beats = np.array([[set(_leads(first, second)) - {0} == {1} for second in rows] for first in rows])
    # With ties, three variants can beat each other in a ring. None of them is then the worse.
    above = np.isfinite(shortest_path(beats, unweighted=True))
    return (~(above & ~above.T).any(axis=0)).tolist()


def tied(first: Row, second: Row) -> bool:
    return not any(_leads(first, second)) and not any(_leads(second, first))


def _leads(first: Row, second: Row) -> Iterator[int]:
    """By cost and test: 1 if the first is better, -1 if it is worse or has not shown as much, else 0."""
    for name in ("cycles", "energy_uj", "luts"):
        ours, theirs = first["cost"][name], second["cost"][name]
        if ours and theirs:
            sampling = 0 if name == "luts" else np.hypot(first["time_ci"], second["time_ci"])
            yield _lower(ours, theirs, max(COST_TOLERANCE, sampling) * min(ours, theirs))
    for name, their in second["security"].items():
        yield _lead_in_test(first["security"][name], their)


def _lower(ours: float, theirs: float, margin: float = 0) -> int:
    return int(ours + margin < theirs) - int(theirs + margin < ours)


def _lead_in_test(our: Cell, their: Cell) -> int:
    statuses = our["status"], their["status"]
    if not all(status in _GAIN for status in statuses):
        return -(their["status"] == Status.HELD)
    noiseless = [bool(each.get("only_without_noise")) for each in (our, their)]
    if noiseless[0] != noiseless[1]:
        # To fall only without noise lies between holding and falling with it.
        return (noiseless[0] - noiseless[1]) * (-1 if Status.HELD in statuses else 1)
    if "interval" in our:
        return (our["interval"][1] < their["interval"][0]) - (their["interval"][1] < our["interval"][0])
    if our.get("escalates") and Status.BROKEN in statuses:
        if their["status"] == Status.HELD:
            return -1  # Its traces are only a lower bound, so to fall is never as good.
        # Each needs more traces than the other only if the other fell, and to clearly fewer.
        return sum(
            sign
            for sign, stronger, weaker in ((1, our, their), (-1, their, our))
            if weaker["status"] == Status.BROKEN
            and stronger["traces"] > _TRACES_FACTOR[stronger["status"]] * weaker["traces"]
        )
    if "max_t" in our and our["in_outcomes"] == their["in_outcomes"]:
        marginal = abs(our["max_t"] - their["max_t"]) < _T_TOLERANCE
    else:
        marginal = any(each.get("few_keys") for each in (our, their))
    if marginal:
        return 0
    return _lower(_GAIN[our["status"]], _GAIN[their["status"]])
