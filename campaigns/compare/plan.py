"""The variants that a user asked for: designs, stacks of protections, and values of settings."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from sidelab.lab.errors import UsageError
from sidelab.targets.target import Target

MAX_VARIANTS = 256
#: An entry of a manifest's `variants`.
Plan = dict[str, Any]


def plan_variant(device: Target, stack: Iterable[str], chosen: Mapping[str, object], number: int = 0) -> Plan:
    """`chosen` are the settings that tell it from other variants, and `number` is that of its design."""
    stack = list(stack)
    # A protection's own settings do not exist without it.
    foreign = {s.name for each in device.protections if each.name not in stack for s in each.settings}
    given = {name: value for name, value in {**device.values, **chosen}.items() if name not in foreign}
    built = type(device)(given, stack)
    swept = {name: built.values[name] for name in chosen if name in built.values}
    protect = [each.name for each in built.protect]
    return {"protect": protect, "settings": built.values, "swept": swept, "design": number}


def plan_variants(
    devices: Sequence[Target],
    stacks: Iterable[Sequence[str]] | None,
    sweep: Mapping[str, Sequence[object]],
    settings: Mapping[str, object],
) -> tuple[list[Plan], list[str]]:
    """The variants, and why any of those that the user did not name cannot be built."""
    if wrong := [name for name, values in sweep.items() if name in settings or not values]:
        raise UsageError(f"`sweep=` {wrong[0]} needs one or more values, and no `settings=` of the same name")
    named = stacks is not None
    if stacks is None:
        stacks = [] if sweep or devices[1:] else [[protection.name] for protection in devices[0].protections]
    chosen = list({frozenset(stack): list(stack) for stack in ((), *stacks)}.values())
    values = [list(dict.fromkeys(each)) for each in sweep.values()]
    if (count := prod(map(len, values)) * len(chosen) * len(devices)) > MAX_VARIANTS:
        raise UsageError(f"compare takes at most {MAX_VARIANTS} variants, not {count:,}")

    plans: list[Plan] = []
    left_out = []
    for (number, device), point, stack in product(enumerate(devices), product(*values), chosen):
        known = {protection.name for protection in device.protections}
        protect = [each for each in stack if each in known or "=" not in each]
        own = dict(each.split("=", 1) for each in stack if each not in protect)
        if twice := own.keys() & sweep.keys():
            raise UsageError(f"{min(twice)} is set both in a variant and by `sweep=`")
        swept = dict(zip(sweep, point, strict=True)) | own
        try:
            plan = plan_variant(device, protect, {**settings, **swept}, number)
        except UsageError as error:
            if named or not stack:
                raise
            left_out.append(f"{stack[0]}: {error}")
            continue
        plan["swept"] = {name: value for name, value in plan["swept"].items() if name in swept}
        if not any(is_same(plan, other) for other in plans):
            plans.append(plan)
    return plans, left_out


def is_same(first: Plan, second: Plan) -> bool:
    return all(first[key] == second[key] for key in ("design", "protect", "settings"))


def name_designs(devices: Sequence[Target]) -> list[str]:
    """By the shortest of their names that tell them apart. A single design needs none."""
    if not devices[1:]:
        return [""]
    sources = [Path(each.source) for each in devices]
    for names in (
        [each.name for each in devices],
        [each.stem for each in sources],
        [f"{each.parent.name}/{each.stem}" for each in sources],
    ):
        if len(set(names)) == len(names):
            return names
    return [f"{each.name} ({number})" for number, each in enumerate(devices, 1)]
