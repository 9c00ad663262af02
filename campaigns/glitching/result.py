"""What a glitch sweep found."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from sidelab.campaigns.experiment import Experiment
from sidelab.campaigns.glitching.space import Space
from sidelab.campaigns.report import Plot, Report, Result, Table
from sidelab.campaigns.verdict import Finding
from sidelab.lab.chipwhisperer.glitcher import Glitch, Pulses
from sidelab.targets.fields import format_fields, unpack_fields

#: The fault classes as far as a board shows them, each with its meaning, colour and marker.
OUTCOMES = {
    "masked": ("The output was right", "#bbbbbb", "."),
    "SDC": ("The output was wrong, and nothing noticed", "#d55e00", "o"),
    "detected": ("The device raised its alarm, or rejected a sound input", "#009e73", "s"),
    "UT": ("The processor took a trap", "#0072b2", "^"),
    "H": ("No sound answer came in time", "#000000", "x"),
}
_TOY = (
    " The virtual scope's glitches are a toy: flip-flops miss a clock edge with a made-up probability. "
    "The map exercises the sweep, and says nothing about which widths and offsets fault a real chip."
)
_SHOWN_ROWS, _LISTED_SDCS = 12, 1000
#: With fewer attempts, finding nothing allows a success rate of more than 10%.
_ENOUGH = 30


class Attempt(NamedTuple):
    glitch: Glitch
    outcome: str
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

    def counts(self, refined: bool | None = None) -> dict[str, int]:
        found = Counter(attempt.outcome for attempt in self.attempts if refined in (None, attempt.refined))
        return {outcome: found[outcome] for outcome in OUTCOMES}

    @property
    def corruptions(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.outcome == "SDC"]

    @property
    def finding(self) -> Finding:
        if self.corruptions:
            return Finding.FOUND
        # Glitches that never disturb the device have not tested it.
        tested = len(self.attempts) >= _ENOUGH and self.counts()["masked"] < len(self.attempts)
        return Finding.NONE if tested else Finding.INCONCLUSIVE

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

    def _verdict(self) -> str:
        tried, counts = f"{len(self.attempts):,} {self.pulses.kind} glitches", self.counts()
        if self.corruptions:
            return f"{counts['SDC']:,} of {tried} gave a wrong output that nothing detected."
        if counts["masked"] == len(self.attempts):
            return f"Inconclusive: none of {tried} had any effect. Try wider pulses, and check the wiring."
        swept = sum(self.counts(False).values())
        if self.finding is Finding.INCONCLUSIVE:
            return f"Inconclusive: none of {tried} gave a wrong output, but they are too few to tell."
        bound = 1 - 0.05 ** (1 / swept)
        rate = f"Across these ranges, fewer than {bound:.1%} do (95% confidence)."
        return f"None of {tried} gave a wrong output. {rate}"

    def _draw(self, figure: Any) -> None:
        shape, time = figure.subplots(1, 2, sharey=True)
        for outcome, (_, colour, marker) in OUTCOMES.items():
            if glitches := [attempt.glitch for attempt in self.attempts if attempt.outcome == outcome]:
                widths, offsets, cycles = zip(*glitches, strict=True)
                style = {"color": colour, "marker": marker, "s": 22, "zorder": 3 if outcome == "SDC" else 2}
                shape.scatter(offsets, widths, label=outcome, **style)
                time.scatter(cycles, widths, **style)
        shape.set(xlabel="Offset (% of a period)", ylabel="Width (% of a period)")
        time.set(xlabel="Cycle since the trigger")
        figure.legend(loc="outside lower center", ncols=len(OUTCOMES))

    def report(self) -> Report:
        swept, refined, space, bench = (
            self.counts(False),
            self.counts(True),
            self.space,
            self.experiment.bench,
        )
        rows = [(name, swept[name], refined[name], meaning) for name, (meaning, _, _) in OUTCOMES.items()]
        note = "Refinement aims at what worked, so only the sweep's counts are rates."
        sections: list[Table | Plot | str] = [
            Plot("Map of outcomes", self._draw, height_inches=4),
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
        facts = [
            *self.experiment.describe(),
            (
                "Glitch",
                self.pulses.kind + f" (crowbar {self.pulses.crowbar})" * (self.pulses.kind == "voltage"),
            ),
            ("Pulses", self.pulses.repeat),
            ("Search", space.search),
            ("Width, offset (%)", "{:g} to {:g}, {:g} to {:g}".format(*space.width, *space.offset)),
            ("Cycles", "{:,.0f} to {:,.0f}".format(*space.cycle)),
        ]
        caveat = bench.caveat + _TOY * bench.name.startswith("virtual")
        title = f"Glitch sweep of {self.experiment.target.name}"
        return Report(
            title,
            self._verdict(),
            [
                *sections,
                Table("Set-up", facts, in_terminal=False),
            ],
            caveat,
        )
