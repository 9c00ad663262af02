"""What one test says of one variant."""

from enum import StrEnum
from typing import Any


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
Verdict = dict[str, Any]


def verdict(status: Status, text: str, brief: str = "", **facts: Any) -> Verdict:
    """`text` is a whole statement for a table, and `brief` fits in a cell of a chart."""
    return {"status": status, "text": text, "brief": brief, **facts}


def not_run(reason: str) -> Verdict:
    return verdict(Status.NOT_RUN, f"not run: {reason}")


def beside_first(variant: Verdict, first: Verdict) -> Verdict:
    """Withstanding a CPA shows nothing if the same traces did not break the first variant either."""
    if variant["status"] != Status.HELD or first["status"] in (Status.BROKEN, Status.NOT_RUN):
        return variant
    text = f"{variant['text']}; too few to break the first variant either"
    return variant | {"status": Status.INCONCLUSIVE, "text": text}


def near_miss(parts: list[dict[str, Any]]) -> dict[str, Any] | None:
    """A part whose right guess ranks higher than luck explains. One such miss derails a chained attack."""
    near = (p for p in parts if p["significant"] and p["right_rank"] * len(parts) < 0.01 * p["guesses"])
    return next(near, None)


def counted(count: int, noun: str = "trace") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def briefly(count: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{count / size:.{int(count < 10 * size)}f}{unit}"
    return f"{count:.1g}" if count < 1 else f"{count:.0f}"
