"""The verdict and the report of `locate`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sidelab.analysis.ttest import threshold
from sidelab.campaigns.experiment import Experiment
from sidelab.campaigns.locate.ranking import (
    LeakingLine,
    LeakingSignal,
    Sums,
    is_logic,
    leaking_lines,
    ranked_signals,
    signal_heights,
)
from sidelab.campaigns.report import Plot, Report, Result, Section, Table
from sidelab.campaigns.verdict import Finding
from sidelab.lab.watched import watched
from sidelab.targets.contrasts import Contrast

_CAVEAT = (
    "These results are simulated, without noise, and of the first order. Zero-delay toggles show neither "
    "glitches nor coupling, so a clean result does not prove that silicon is clean."
)
_SHOWN_ROWS = 15
_DRAWN_SIGNALS = 24
_DRAWN_CYCLES = 700
#: The normal quantile at which a real effect is found nine times in ten.
_POWER_QUANTILE = 1.2816


def ranked(experiment: Experiment, contrast: Contrast, sums: Sums) -> "LocateResult":
    design, start = experiment.target.design, experiment.window.start if experiment.window else 0
    signals, limit = watched(design).signals, threshold(sums.tests, int(sums.sizes.min()))
    heights, leaking_bits = signal_heights(sums, signals, limit)
    rows, columns = zip(*ranked_signals(signals, heights, leaking_bits, limit, start), strict=True)
    lines = leaking_lines(sums, design.elf, limit) if design.elf and sums.instructions else None
    facts = [
        ("Groups", contrast.summary),
        *experiment.describe(),
        ("Group sizes", "{:,} and {:,}".format(*sums.sizes)),
        ("Tests", sums.tests),
    ]
    facts += [("Executions that hung", sums.hung)] * bool(sums.hung)
    effect = (limit + _POWER_QUANTILE) * math.sqrt((1 / sums.sizes).sum())
    return LocateResult(
        experiment.target.name,
        contrast.name,
        rows,
        heights[:, list(columns)],
        range(start, start + len(heights)),
        sums.longest - len(heights),
        lines,
        limit,
        int(sums.sizes.sum()),
        effect,
        facts,
    )


@dataclass(frozen=True)
class LocateResult(Result):
    name: str
    #: What differs between the groups, such as `secret`.
    contrast: str
    #: All that were tested: storage that leaks, logic that leaks, and the rest, each by falling |t|.
    signals: Sequence[LeakingSignal]
    #: The largest |t| of each one's bits: (cycle, signal).
    heights: np.ndarray
    #: The cycles in which signals were tested, and how many of the window come after them.
    tested: range
    untested_cycles: int
    #: The lines that leak, from all of the window. None without firmware.
    lines: Sequence[LeakingLine] | None
    threshold: float
    traces: int
    detectable_effect: float
    facts: Sequence[tuple[str, object]]

    @property
    def leaks(self) -> bool:
        return self.signals[0].leaks or bool(self.lines)

    @property
    def finding(self) -> Finding:
        if self.leaks:
            return Finding.FOUND
        return Finding.INCONCLUSIVE if self.untested_cycles or self.detectable_effect > 1 else Finding.NONE

    def blocks(self) -> list[dict[str, Any]]:
        blocks: dict[str, dict[str, Any]] = {}
        for signal in sorted(self.signals, key=lambda signal: -signal.max_t):
            first = {
                "name": signal.block,
                "cycle": signal.cycle,
                "max_t": signal.max_t,
                "leaking_bits": 0,
                "bits": 0,
            }
            block = blocks.setdefault(signal.block, first)
            block["leaking_bits"] += signal.leaking_bits
            block["bits"] += signal.bits
        return sorted(blocks.values(), key=lambda block: -block["leaking_bits"])

    def cycles(self) -> list[dict[str, Any]]:
        """Those in which anything leaks, by the number of signals that do."""
        counts, strongest = (self.heights > self.threshold).sum(axis=1), self.heights.argmax(axis=1)
        return [
            {
                "cycle": self.tested[row],
                "leaking_signals": int(counts[row]),
                "max_t": round(float(self.heights[row].max()), 2),
                "signal": self.signals[strongest[row]].name,
            }
            for row in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        ]

    def functions(self) -> list[dict[str, Any]]:
        """In the order of `lines`."""
        by_name: dict[str, list[LeakingLine]] = {}
        for line in self.lines or ():
            by_name.setdefault(line.function, []).append(line)
        return [
            {
                "name": name,
                "max_t": max(line.max_t for line in lines),
                "leaking_lines": len({(line.file, line.line) for line in lines}),
                "kinds": list(dict.fromkeys(line.kind for line in lines)),
            }
            for name, lines in by_name.items()
        ]

    def values(self) -> dict[str, Any]:
        return {
            "leaks": self.leaks,
            "finding": self.finding,
            "threshold": self.threshold,
            "traces": self.traces,
            "detectable_effect": self.detectable_effect,
            "tested_cycles": [self.tested.start, self.tested.stop],
            "untested_cycles": self.untested_cycles,
            "signals": [signal._asdict() for signal in self.signals],
            "blocks": self.blocks(),
            "cycles": self.cycles(),
            "lines": [line._asdict() for line in self.lines or ()],
            "functions": self.functions(),
        }

    def report(self) -> Report:
        leaking = [signal for signal in self.signals if signal.leaks]
        sections = [*self._line_tables(), *(self._leak_sections(leaking) if leaking else ())]
        if not leaking:
            nearest = [(signal.name, signal.max_t, signal.cycle) for signal in self.signals[:5]]
            sections.append(Table("Nearest to the threshold", nearest, ("Signal", "|t|", "At cycle")))
        sections.append(
            Table("Set-up", [*self.facts, ("Threshold of |t|", self.threshold)], in_terminal=False)
        )
        return Report(f"Where {self.name} leaks", self._verdict(leaking), sections, _CAVEAT)

    def _line_tables(self) -> Iterator[Section]:
        if self.lines:
            rows = [
                (f"{r.file}:{r.line}", r.function, r.kind, r.max_t, f"0x{r.address:08x}") for r in self.lines
            ]
            note = "A branch or an address shows in time and in caches; the others show in power."
            yield _top("Source lines", rows, ("Line", "Function", "What depends", "|t|", "Instruction"), note)
            functions = [(*list(row.values())[:3], ", ".join(row["kinds"])) for row in self.functions()]
            yield _top("Functions", functions, ("Function", "|t|", "Lines", "What depends"))

    def _leak_sections(self, leaking: Sequence[LeakingSignal]) -> Iterator[Section]:
        # The terminal gets only the table that a designer would read first.
        in_terminal = not self.lines
        for title, logic in (("Registers and memories", False), ("Logic", True)):
            if signals := [signal for signal in leaking if is_logic(signal) == logic]:
                columns = ["Signal", "|t|", "At cycle", "First cycle", "Leaking bits"]
                columns += ["Line"] * any(signal.source for signal in signals)
                rows = [_signal_row(signal)[: len(columns)] for signal in signals]
                yield _top(title, rows, columns, in_terminal=in_terminal)
                in_terminal = False
        height = 1.1 + 0.2 * min(len(leaking), _DRAWN_SIGNALS)
        yield Plot(
            "|t| of the first signals, cycle by cycle", self._draw, "White is below the threshold.", height
        )
        blocks, cycles = ([list(row.values()) for row in table] for table in (self.blocks(), self.cycles()))
        yield _top("Blocks", blocks, ("Block", "At cycle", "|t|", "Leaking bits", "Bits"))
        yield _top("Cycles", cycles, ("Cycle", "Leaking signals", "|t|", "Strongest"), in_terminal=False)

    def _verdict(self, leaking: Sequence[LeakingSignal]) -> str:
        sentences, cause = [], f"the {self.contrast}"
        if branches := [line for line in self.lines or () if line.kind in ("branch", "address")]:
            first = branches[0]
            sentences.append(
                f"The {first.kind} at {first.file}:{first.line}, in {first.function}, depends on {cause}."
            )
        elif self.lines is not None:
            sentences.append(f"No branch or address was seen to depend on {cause}.")
        if leaking:
            strongest = leaking[0]
            sentences.append(
                f"{len(leaking):,} of {len(self.signals):,} signals pass |t| = {self.threshold:.1f} with "
                f"{self.traces:,} executions. The first is {strongest.name}, with {strongest.max_t:,.1f} "
                f"in cycle {strongest.cycle:,}."
            )
        else:
            sentences.append(
                f"None of {len(self.signals):,} signals passes |t| = {self.threshold:.1f}. {self.traces:,} "
                f"executions would show a difference of {self.detectable_effect:.2g} standard deviations."
            )
        if self.untested_cycles:
            sentences.append(
                f"Signals were tested in cycles {self.tested.start:,} to {self.tested[-1]:,}; "
                f"--window reaches the {self.untested_cycles:,} after them."
            )
        return " ".join(sentences)

    def _draw(self, figure: Any) -> None:
        names = [_label(signal) for signal in self.signals[:_DRAWN_SIGNALS] if signal.leaks]
        edges = np.linspace(0, len(self.tested), min(len(self.tested), _DRAWN_CYCLES), endpoint=False).astype(
            int
        )
        heights = np.ma.masked_less_equal(
            np.maximum.reduceat(self.heights[:, : len(names)], edges).T, self.threshold
        )
        axes = figure.subplots()
        extent = self.tested.start - 0.5, self.tested.stop - 0.5, len(names) - 0.5, -0.5
        image = axes.imshow(
            heights,
            aspect="auto",
            cmap="viridis_r",
            vmin=self.threshold,
            extent=extent,
            interpolation="nearest",
        )
        axes.set_yticks(
            range(len(names)),
            [name if len(name) <= 44 else f"…{name[-43:]}" for name in names],
            fontsize="small",
        )
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.set(xlabel="Cycle")
        figure.colorbar(image, label="|t|")


def _label(signal: LeakingSignal) -> str:
    """The gates of one line have the same name in every instance."""
    return f"{signal.name} in {signal.block}" if signal.kind == "logic" else signal.name


def _signal_row(signal: LeakingSignal) -> tuple[object, ...]:
    bits = f"{signal.leaking_bits} of {signal.bits}"
    return _label(signal), signal.max_t, signal.cycle, signal.first_cycle, bits, signal.source or None


def _top(
    title: str,
    rows: Sequence[Sequence[object]],
    columns: Sequence[str],
    note: str = "",
    in_terminal: bool = True,
) -> Table:
    if len(rows) > _SHOWN_ROWS:
        title = f"{title}: the first {_SHOWN_ROWS} of {len(rows):,}"
    return Table(title, rows[:_SHOWN_ROWS], columns, note, in_terminal)
