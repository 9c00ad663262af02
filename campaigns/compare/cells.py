"""What one test says of one variant: a campaign's verdict, as a cell of the comparison's table."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

from sidelab.campaigns.core.verdict import Finding, Verdict


class Status(StrEnum):
    #: The secret was recovered and verified, or for a CPA on some parts, all of those.
    BROKEN = "broken"
    #: Part of the secret came out, a leak was confirmed, or flips gave wrong outputs unnoticed.
    LEAKS = "leaks"
    HELD = "not broken"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not run"


#: How much an attacker gained. The others say nothing.
DAMAGE = {Status.HELD: 0, Status.LEAKS: 1, Status.BROKEN: 2}
_STATUSES = {
    Finding.FOUND: Status.LEAKS,
    Finding.NONE: Status.HELD,
    Finding.INCONCLUSIVE: Status.INCONCLUSIVE,
}
_WORST_FIRST = Status.BROKEN, Status.LEAKS, Status.INCONCLUSIVE, Status.HELD, Status.NOT_RUN
#: An entry of `security` in the JSON form.
Cell = dict[str, Any]


def cell(verdict: Verdict, text: str, brief: str = "", *, broken: bool = False, **facts: Any) -> Cell:
    """`text` is a whole statement for a table, and `brief` fits in a cell of a chart."""
    status = Status.BROKEN if broken else _STATUSES[verdict.finding]
    if status is Status.INCONCLUSIVE:
        text = " ".join([f"inconclusive: {text}.", *(doubt.reason for doubt in verdict.doubts)])
    coverage = {"covered": list(verdict.covered), "not_covered": list(verdict.not_covered)}
    return {"status": status, "text": text, "brief": brief, **coverage, **facts}


def not_run(reason: str, applies: bool = True) -> Cell:
    return {"status": Status.NOT_RUN, "text": f"not run: {reason}", "brief": "", "applies": applies}


def worst(cells: Iterable[Cell]) -> Cell:
    """The attacker takes the attack that gains the most, with the fewest traces."""
    return min(cells, key=lambda each: (_WORST_FIRST.index(each["status"]), each.get("traces", 0)))


def with_and_without_noise(noisy: Cell, noiseless: Cell, folder: str) -> Cell:
    """For an attack that failed under noise. `folder` holds the runs without."""
    text = f"with noise, {noisy['text'].rstrip('.')}; without, {noiseless['text']}"
    fell = noiseless["status"] in (Status.BROKEN, Status.LEAKS)
    brief = f"{noiseless['brief']}*" if fell else noiseless["brief"]
    return noiseless | {
        "text": text,
        "brief": brief,
        "run": f"{folder}/{noiseless['run']}",
        "only_without_noise": fell,
    }


def beside_first(variant: Cell, first: Cell) -> Cell:
    """Withstanding a CPA shows nothing if the same traces did not break the first variant either."""
    if variant["status"] != Status.HELD or first["status"] in (Status.BROKEN, Status.NOT_RUN):
        return variant
    text = f"{variant['text']}; too few to break the first variant either"
    return variant | {"status": Status.INCONCLUSIVE, "text": text}


def near_miss(parts: list[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    """A part whose right guess ranks higher than luck explains. One such miss derails a chained attack."""
    near = (p for p in parts if p["significant"] and p["right_rank"] * len(parts) < 0.01 * p["guesses"])
    return next(near, None)


def briefly(count: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{count / size:.{int(count < 10 * size)}f}{unit}"
    return f"{count:.1g}" if count < 1 else f"{count:.0f}"
