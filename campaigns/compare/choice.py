"""Chooses among variants: the most secure against some threats, and of those the cheapest."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sidelab.campaigns.compare.cells import Cell, Damage, Status, Threat, damage
from sidelab.campaigns.compare.pareto import COST_TOLERANCE, Row

#: The threats whose tests a variant must withstand, to hold against one. More traces include a single one.
INCLUDES = {
    Threat.ONE_TRACE: (Threat.ONE_TRACE,),
    Threat.MANY_TRACES: (Threat.ONE_TRACE, Threat.MANY_TRACES),
    Threat.FAULTS: (Threat.FAULTS,),
    Threat.SECOND_ORDER: (Threat.ONE_TRACE, Threat.MANY_TRACES, Threat.SECOND_ORDER),
}
_FIRST_ORDER = Threat.ONE_TRACE, Threat.MANY_TRACES, Threat.FAULTS
#: Of the tests that are no attacks, the gravest first. Flips come after these.
_GRAVEST_FIRST = "tvla", "timing", "probing"


def price(cost: Mapping[str, Any]) -> float:
    """The product of area and time."""
    return float(max(1, cost["cycles"]) * max(1, cost["luts"] + cost["flip_flops"]))


def fails_more_often(first: Cell, second: Cell) -> bool:
    """Under random flips, beyond the sampling error."""
    return "interval" in first and "interval" in second and first["interval"][0] > second["interval"][1]


def is_first_order_attack(each: Cell) -> bool:
    return bool(each["attack"] and each["threat"] != Threat.SECOND_ORDER)


@dataclass(frozen=True)
class Standing:
    """How a variant stands against some threats."""

    row: Row
    threats: Collection[Threat] = tuple(Threat)

    @cached_property
    def cells(self) -> dict[str, Cell]:
        cells = {}
        for name, each in self.row["security"].items():
            if each["threat"] in self.threats:
                cells[name] = each
            elif "one_trace" in each and Threat.ONE_TRACE in self.threats:
                cells[name] = each["one_trace"] | {"threat": Threat.ONE_TRACE, "attack": True}
        return cells

    @cached_property
    def open(self) -> dict[str, Cell]:
        """The tests that it did not withstand, the gravest first."""

        def gravity(item: tuple[str, Cell]) -> tuple[bool, ...] | tuple[object, ...]:
            each = item[1]
            broke = each["status"] == Status.BROKEN
            is_first_order = is_first_order_attack(each)
            return (
                damage(each) is Damage.UNKNOWN,
                not is_first_order,
                -damage(each),
                not broke,
                each.get("traces", 0),
            )

        return dict(sorted((item for item in self.cells.items() if damage(item[1])), key=gravity))

    @property
    def is_tested(self) -> bool:
        return any(each["status"] != Status.NOT_RUN for each in self.cells.values())

    @property
    def is_attacked(self) -> bool:
        return any(each["attack"] and each["status"] != Status.NOT_RUN for each in self.cells.values())

    @property
    def holds(self) -> bool:
        return self.is_tested and not self.open and bool(self.row["function"]["same"])

    @property
    def attack_damage(self) -> list[Damage]:
        """By threat, the worst that a first-order or single-fault attack did."""
        cells = [*self.cells.values()]
        cells += [
            each["one_trace"] | {"threat": Threat.ONE_TRACE, "attack": True}
            for each in cells
            if "one_trace" in each
        ]
        return [
            max(
                (damage(each) for each in cells if each["attack"] and each["threat"] == threat),
                default=Damage.NONE,
            )
            for threat in _FIRST_ORDER
        ]

    @property
    def withstands_attacks(self) -> bool:
        """Every one of the first order or with a single fault, of which there is at least one."""
        ran = any(each["attack"] and each["status"] == Status.HELD for each in self.cells.values())
        return ran and not any(self.attack_damage)

    @property
    def faced_faults(self) -> bool:
        """Whether a fault attack on its key was made. For many designs there is none."""
        return any(
            each["attack"] and each["threat"] == Threat.FAULTS and each["status"] != Status.NOT_RUN
            for each in self.cells.values()
        )

    def damage_in(self, test: str) -> Damage:
        return damage(self.cells[test]) if test in self.cells else Damage.NONE


def choose(rows: Sequence[Row], threats: Collection[Threat] = tuple(Threat)) -> Standing:
    """A variant is as strong as its weakest point, so the worst attack counts first."""
    left = [Standing(row, threats) for row in rows if row["function"]["same"] is not False]

    def keep_least(measure: Callable[[Standing], Any]) -> None:
        least = min(map(measure, left))
        left[:] = [each for each in left if measure(each) == least]

    def fails_more_than_others(standing: Standing) -> bool:
        flips = standing.cells.get("flips", {})
        return any(fails_more_often(flips, other.cells.get("flips", {})) for other in left)

    keep_least(lambda each: (not each.holds, not each.is_tested))
    keep_least(lambda each: (sorted(each.attack_damage, reverse=True), each.attack_damage))
    keep_least(lambda each: sum(map(is_first_order_attack, each.open.values())))
    keep_least(lambda each: [each.damage_in(test) for test in _GRAVEST_FIRST])
    left = [each for each in left if not fails_more_than_others(each)]
    # Flips without a verdict are no better than those that did harm.
    keep_least(lambda each: bool(each.damage_in("flips")))
    if not left[0].damage_in("flips"):
        keep_least(lambda each: each.damage_in("ineffective_faults"))
    keep_least(lambda each: each.damage_in("second_order_cpa"))
    # Among equal prices, what needs no luck decides: fewer protections, then the order of the rows.
    least = min(price(each.row["cost"]) for each in left)
    cheapest = (each for each in left if price(each.row["cost"]) <= least * (1 + COST_TOLERANCE))
    return min(cheapest, key=lambda each: len(each.row["protect"]))
