"""What a glitch sweep found."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sidelab.analysis.faults import CONFIDENCE
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.plots import Axis, Panel, Points
from sidelab.campaigns.core.report import Plot, Report, Result, Table, counted
from sidelab.campaigns.core.verdict import Doubt, Verdict
from sidelab.campaigns.glitch.simulated import FEWEST_IN_A_CYCLE
from sidelab.campaigns.glitch.space import Space
from sidelab.lab.chipwhisperer.glitch_effects import Effect
from sidelab.lab.chipwhisperer.glitcher import Glitch, Pulses
from sidelab.lab.timing.glitches import cycle_lengths
from sidelab.targets.fields import format_fields, unpack_fields

#: Each effect's meaning, colour and marker.
OUTCOMES = {
    Effect.MASKED: ("The output was right", "#bbbbbb", "circle-open"),
    Effect.SDC: ("The output was wrong, and nothing noticed", "#d55e00", "circle"),
    Effect.DETECTED: ("The device raised its alarm, or rejected a sound input", "#009e73", "square"),
    Effect.UT: ("The processor took a trap", "#0072b2", "triangle-up"),
    Effect.H: ("No sound answer came in time", "#000000", "x"),
}
_MODELS = {
    "clock": "a glitch adds a clock edge",
    "voltage": "a glitch slows all gates alike, by a factor that is assumed and not measured",
}
_SIMULATED = (
    "These results are simulated from gate delays: {}, and each flip-flop takes what has reached it. The "
    "period is twice the longest path, and memories never fail. The map shows which paths fail first, and "
    "not which widths and offsets fault a real chip."
)
_LEFT_OUT = (
    " A Husky sometimes leaves a voltage glitch out, which then counts as masked and lowers the rates."
)
_SHOWN_ROWS, _LISTED_SDCS, _DRAWN = 12, 1000, 5000
#: With fewer attempts, finding nothing allows a success rate of more than 10%.
_ENOUGH = 30
#: As a share of the longest path, about the shortest cycle that any width gives.
_SHORTEST_CYCLE = 0.01


class Attempt(NamedTuple):
    glitch: Glitch
    outcome: Effect
    refined: bool
    #: Which of the inputs it ran on.
    input: int
    outputs: bytes
    #: The glitched execution was right: the outcome and outputs are those of the next, which had no glitch.
    delayed: bool


@dataclass(frozen=True)
class GlitchResult(Result):
    experiment: Experiment
    pulses: Pulses
    space: Space
    attempts: list[Attempt]
    #: Of the simulated bench: the design's longest path, and why no execution could follow a glitched one.
    longest_path: str | None = None
    no_second_operation: str | None = None
    #: Also of that bench: the shortest path as a share of the longest, and the memories, which never fail.
    shortest_path: float | None = None
    written_memories: Sequence[str] | None = None

    @property
    def _is_simulated(self) -> bool:
        return self.experiment.bench.virtual or self.experiment.bench.sees_netlist

    def counts(self, refined: bool | None = None) -> dict[str, int]:
        found = Counter(attempt.outcome for attempt in self.attempts if refined in (None, attempt.refined))
        return {outcome.value: found[outcome] for outcome in OUTCOMES}

    @property
    def corruptions(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.outcome is Effect.SDC]

    @property
    def verdict(self) -> Verdict:
        space, given = self.space, len({attempt.input for attempt in self.attempts})
        widths = [*space.width, *(attempt.glitch.width for attempt in self.attempts)]
        covered = [
            f"{len(self.attempts):,} {self.pulses.kind} glitches, one at a time",
            "widths of {:g} to {:g}% and offsets of {:g} to {:g}%".format(
                min(widths), max(widths), *space.offset
            ),
            "cycles {:,.0f} to {:,.0f}".format(*space.cycle),
            "one input" if given == 1 else f"each glitch on one of {given:,} given inputs",
        ]
        not_covered = [
            "settings between and beyond those tried",
            "other inputs",
            "several glitches in one execution",
            "other means of injection",
            "damage that the next execution, on the same input, does not show",
        ]
        if self.no_second_operation:
            not_covered[-1] = f"damage that only a later execution shows, as {self.no_second_operation}"
        if self._is_simulated:
            not_covered += ["other delays than the simulated ones", "faults in memories, and metastability"]
        if shortest := self._spared:
            not_covered.append(f"paths of less than {shortest:.1%} of the longest")
        if unmet := self._cycles - len({attempt.glitch.cycle for attempt in self.attempts}):
            not_covered.insert(0, f"{unmet:,} of those cycles, which no glitch met")
        if hung := self.counts()[Effect.H]:
            not_covered.insert(0, f"how {counted(hung, 'execution')} without a timely answer would end")
        return Verdict(self._summary(), bool(self.corruptions), list(self._doubts()), covered, not_covered)

    @property
    def _cycles(self) -> int:
        return int(self.space.cycle[1]) - int(self.space.cycle[0]) + 1

    @cached_property
    def _lengths(self) -> list[float]:
        """Of each attempt's short cycle, as a share of the longest path."""
        return [min(cycle_lengths(*each.glitch[:2], self.pulses.kind == "voltage")) for each in self.attempts]

    @property
    def _spared(self) -> float:
        """The shortest cycle that was simulated, if some path is shorter still."""
        return min(self._lengths) if self.shortest_path and min(self._lengths) >= self.shortest_path else 0

    def _doubt_untested_paths(self) -> Iterator[Doubt]:
        cut = Counter(
            a.glitch.cycle for a, short in zip(self.attempts, self._lengths, strict=True) if short < 1
        )
        if thin := self._cycles - sum(count >= FEWEST_IN_A_CYCLE for count in cut.values()):
            yield Doubt(
                f"{thin:,} of {self._cycles:,} cycles were cut short fewer than {FEWEST_IN_A_CYCLE} times.",
                "Sweep them in parts with `cycle=` or `window=`, or raise `n=` and `refine=`.",
            )
        if self._spared > _SHORTEST_CYCLE:
            yield Doubt(
                f"No cycle was short enough for paths of less than {self._spared:.0%} of the longest.",
                "Widen `width=` and `offset=`, and leave `refine=` above 0.",
            )
        if self.written_memories:
            yield Doubt(
                f"No glitch is simulated on the paths into the memory {self.written_memories[0]}.",
                "`sidelab faults` injects faults there.",
            )

    def _doubts(self) -> Iterator[Doubt]:
        counts, given = self.counts(), len(self.experiment.given)
        if counts[Effect.MASKED] == len(self.attempts):
            remedy = (
                "other widths and offsets" if self._is_simulated else "wider pulses, and check the wiring"
            )
            yield Doubt("None had any effect, so they tested nothing.", f"Try {remedy}.")
        elif self._swept < _ENOUGH:
            yield Doubt("They are too few to tell.", "Raise `n=`.")
        elif self._is_simulated and (felt := len(self.attempts) - counts[Effect.MASKED]) < _ENOUGH:
            # The paths that data takes can be far shorter than the longest, which sets the period.
            yield Doubt(f"Only {felt} had an effect.", "Raise `n=`, or narrow the ranges to where they lie.")
        if self.shortest_path and counts[Effect.MASKED] < len(self.attempts):
            yield from self._doubt_untested_paths()
        if untried := given and given - len({attempt.input for attempt in self.attempts}):
            yield Doubt(f"{untried:,} of the given inputs met no glitch.", "Raise `n=`.")
        if counts[Effect.H]:
            yield Doubt(
                f"{counts['H']:,} gave no answer in time, which does not show that none would come.",
                "Sweep ranges without those settings, or follow hangs in simulation with `sidelab faults`.",
            )

    @property
    def _swept(self) -> int:
        return sum(self.counts(False).values())

    def values(self) -> dict[str, Any]:
        operation, listed = self.experiment.operation, self.corruptions[:_LISTED_SDCS]
        inputs = {
            i: format_fields(operation.inputs, self.experiment.values(i)) for i in {a.input for a in listed}
        }
        return {
            "kind": self.pulses.kind,
            "attempts": len(self.attempts),
            "counts": self.counts(),
            "sweep": self.counts(False),
            "refinement": self.counts(True),
            "undetected_sdc": len(self.corruptions),
            "unknown": self.counts()[Effect.H],
            "corruptions": [
                {
                    **attempt.glitch._asdict(),
                    "delayed": attempt.delayed,
                    "inputs": inputs[attempt.input],
                    "outputs": format_fields(
                        operation.outputs, unpack_fields(operation.outputs, attempt.outputs)
                    ),
                }
                for attempt in listed
            ],
        }

    def _summary(self) -> str:
        tried = f"{len(self.attempts):,} {self.pulses.kind} glitches"
        if self.corruptions:
            return f"{len(self.corruptions):,} of {tried} gave a wrong output that nothing detected."
        if any(self._doubts()):
            return f"None of {tried} was seen to give an undetected wrong output."
        bound = 1 - (1 - CONFIDENCE) ** (1 / self._swept)
        return (
            f"None of {tried}, one at a time, gave an undetected wrong output. "
            f"Across these ranges, fewer than {bound:.1%} do ({CONFIDENCE:.0%} confidence)."
        )

    def _thinned(self, glitches: list[Glitch]) -> list[Glitch]:
        """One for each marker's place in either panel, since a browser draws each by itself."""
        by_offset = {(each.width // 1, each.offset // 2): each for each in glitches}
        by_cycle = {(each.width // 1, 64 * each.cycle // self._cycles): each for each in glitches}
        return sorted({*by_offset.values(), *by_cycle.values()})

    def _draw(self) -> list[Panel]:
        by_offset, by_cycle = [], []
        # Wrong outputs come last, so that nothing covers them.
        for outcome in sorted(OUTCOMES, key=lambda outcome: outcome is Effect.SDC):
            _, colour, symbol = OUTCOMES[outcome]
            if glitches := sorted({each.glitch for each in self.attempts if each.outcome == outcome}):
                if len(glitches) > _DRAWN:
                    glitches = self._thinned(glitches)
                widths, offsets, cycles = zip(*glitches, strict=True)
                by_offset.append(Points(offsets, widths, colour=colour, symbol=symbol, name=outcome))
                by_cycle.append(Points(cycles, widths, colour=colour, symbol=symbol, name=outcome))
        return [
            Panel(by_offset, "Offset (% of a period)", "Width (% of a period)"),
            Panel(by_cycle, Axis("Cycle since the trigger", whole=True), None),
        ]

    def report(self) -> Report:
        swept, refined, space, pulses = self.counts(False), self.counts(True), self.space, self.pulses
        rows = [(name, swept[name], refined[name], meaning) for name, (meaning, _, _) in OUTCOMES.items()]
        note = "Refinement aims at what worked or was missed, so only the sweep's counts are rates."
        sections: list[Table | Plot | str] = [
            Plot("Map of outcomes", self._draw, height=400),
            Table("Outcomes", rows, ("Outcome", "Sweep", "Refinement", "Meaning"), note),
        ]
        if self.corruptions:
            worked = [
                (*attempt.glitch, "the next" if attempt.delayed else "the glitched")
                for attempt in self.corruptions[:_SHOWN_ROWS]
            ]
            columns = "Width (%)", "Offset (%)", "Cycle", "Wrong execution"
            note = "result.json has their inputs and wrong outputs."
            sections.append(Table("Glitches that corrupted the output", worked, columns, note))
        set_up = self.experiment.set_up(
            ("Glitch", f"voltage (crowbar {pulses.crowbar})" if pulses.kind == "voltage" else pulses.kind),
            ("Pulses", pulses.repeat),
            *([("Longest path", self.longest_path)] if self.longest_path else []),
            ("Search", space.search),
            ("Width, offset (%)", "{:g} to {:g}, {:g} to {:g}".format(*space.width, *space.offset)),
            ("Cycles", "{:,.0f} to {:,.0f}".format(*space.cycle)),
            in_terminal=False,
        )
        caveat = self.experiment.bench.caveat + _LEFT_OUT * (pulses.kind == "voltage")
        if self._is_simulated:
            caveat = _SIMULATED.format(_MODELS[pulses.kind])
        return Report(
            f"Glitch sweep of {self.experiment.target.name}", self.verdict, [*sections, set_up], caveat
        )
