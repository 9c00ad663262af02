"""The pictures of an SPA report."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sidelab.analysis.spa.reading import Reading, as_array
from sidelab.analysis.spa.signals import moving_average
from sidelab.campaigns.core.plots import draw_trace
from sidelab.campaigns.core.report import COLOURS, Plot
from sidelab.campaigns.spa.trial import Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BLUE, _RED, _INK = COLOURS[0], COLOURS[1], "#30363d"
_BITS_SHOWN = 8
_BITS_A_ROW, _MOST_LETTERED = 64, 1024


def of_trial(trial: Trial, trace: np.ndarray, unit: str) -> list[Plot]:
    reading, unit = trial.attempt.reading, unit or "Amplitude"
    if not reading.bits:
        return [Plot("The trace", lambda figure: _whole(figure.subplots(), trace, unit))]
    note = "Above: the whole trace, and the loop in it. Below: the first bits; the dark line is smoothed."
    plots = [Plot("The trace, as it was read", partial(_overview, reading, trace, unit), note, 4.6)]
    marked = np.zeros(len(reading.bits), bool)
    if trial.score and not trial.scored_as and not trial.attempt.found.edits:
        marked |= trial.score.wrong
    for edit in trial.attempt.found.edits:
        first = min(edit.first, len(marked) - 1)
        marked[first : max(edit.end, first + 1)] = True
    meaning = (
        "where the search made a correction" if trial.verified else "a bit that differs from the secret's"
    )
    plots.append(bits_plot(reading.bits, reading.log_odds, marked, meaning))
    if "double" in reading.evidence:
        note = "The means of the operations, learned from this trace with no model of the device."
        plots.append(Plot("The two operations", partial(_shapes, reading, unit), note, 2.4))
    elif "scores" in reading.evidence:
        plots.append(Plot("The two kinds of iteration", partial(_kinds, reading, unit), height_inches=2.6))
    elif "heights" in reading.evidence:
        plots.append(Plot("The peaks and their threshold", partial(_peaks, reading, unit), height_inches=2.4))
    return plots


def bits_plot(bits: str, log_odds: np.ndarray, marked: np.ndarray, meaning: str) -> Plot:
    columns = _BITS_A_ROW * -(-len(bits) // (_BITS_A_ROW * 48))
    rows = -(-len(bits) // columns)
    note = f"A frame marks {meaning}." if marked.any() else ""
    draw = partial(_bits, bits, log_odds, marked, columns, rows)
    return Plot(
        "The bits and their confidence",
        draw,
        note,
        0.85 + rows * (0.24 if len(bits) <= _MOST_LETTERED else 0.1),
    )


def _whole(axes: "Axes", trace: np.ndarray, unit: str) -> None:
    draw_trace(axes, trace, colour="#9aa4ae")
    axes.set(xlabel="Sample", ylabel=unit)
    axes.xaxis.set_major_formatter("{x:,.0f}")


def _overview(reading: Reading, trace: np.ndarray, unit: str, figure: "Figure") -> None:
    above, below = figure.subplots(2, height_ratios=(1, 2.4))
    _whole(above, trace, unit)
    above.set_xlabel("")
    ones, order = as_array(reading.bits), np.argsort(reading.spans.sum(axis=1), kind="stable")
    kinds = reading.operations() or [reading.spans[~ones], reading.spans[ones]]
    labels = ("Bit 0", "Bit 1") if reading.additions is None else ("Doubling", "Addition")
    shown = order[: _BITS_SHOWN + 1]
    first, end = int(reading.spans[shown].min()), min(len(trace), int(reading.spans[shown].max()))
    first = max(0, first - (end - first) // 16)
    above.axvspan(first, end, facecolor="none", edgecolor=_INK, linewidth=1)
    for label, colour, spans in zip(labels, (_BLUE, _RED), kinds, strict=True):
        bars = np.c_[spans[:, 0], np.diff(spans)]
        place = above.get_xaxis_transform()
        above.broken_barh(bars, (1.0, 0.2), color=colour, linewidth=0, transform=place, clip_on=False)
        near, place = bars[(spans[:, 0] < end) & (spans[:, 1] > first)], below.get_xaxis_transform()
        below.broken_barh(
            near,
            (0, 1),
            facecolor=colour,
            alpha=0.22,
            edgecolor="white",
            linewidth=2,
            transform=place,
            label=label,
        )
    draw_trace(below, trace[first:end], first, "#8c96a0", alpha=0.25)
    if width := (end - first) // 420:
        below.plot(np.arange(first, end), moving_average(trace[first:end], width), color=_INK, linewidth=0.7)
    for index in shown:
        start, stop = reading.spans[index]
        if reading.additions is not None and reading.additions[index] < stop:
            start = reading.additions[index]
        middle = (start + stop) / 2 if stop > start else max(first, start - (end - first) / 40)
        below.text(middle, 1.02, reading.bits[index], ha="center", size=14, weight="bold", transform=place)
    low, high = np.percentile(trace[first:end], (0.3, 99.7))
    below.set(xlabel="Sample", ylabel=unit, xlim=(first, end), ylim=(low, high + 1e-9))
    below.xaxis.set_major_formatter("{x:,.0f}")
    above.set_title(" ", size=8)
    figure.legend(loc="outside lower center", ncols=2)


def _bits(
    bits: str, log_odds: np.ndarray, marked: np.ndarray, columns: int, rows: int, figure: "Figure"
) -> None:
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.patches import Rectangle

    axes, cells = figure.subplots(), np.full(rows * columns, np.nan)
    cells[: len(bits)] = log_odds / np.log(10)
    colours = LinearSegmentedColormap.from_list("confidence", ["#f2a15f", "#fbeec1", "#bfe0f2"])
    lettered = len(bits) <= _MOST_LETTERED
    mesh = axes.pcolormesh(
        cells.reshape(rows, -1), cmap=colours, vmin=0, vmax=4, edgecolor="white", linewidth=0.5 * lettered
    )
    for index, bit in enumerate(bits if lettered else ""):
        axes.text(
            index % columns + 0.5,
            index // columns + 0.55,
            bit,
            ha="center",
            va="center",
            size=8,
            in_layout=False,
        )
    for index in np.flatnonzero(marked)[:_MOST_LETTERED].tolist():
        axes.add_patch(Rectangle((index % columns, index // columns), 1, 1, fill=False, edgecolor="#b3261e"))
    labelled = range(0, rows, -(-rows // 16))
    axes.set_yticks([row + 0.5 for row in labelled], [str(row * columns) for row in labelled], size=8)
    axes.set(xticks=[], ylim=(rows, 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    scale = figure.colorbar(mesh, location="bottom", shrink=0.5, aspect=45, pad=0.04)
    scale.set_ticks([0, 1, 2, 3, 4], labels=["50%", "91%", "99%", "99.9%", "≥ 99.99%"], size=8)


def _shapes(reading: Reading, unit: str, figure: "Figure") -> None:
    shapes, step = (reading.evidence["double"], reading.evidence["add"]), int(reading.evidence["step"])
    panels = figure.subplots(1, 2, sharey=True, width_ratios=[len(shape) for shape in shapes])
    for axes, shape, name, colour in zip(
        panels, shapes, ("Doubling", "Addition"), (_BLUE, _RED), strict=True
    ):
        axes.plot(step * np.arange(len(shape)), shape, color=colour, linewidth=0.7)
        axes.set_xlabel(f"{name}: {step * len(shape):,} samples")
        axes.margins(x=0)
    panels[0].set_ylabel(f"{unit} from the mean")


def _kinds(reading: Reading, unit: str, figure: "Figure") -> None:
    scores, difference = reading.evidence["scores"], reading.evidence.get("difference")
    panels = figure.subplots(1, 1 if difference is None else 2, squeeze=False)[0]
    ones = as_array(reading.bits)
    for bit, chosen, colour in (("0", ~ones, _BLUE), ("1", ones, _RED)):
        panels[0].plot(np.flatnonzero(chosen), scores[chosen], ".", color=colour, markersize=4, label=bit)
    panels[0].set(xlabel="Iteration", ylabel="Score")
    figure.legend(loc="outside left upper", title="Bit")
    if difference is not None:
        draw_trace(panels[1], difference, colour=_INK)
        panels[1].set(xlabel="Sample of the iteration", ylabel=f"Difference ({unit})")


def _peaks(reading: Reading, unit: str, figure: "Figure") -> None:
    axes, evidence = figure.subplots(), reading.evidence
    spans = reading.spans[np.argsort(reading.spans[:, 0])][: 5 * _BITS_SHOWN]
    near = (evidence["places"] >= spans.min()) & (evidence["places"] <= spans.max())
    axes.plot(
        evidence["places"][near], evidence["heights"][near], ".-", color=_INK, linewidth=0.5, markersize=3
    )
    axes.axhline(float(evidence["level"]), color=_RED)
    axes.set(xlabel="Sample", ylabel=unit)
