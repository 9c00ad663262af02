"""The pictures of a comparison."""

from collections.abc import Sequence
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np

from sidelab.campaigns.compare.cells import Status
from sidelab.campaigns.compare.pareto import COST_TOLERANCE, Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: For each status: its meaning, its colour, and that of the letters on it.
_LOOKS = {
    Status.BROKEN: ("Broken", "#c85400", "white"),
    Status.LEAKS: ("Leaks or fails", "#f6cfa4", "black"),
    Status.HELD: ("Not broken", "#b5dcf2", "black"),
    Status.INCONCLUSIVE: ("Inconclusive", "#d5d9dd", "black"),
    Status.NOT_RUN: ("Not run", "#f4f5f6", "black"),
}


def overview(rows: Sequence[Row], titles: Sequence[str], figure: "Figure") -> None:
    from matplotlib.patches import Patch

    costs, tests = figure.subplots(1, 2, sharey=True, width_ratios=(2.6, len(titles)))
    places = np.arange(len(rows))
    first = "energy" if rows[0]["overhead"]["energy"] is not None else "time"
    for offset, key, name, colour in (
        (-0.19, first, first.title(), "#30363d"),
        (0.19, "luts", "LUTs", "#9aa4ae"),
    ):
        shares = [100 * (row["overhead"][key] or 0) for row in rows]
        bars = costs.barh(places + offset, shares, 0.36, color=colour, label=name)
        costs.bar_label(
            bars, [f"{share:+.0f}" if abs(share) >= 0.5 else "" for share in shares], size=7, padding=2
        )
    costs.set_yticks(places, [row["name"] for row in rows])
    costs.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Added cost (%)")
    costs.margins(x=0.18)
    costs.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize="small", handlelength=1)
    seen = set()
    for place, row in enumerate(rows):
        for column, each in enumerate(row["security"].values()):
            seen.add(each["status"])
            _, colour, ink = _LOOKS[each["status"]]
            tests.barh(place, 0.96, 0.9, column - 0.48, color=colour)
            tests.text(column, place, each["brief"], ha="center", va="center", size=8.5, color=ink)
    tests.set_xticks(range(len(titles)), [fill(title, 9, break_long_words=False) for title in titles], size=9)
    tests.tick_params(length=0, labeltop=True, labelbottom=False)
    tests.set_xlim(-0.5, len(titles) - 0.5)
    tests.spines[:].set_visible(False)
    keys = [Patch(color=colour, label=name) for status, (name, colour, _) in _LOOKS.items() if status in seen]
    tests.legend(
        handles=keys,
        ncols=5,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        fontsize="small",
        handlelength=1,
        columnspacing=1,
    )


def trade_off(rows: Sequence[Row], figure: "Figure") -> None:
    """With a sweep, also area against time."""
    panels = figure.subplots(1, 1 + bool(rows[0]["swept"]), squeeze=False)[0]
    key = "energy" if rows[0]["overhead"]["energy"] is not None else "time"
    if all(abs(row["overhead"][key] or 0) < COST_TOLERANCE for row in rows):
        key = "luts"
    held = [sum(each["status"] == Status.HELD for each in row["security"].values()) for row in rows]
    _scatter(panels[0], rows, [100 * (row["overhead"][key] or 0) for row in rows], held)
    label = f"Added {key.replace('luts', 'LUTs')} (%)"
    panels[0].set(xlabel=label, ylabel="Tests withstood", yticks=range(max(held) + 2))
    # A narrower axis would draw a tie as a difference.
    panels[0].set_xlim(right=max(panels[0].get_xlim()[1], 500 * COST_TOLERANCE))
    if len(panels) > 1:
        _scatter(panels[1], rows, *([row["cost"][name] for row in rows] for name in ("luts", "cycles")))
        panels[1].set(xlabel="LUTs", ylabel="Cycles")


def _scatter(axes: "Axes", rows: Sequence[Row], xs: Sequence[float], ys: Sequence[float]) -> None:
    """Variants that fall close together share one label."""
    groups: list[list[int]] = []
    reach = 0.12 * (np.ptp(xs) or 1), 0.04 * (np.ptp(ys) or 1)
    for index in np.argsort(xs, kind="stable").tolist():
        face = "C0" if rows[index]["unbeaten"] else "none"
        axes.plot(xs[index], ys[index], "o", color="C0", markerfacecolor=face, markersize=7)
        near = (
            g for g in groups if xs[index] - xs[g[0]] <= reach[0] and abs(ys[index] - ys[g[0]]) <= reach[1]
        )
        if group := next(near, None):
            group.append(index)
        else:
            groups.append([index])
    for group in groups:
        label = fill(", ".join(rows[index]["name"] for index in group), 44, break_on_hyphens=False)
        place = xs[group[0]], ys[group[0]]
        axes.annotate(label, place, (-4, 7), textcoords="offset points", size=8, va="bottom", in_layout=False)
    axes.margins(0.06, 0.2)
    axes.set_xlim(right=max(xs) + 0.25 * (np.ptp(xs) or 1))
