"""The pictures of an SPA report."""

from functools import partial

import numpy as np

from sidelab.analysis.spa.reading import Reading, as_array
from sidelab.analysis.spa.signals import moving_average
from sidelab.campaigns.core.plots import (
    BLUE,
    GREY,
    INK,
    RED,
    Axis,
    Cells,
    Level,
    Line,
    Mark,
    Panel,
    Points,
    Spans,
    Text,
    Trace,
)
from sidelab.campaigns.core.report import Plot
from sidelab.campaigns.spa.trial import Trial

_BITS_SHOWN = 8
_BITS_A_ROW, _MOST_LETTERED = 64, 1024


def of_trial(trial: Trial, trace: np.ndarray, unit: str) -> list[Plot]:
    reading, unit = trial.attempt.reading, unit or "Amplitude"
    if not reading.bits:
        return [Plot("The trace", lambda: Panel([Trace(trace, colour=GREY)], y=unit))]
    note = "Above: the whole trace, and the loop in it. Below: the first bits; the dark line is smoothed."
    plots = [Plot("The trace, as it was read", partial(_overview, reading, trace, unit), note, 480)]
    marked = np.zeros(len(reading.bits), bool)
    if trial.score and not trial.scored_as and not trial.attempt.found.edits:
        marked |= trial.score.wrong
    for edit in trial.attempt.found.edits:
        first = min(edit.first, len(marked) - 1)
        marked[first : max(edit.end, first + 1)] = True
    meaning = (
        "where the search made a correction" if trial.verified else "a bit that differs from the secret's"
    )
    odds = np.log(reading.confidence / np.maximum(1 - reading.confidence, 1e-13))
    plots.append(bits_plot(reading.bits, odds, marked, meaning))
    if "double" in reading.evidence:
        note = "The means of the operations, learned from this trace with no model of the device."
        plots.append(Plot("The two operations", partial(_shapes, reading, unit), note, 260))
    elif "scores" in reading.evidence:
        plots.append(Plot("The two kinds of iteration", partial(_kinds, reading, unit), height=280))
    elif "heights" in reading.evidence:
        plots.append(Plot("The peaks and their threshold", partial(_peaks, reading, unit), height=260))
    return plots


def bits_plot(bits: str, log_odds: np.ndarray, marked: np.ndarray, meaning: str) -> Plot:
    columns = _BITS_A_ROW * -(-len(bits) // (_BITS_A_ROW * 48))
    rows = -(-len(bits) // columns)
    note = f"A frame marks {meaning}." if marked.any() else ""
    draw = partial(_bits, bits, log_odds, marked, columns, rows)
    height = max(150, 70 + rows * (23 if len(bits) <= _MOST_LETTERED else 10))
    return Plot("The bits and their confidence", draw, note, height)


def _overview(reading: Reading, trace: np.ndarray, unit: str) -> list[Panel]:
    ones, order = as_array(reading.bits), np.argsort(reading.spans.sum(axis=1), kind="stable")
    kinds = reading.operations() or [reading.spans[~ones], reading.spans[ones]]
    labels = ("Bit 0", "Bit 1") if reading.additions is None else ("Doubling", "Addition")
    shown = order[: _BITS_SHOWN + 1]
    first, end = int(reading.spans[shown].min()), min(len(trace), int(reading.spans[shown].max()))
    first = max(0, first - (end - first) // 16)
    above: list[Mark] = [Trace(trace, colour=GREY), *(Level(x=edge, dash="solid") for edge in (first, end))]
    below: list[Mark] = [Trace(trace[first:end], first, colour="#8c96a0", opacity=0.25)]
    for label, colour, spans in zip(labels, (BLUE, RED), kinds, strict=True):
        above.append(Spans(spans[:, 0], spans[:, 1], colour=colour, name=label))
        near = spans[(spans[:, 0] < end) & (spans[:, 1] > first)]
        below.append(Spans(near[:, 0], near[:, 1], shade=True, colour=colour, opacity=0.22, name=label))
    if width := (end - first) // 420:
        step = -(-width // 8)
        below.append(Trace(moving_average(trace[first:end], width)[::step], first, step=step, colour=INK))
    for index in shown:
        start, stop = reading.spans[index]
        if reading.additions is not None and reading.additions[index] < stop:
            start = reading.additions[index]
        middle = (start + stop) / 2 if stop > start else max(first, start - (end - first) / 40)
        below.append(Text(reading.bits[index], middle, size=18))
    low, high = np.percentile(trace[first:end], (0.3, 99.7))
    return [
        Panel(above, "", unit),
        Panel(below, y=Axis(unit, limits=(low, high + 1e-9)), size=2.4, below=True),
    ]


def _bits(bits: str, log_odds: np.ndarray, marked: np.ndarray, columns: int, rows: int) -> Panel:
    digits = np.full(rows * columns, np.nan)
    digits[: len(bits)] = log_odds / np.log(10)
    lettered = len(bits) <= _MOST_LETTERED
    letters = [*bits, *[""] * (rows * columns - len(bits))]
    cells = Cells(
        digits.reshape(rows, -1),
        colours=("#f2a15f", "#fbeec1", "#bfe0f2"),
        limits=(0, 4),
        ticks=dict(enumerate(("50%", "91%", "99%", "99.9%", "≥ 99.99%"))),
        labels=[letters[row * columns :][:columns] for row in range(rows)] if lettered else (),
        gaps=(1, 1) if lettered else (0, 0),
    )
    row, column = np.divmod(np.flatnonzero(marked)[:_MOST_LETTERED, None], columns)
    x, y = np.array([[-1, 1, 1, -1, -1, np.nan], [-1, -1, 1, 1, -1, np.nan]]) / 2
    frames = Line((column + x).ravel(), (row + y).ravel(), colour="#b3261e")
    labelled = {float(row): str(row * columns) for row in range(0, rows, -(-rows // 16))}
    return Panel(
        [cells, frames],
        Axis(limits=(-0.6, columns - 0.4), ticks={}),
        Axis(limits=(rows - 0.45, -0.55), ticks=labelled),
    )


def _shapes(reading: Reading, unit: str) -> list[Panel]:
    step = int(reading.evidence["step"])
    return [
        Panel(
            [Trace(shape, step=step, colour=colour)],
            f"{name}: {step * len(shape):,} samples",
            y,
            size=len(shape),
        )
        for shape, name, colour, y in (
            (reading.evidence["double"], "Doubling", BLUE, f"{unit} from the mean"),
            (reading.evidence["add"], "Addition", RED, None),
        )
    ]


def _kinds(reading: Reading, unit: str) -> list[Panel]:
    scores, difference = reading.evidence["scores"], reading.evidence.get("difference")
    ones, names = as_array(reading.bits), ("Bit 0", "Bit 1")
    if reading.of_changes:
        # The first bit has none before it to differ from.
        ones, names = np.r_[False, ones[1:] != ones[:-1]], ("The bit stays", "The bit changes")
    points = [
        Points(np.flatnonzero(chosen), scores[chosen], colour=colour, size=4, name=name)
        for name, chosen, colour in zip(names, (~ones, ones), (BLUE, RED), strict=True)
    ]
    panels = [Panel(points, "Iteration", "Score")]
    if difference is not None:
        panels.append(
            Panel([Trace(difference, colour=INK)], "Sample of the iteration", f"Difference ({unit})")
        )
    return panels


def _peaks(reading: Reading, unit: str) -> Panel:
    evidence = reading.evidence
    spans = reading.spans[np.argsort(reading.spans[:, 0])][: 5 * _BITS_SHOWN]
    near = (evidence["places"] >= spans.min()) & (evidence["places"] <= spans.max())
    peaks = Line(evidence["places"][near], evidence["heights"][near], dots=True, width=0.5, colour=INK)
    return Panel([peaks, Level(float(evidence["level"]), dash="solid", colour=RED)], y=unit)
