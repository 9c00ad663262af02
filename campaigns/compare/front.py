"""Which variants no other beats."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sidelab.campaigns.compare.verdicts import DAMAGE

Row = Mapping[str, Any]
_COSTS = ("cycles", "energy_uj", "luts")
#: Costs that differ by less than this share count as equal.
_TOLERANCE = 0.005


def unbeaten(rows: Sequence[Row]) -> list[bool]:
    """One variant beats another if it is better in a cost or a test, and worse in none."""
    return [not any(_beats(other, row) for other in rows) for row in rows]


def _beats(first: Row, second: Row) -> bool:
    leads = set(_leads(first, second))
    return 1 in leads and -1 not in leads


def _leads(first: Row, second: Row) -> Iterator[int]:
    """By cost and test: 1 if the first is better, -1 if it is worse or has not shown as much, else 0."""
    for name in _COSTS:
        ours, theirs = first["cost"][name], second["cost"][name]
        if ours and theirs:
            yield (ours < theirs * (1 - _TOLERANCE)) - (theirs < ours * (1 - _TOLERANCE))
    for name, their in second["security"].items():
        our = first["security"][name]
        if "interval" in our and "interval" in their:
            yield (our["interval"][1] < their["interval"][0]) - (their["interval"][1] < our["interval"][0])
        elif our["status"] in DAMAGE and their["status"] in DAMAGE:
            yield (DAMAGE[our["status"]] < DAMAGE[their["status"]]) - (
                DAMAGE[our["status"]] > DAMAGE[their["status"]]
            )
        elif DAMAGE.get(their["status"]) == 0:
            yield -1
