"""What one test says of one variant: a campaign's verdict, as a cell of the comparison's table."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum, StrEnum
from math import floor, log10
from statistics import median_low
from typing import Any

from sidelab.campaigns.core.report import counted
from sidelab.campaigns.core.verdict import Finding, Verdict


class Status(StrEnum):
    #: The secret was recovered and verified, or for a CPA on some parts, all of those.
    BROKEN = "broken"
    #: Part of the secret came out, a leak was confirmed, or flips gave wrong outputs unnoticed.
    LEAKS = "leaks"
    HELD = "not broken"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not run"


class Threat(StrEnum):
    """What an attacker must have."""

    ONE_TRACE = "one trace"
    MANY_TRACES = "many traces"
    FAULTS = "faults"
    SECOND_ORDER = "second order"


class Damage(IntEnum):
    NONE = 0
    #: The test was inconclusive, or it applies and was not run.
    UNKNOWN = 1
    WITHOUT_NOISE = 2
    FOUND = 3


_STATUSES = {
    Finding.FOUND: Status.LEAKS,
    Finding.NONE: Status.HELD,
    Finding.INCONCLUSIVE: Status.INCONCLUSIVE,
}
_WORST_FIRST = Status.BROKEN, Status.LEAKS, Status.INCONCLUSIVE, Status.HELD, Status.NOT_RUN
#: An entry of `security` in the JSON form.
Cell = dict[str, Any]


def fell(each: Cell) -> bool:
    return each["status"] in (Status.BROKEN, Status.LEAKS)


def damage(each: Cell) -> Damage:
    if fell(each):
        return Damage.WITHOUT_NOISE if each.get("only_without_noise") else Damage.FOUND
    return Damage.NONE if each["status"] == Status.HELD or not each.get("applies", True) else Damage.UNKNOWN


def cell(verdict: Verdict, text: str, brief: str, *, broken: bool = False, **facts: Any) -> Cell:
    """`text` is a whole statement for a table, and `brief` fits in a cell of a chart."""
    status = Status.BROKEN if broken else _STATUSES[verdict.finding]
    if status is Status.INCONCLUSIVE:
        text = " ".join([f"inconclusive: {text}.", *(doubt.reason for doubt in verdict.doubts)])
        brief = "inconclusive"
    coverage = {"covered": list(verdict.covered), "not_covered": list(verdict.not_covered)}
    return {"status": status, "text": text, "brief": brief, **coverage, **facts}


def attacked(
    verdict: Verdict, count: int, unit: str, detail: str = "", *, broken: bool, **facts: Any
) -> Cell:
    """The cell of an attack that used `count` traces or faults. `detail` follows its text."""
    used = counted(count, unit)
    text, brief = f"not broken with {used}", f"no key in {used}"
    if broken:
        text, brief = f"broken with {used}", f"key from {used}"
    elif verdict.found:
        text, brief = f"part of the key shows in {used}", f"partly in {used}"
    return cell(verdict, text + detail, brief, broken=broken, unit=unit, **{f"{unit}s": count}, **facts)


def not_run(reason: str, applies: bool = True) -> Cell:
    brief = "not run" if applies else "n/a"
    return {"status": Status.NOT_RUN, "text": f"not run: {reason}", "brief": brief, "applies": applies}


def not_needed(reason: str) -> Cell:
    """For a test that a weaker one has decided, since that one was not withstood."""
    return not_run(reason, applies=False) | {"brief": "not needed"}


def worst(cells: Iterable[Cell]) -> Cell:
    """The attacker takes the attack that gains the most, with the fewest traces."""
    return min(
        cells, key=lambda each: (-damage(each), _WORST_FIRST.index(each["status"]), each.get("traces", 0))
    )


def over_keys(cells: Sequence[Cell]) -> Cell:
    """One attack on several keys: the worst outcome, with the median and the range of what it took."""
    shown = worst(cells)
    alike = [each for each in cells if each["status"] == shown["status"]]
    facts = {"keys": len(cells), "keys_broken": sum(each["status"] == Status.BROKEN for each in cells)}
    if len(cells) == 1 or shown["status"] in (Status.INCONCLUSIVE, Status.NOT_RUN):
        return shown | facts
    figure = "max_t" if "max_t" in shown else f"{shown['unit']}s"
    figures = [each[figure] for each in alike]
    shown, low, high = alike[figures.index(median_low(figures))], min(figures), max(figures)
    spread = f"{low:,.0f} to {high:,.0f}; " if round(low) < round(high) else ""
    return (
        shown
        | facts
        | {"text": f"{shown['text']} ({spread}{of_keys(len(alike), len(cells))})", "range": [low, high]}
    )


def of_keys(count: int, keys: int) -> str:
    return f"{count} of {counted(keys, 'key')}"


def with_and_without_noise(noisy: Cell | None, noiseless: Cell, folder: str) -> Cell:
    """For an attack that failed under noise, or was not tried there. `folder` holds the runs without."""
    opening = f"with noise, {noisy['text'].rstrip('.')}; without" if noisy else "without noise"
    return noiseless | {
        "text": f"{opening}, {noiseless['text']}",
        "brief": noiseless["brief"] + "*" * fell(noiseless),
        "run": f"{folder}/{noiseless['run']}",
        "only_without_noise": fell(noiseless),
    }


def beside_others(variant: Cell, others: Sequence[Cell], first: bool) -> Cell:
    """Where a CPA broke no variant, one has withstood it only as the first did, with as many traces."""
    if variant["status"] != Status.HELD or any(each["status"] == Status.BROKEN for each in others):
        return variant
    if variant.get("other_cipher"):
        return variant | not_run("the operation is not AES, and the models of AES find nothing", False)
    if first or others[0]["status"] == Status.NOT_RUN:
        return variant
    if others[0]["status"] == Status.HELD and variant["traces"] >= others[0]["traces"]:
        return variant
    text = f"{variant['text']}; too few to break the first variant either"
    return variant | {"status": Status.INCONCLUSIVE, "text": text, "brief": "inconclusive"}


def near_miss(parts: list[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    """A part whose right guess ranks higher than luck explains. One such miss derails a chained attack."""
    near = (p for p in parts if p["significant"] and p["right_rank"] * len(parts) < 0.01 * p["guesses"])
    return next(near, None)


def roughly(value: float) -> str:
    """To two digits, with a word for the powers of a thousand from a million up."""
    value = round(value, 1 - floor(log10(value))) if value else 0
    for word, size in ("trillion", 1e12), ("billion", 1e9), ("million", 1e6):
        if value >= size:
            return f"{value / size:,g} {word}"
    return f"{value:,g}"
