"""The table of instructions, as JSON, CSV and a report."""

import csv
import io
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from sidelab.analysis.levels import differs_from_zero, mean_interval
from sidelab.analysis.spa.signals import moving_average
from sidelab.campaigns.core.energy import SUPPLY_V, energy_nj
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.plots import (
    COLOURS,
    INK,
    RED,
    Axis,
    Bars,
    Level,
    Line,
    Mark,
    Panel,
    Points,
    Trace,
)
from sidelab.campaigns.core.report import Plot, Report, Result, Section, Table, counted
from sidelab.campaigns.core.verdict import Verdict
from sidelab.targets.cpu.kernels import DATA, Kernel
from sidelab.targets.cpu.target import REPETITIONS

CSV = "instructions.csv"
_NOTE = (
    f"Energy is the whole SoC's, at {SUPPLY_V:g} V. "
    "Each figure includes the control of a loop, once in 100 instructions."
)
_SYMBOLS = (*["circle"] * 4, "square", "triangle-up", "triangle-down", "diamond", "star", "cross")
Row = dict[str, Any]


@dataclass(frozen=True)
class Processor:
    cpu: str
    kernels: tuple[Kernel, ...]
    #: By kernel, trace and part: the NOPs before, the instruction, the NOPs after.
    currents: np.ndarray
    #: By kernel and trace: the length of the middle part.
    cycles: np.ndarray
    #: A kernel, one trace of it, and the samples of that trace's first and last parts.
    shown: int
    trace: np.ndarray
    lengths: tuple[int, int]

    @property
    def over_nop(self) -> np.ndarray:
        """Against the NOPs of the same trace, so that drift cancels."""
        return self.currents[..., 1] - self.currents[..., ::2].mean(axis=-1)

    def rows(self, clock_hz: float) -> list[Row]:
        current, cycles = self.currents[..., 1], self.cycles / REPETITIONS
        measures = {"current_ma": current, "over_nop_ma": self.over_nop, "cycles": cycles}
        columns: dict[str, np.ndarray] = {}
        for name, values in (measures | {"energy_nj": energy_nj(current, cycles, clock_hz)}).items():
            columns[name], columns[f"{name}_ci"] = (each.round(5) for each in mean_interval(values))
        columns["differs_from_nop"] = differs_from_zero(self.over_nop)
        return [
            {"cpu": self.cpu, "name": kernel.name, "operands": kernel.operands}
            | {name: column[index].item() for name, column in columns.items()}
            for index, kernel in enumerate(self.kernels)
        ]


@dataclass(frozen=True)
class InstructionsResult(Result):
    experiment: Experiment
    processors: list[Processor]
    unit: str

    @cached_property
    def rows(self) -> list[Row]:
        """By processor, and then by falling current."""
        tables = (processor.rows(self.experiment.target.design.clock_hz) for processor in self.processors)
        rows = [row for table in tables for row in sorted(table, key=lambda row: -row["over_nop_ma"])]
        # Only a current gives an energy.
        return (
            rows if self.unit == "mA" else [row | {"energy_nj": None, "energy_nj_ci": None} for row in rows]
        )

    def values(self) -> dict[str, Any]:
        return {
            "instructions": self.rows,
            "traces_each": self.processors[0].cycles.shape[1],
            "unit": self.unit,
        }

    def csv_text(self) -> str:
        writer = csv.DictWriter(text := io.StringIO(), list(self.rows[0]))
        writer.writeheader()
        writer.writerows(self.rows)
        return text.getvalue()

    @property
    def verdict(self) -> Verdict:
        sentences = []
        for processor in self.processors:
            rows = [row for row in self.rows if row["cpu"] == processor.cpu]
            most, least = (
                f"{row['name']} ({row['operands']}, {row['over_nop_ma']:+.2f})" for row in (rows[0], rows[-1])
            )
            sentences.append(
                f"{len({row['name'] for row in rows})} instructions of {processor.cpu}, "
                f"in {self.unit} over NOP: from {least} to {most}."
            )
        traces = counted(self.processors[0].cycles.shape[1], "trace")
        covered = [f"{len(self.rows):,} loops of one instruction and one kind of operands, {traces} of each"]
        not_covered = ["sequences of different instructions", "whether any program leaks"]
        return Verdict(" ".join(sentences), covered=covered, not_covered=not_covered)

    def report(self) -> Report:
        sections: list[Section] = []
        for processor in self.processors:
            rows = [row for row in self.rows if row["cpu"] == processor.cpu]
            note = "Each mark has its 95% confidence interval, which is mostly smaller than the mark."
            sections.append(Plot(f"Current over NOP: {processor.cpu}", partial(self._draw, rows), note, 440))
        first = self.processors[0]
        kernel = first.kernels[first.shown]
        note = "The lines are the mean levels. Their edges were found in the traces themselves."
        sections.append(Plot(f"One trace: {kernel.name}, {kernel.operands}", self._draw_levels, note, 260))
        typical = [row for row in self.rows if row["operands"] in ("random", "none", "taken")]
        sections += [
            self._table("On random operands", typical, True),
            self._table("All operands", self.rows, False),
        ]
        facts = ("Traces of each", first.cycles.shape[1]), ("Table", CSV)
        sections.append(self.experiment.set_up(*facts, without=["Protections", "Settings"]))
        return Report("The current of each instruction", self.verdict, sections, self.experiment.bench.caveat)

    def _table(self, title: str, rows: list[Row], in_terminal: bool) -> Table:
        def cell(row: Row, name: str, form: str) -> str | None:
            if row[name] is None:
                return None
            spread = f"{row[name + '_ci']:{form.lstrip('+')}}"
            return f"{row[name]:{form}}" + (f" ± {spread}" if float(spread) and not in_terminal else "")

        forms = {"current_ma": ".3f", "over_nop_ma": "+.3f", "cycles": ".2f", "energy_nj": ".2f"}
        cells = [
            (r["cpu"], r["name"], r["operands"], *(cell(r, *form) for form in forms.items())) for r in rows
        ]
        columns = ["CPU", "Instruction", "Operands"]
        columns += [f"Current ({self.unit})", "Over NOP", "Cycles", "Energy (nJ)"]
        shown = slice(0 if len(self.processors) > 1 else 1, None)
        note = "" if in_terminal else _NOTE
        return Table(title, [row[shown] for row in cells], columns[shown], note, in_terminal)

    def _draw(self, rows: list[Row]) -> Panel:
        names = list(dict.fromkeys(row["name"] for row in rows))
        levels = [[row["over_nop_ma"] for row in rows if row["name"] == name] for name in names]
        lowest, highest = (np.array(list(map(extreme, levels))) for extreme in (min, max))
        marks: list[Mark] = [
            Bars(range(len(names)), highest - lowest, base=lowest, width=0.4, colour="#dde1e5"),
            Level(0, dash="solid"),
        ]
        kinds = [*DATA[::-1], *dict.fromkeys(row["operands"] for row in rows if row["operands"] not in DATA)]
        for index, kind in enumerate(kinds):
            chosen = [row for row in rows if row["operands"] == kind]
            places = [names.index(row["name"]) for row in chosen]
            values, errors = ([row[key] for row in chosen] for key in ("over_nop_ma", "over_nop_ma_ci"))
            symbol, colour = _SYMBOLS[index % len(_SYMBOLS)], COLOURS[index % len(COLOURS)]
            marks.append(Points(places, values, error=errors, symbol=symbol, colour=colour, name=kind))
        return Panel(
            marks, Axis(limits=(-1, len(names)), ticks=dict(enumerate(names))), f"{self.unit} over NOP"
        )

    def _draw_levels(self) -> Panel:
        processor = self.processors[0]
        trace, (first, last) = processor.trace, processor.lengths
        edges = 0, first, len(trace) - last, len(trace)
        levels = processor.currents[processor.shown].mean(axis=0)
        marks = [
            Trace(trace, colour="#c4cbd2", name="Trace"),
            Trace(moving_average(trace, first // 25), colour=INK, name="Smoothed"),
            Line(edges, [*levels, levels[-1]], steps=True, colour=RED, name="Mean level"),
        ]
        return Panel(marks, y=self.unit)
