"""The pictures of a comparison."""

import re
from collections.abc import Sequence
from textwrap import fill

import numpy as np

from sidelab.campaigns.compare.cells import Status
from sidelab.campaigns.compare.pareto import COST_TOLERANCE, Row
from sidelab.campaigns.compare.wording import title
from sidelab.campaigns.core.plots import (
    BLUE,
    GREY,
    INK,
    Axis,
    Bars,
    Cells,
    Mark,
    Panel,
    Points,
    Text,
    label_rows,
)

#: For each status: its meaning and its colour.
_LOOKS = {
    Status.BROKEN: ("Broken", "#b84c00"),
    Status.LEAKS: ("Leaks or fails", "#f6cfa4"),
    Status.HELD: ("Withstood", "#b5dcf2"),
    Status.INCONCLUSIVE: ("Inconclusive", "#d5d9dd"),
    Status.NOT_RUN: ("Not run", "#f4f5f6"),
}


def overview(rows: Sequence[Row], shown: Sequence[str]) -> list[Panel]:
    costs, extent = [], [0.0, 1.0]
    for offset, key, name, colour in (-0.19, "time", "Time", INK), (0.19, "area", "Area", GREY):
        shares = [100 * (row["overhead"][key] or 0) for row in rows]
        labels = [f"{share:+.0f}%" if abs(share) >= 0.5 else "" for share in shares]
        places = np.arange(len(rows)) + offset
        costs.append(
            Bars(places, shares, width=0.36, horizontal=True, labels=labels, colour=colour, name=name)
        )
        extent += shares
    margin = 0.7 * float(np.ptp(extent))  # for the labels
    limits = min(extent) - (margin if min(extent) <= -0.5 else 0), max(extent) + margin
    classes, colours = zip(*_LOOKS.values(), strict=True)
    tests = Cells(
        [[list(_LOOKS).index(row["security"][test]["status"]) for test in shown] for row in rows],
        labels=[[_two_lines(row["security"][test]["brief"]) for test in shown] for row in rows],
        classes=classes,
        colours=colours,
        gaps=(3, 3),
    )
    variants = label_rows([_folded(row["name"]) for row in rows])
    columns = Axis(
        ticks=dict(enumerate(fill(title(test), 10, break_long_words=False) for test in shown)), top=True
    )
    return [
        Panel(costs, Axis("Added cost (%)", limits=limits), variants, size=1.25),
        Panel([tests], columns, None, size=len(shown)),
    ]


def _two_lines(brief: str) -> str:
    """A figure stays with its unit."""
    opening = re.match(r"(\D+) (\d.*)", brief)
    return "\n".join(opening.groups()) if opening else fill(brief, 11, break_long_words=False)


def _folded(name: str) -> str:
    """A stack breaks between its protections."""
    return fill(name.replace("+", " +"), 24, break_long_words=False, break_on_hyphens=False).replace(
        " +", "+"
    )


def trade_off(rows: Sequence[Row]) -> list[Panel]:
    """With a sweep, also area against time."""
    key = "energy" if rows[0]["overhead"]["energy"] is not None else "time"
    if all(abs(row["overhead"][key] or 0) < COST_TOLERANCE for row in rows):
        key = "luts"
    held = [sum(each["status"] == Status.HELD for each in row["security"].values()) for row in rows]
    added = [100 * (row["overhead"][key] or 0) for row in rows]
    # A narrower axis would draw a tie as a difference.
    costs = _axis(f"Added {key.replace('luts', 'LUTs')} (%)", [*added, 400 * COST_TOLERANCE])
    withstood = Axis("Tests withstood", limits=(-0.3, max(held) + 1), whole=True)
    panels = [Panel(_scatter(rows, added, held), costs, withstood)]
    if rows[0]["swept"]:
        luts, cycles = ([row["cost"][name] for row in rows] for name in ("luts", "cycles"))
        panels.append(Panel(_scatter(rows, luts, cycles), _axis("LUTs", luts), _axis("Cycles", cycles)))
    return panels


def _axis(name: str, values: Sequence[float]) -> Axis:
    """With room for labels beyond the highest value."""
    extent = float(np.ptp(values)) or 1
    return Axis(name, limits=(min(values) - 0.06 * extent, max(values) + 0.25 * extent))


def _scatter(rows: Sequence[Row], xs: Sequence[float], ys: Sequence[float]) -> list[Mark]:
    """Variants that fall close together share one label."""
    marks: list[Mark] = []
    for unbeaten, symbol, name in (True, "circle", "Unbeaten"), (False, "circle-open", "Beaten"):
        chosen = [
            (x, y, r["name"]) for x, y, r in zip(xs, ys, rows, strict=True) if r["unbeaten"] == unbeaten
        ]
        if chosen:
            x, y, labels = zip(*chosen, strict=True)
            marks.append(Points(x, y, symbol=symbol, size=9, labels=labels, colour=BLUE, name=name))
    groups: list[list[int]] = []
    reach = 0.12 * (np.ptp(xs) or 1), 0.04 * (np.ptp(ys) or 1)
    for index in np.argsort(xs, kind="stable").tolist():
        near = (
            g for g in groups if xs[index] - xs[g[0]] <= reach[0] and abs(ys[index] - ys[g[0]]) <= reach[1]
        )
        if group := next(near, None):
            group.append(index)
        else:
            groups.append([index])
    for group in groups:
        label = fill(", ".join(rows[index]["name"] for index in group), 44, break_on_hyphens=False)
        marks.append(Text(label, xs[group[0]], ys[group[0]], anchor="left"))
    return marks
