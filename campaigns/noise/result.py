"""What the search for noise functions found."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.plots import BLUE, INK, RED, Axis, Level, Line, Panel, Points
from sidelab.campaigns.core.report import Plot, Report, Result, Table
from sidelab.campaigns.core.verdict import Doubt, Verdict, noise_clause
from sidelab.lab.power.model import DEFAULT_POWER
from sidelab.targets.protections.noise import SETTING, parse_functions

#: One execution. `distance` is the threshold attack's edit distance, as a share of the key's bits.
#: `subtract_verified` is -1 where that attack was not run.
RECORD = np.dtype(
    [
        ("cycles", "i8"),
        ("current", "f8"),
        ("distance", "f8"),
        ("verified", "?"),
        ("subtract_verified", "i1"),
        ("operation_cycles", "f8"),
    ]
)
#: A set defeats the attack if every reading is this far from its key. Unrelated bits are about 0.3 apart.
DEFEATING_DISTANCE, _GUESSING = 0.25, 0.3


def added_currents(tried: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    return tried["current"].mean(axis=1) - baseline["current"][: tried.shape[1]].mean()


def chosen_set(tried: np.ndarray, baseline: np.ndarray) -> int:
    """The cheapest that defeats the attack, or if none does, the one that comes nearest."""
    worst = tried["distance"].min(axis=1)
    if worst.max() < DEFEATING_DISTANCE:
        return int(worst.argmax())
    return int(np.where(worst >= DEFEATING_DISTANCE, added_currents(tried, baseline), np.inf).argmin())


@dataclass(frozen=True)
class NoiseResult(Result):
    experiment: Experiment
    sets: list[str]
    baseline: np.ndarray
    #: By set and key.
    tried: np.ndarray
    best: int
    #: The best set, on other keys and seeds.
    check: np.ndarray

    @property
    def unit(self) -> str:
        return getattr(self.experiment.bench, "power", DEFAULT_POWER).unit

    @property
    def functions(self) -> str:
        """The value for the setting `noise_functions`."""
        return self.sets[self.best]

    @property
    def verdict(self) -> Verdict:
        values, overhead = self.values(), self.overhead
        check, bare = values["check"], values["baseline"]
        summary = (
            f"The chosen functions add {values['added_ma']:.2f} {self.unit} ({overhead['current']:.1%}) and "
            f"{overhead['time']:.2%} of time. On fresh keys{noise_clause(self.experiment.bench)}, "
            f"the threshold attack verifies {check['threshold_verified']} of {check['keys']}, "
            f"and subtraction {check['subtract_verified']} of {check['subtract_keys']}. "
            f"Bare, the threshold attack verifies {bare['threshold_verified']} of {bare['keys']}."
        )
        doubts = []
        if self.tried["distance"][self.best].min() < DEFEATING_DISTANCE:
            reason = "No candidate brought the threshold attack down to guessing."
            doubts.append(Doubt(reason, "Try more sets (`n=`)."))
        if self.baseline["distance"].min() >= DEFEATING_DISTANCE:
            reason = "The threshold attack only guesses at the bare target too, so this shows no gain."
            doubts.append(Doubt(reason, "Lower `noise=`."))
        if found := bool(check["threshold_verified"] or check["subtract_verified"]):
            summary = " ".join([summary, *(doubt.reason for doubt in doubts)])
        if check["subtract_verified"]:
            summary += " The noise does not stop an attacker who knows of it."
        covered = [f"{len(self.sets):,} sets of functions", "threshold and subtraction, on single traces"]
        return Verdict(summary, found, doubts, covered, ["averaged traces", "templates", "CPA"])

    @property
    def overhead(self) -> dict[str, float]:
        noisy, bare = self.tried[self.best], self.baseline[: self.tried.shape[1]]
        time, current = (noisy[name].mean() / bare[name].mean() for name in ("cycles", "current"))
        return {"time": time - 1, "current": current - 1, "energy": time * current - 1}

    def values(self) -> dict[str, Any]:
        added = added_currents(self.tried, self.baseline)
        return {
            "functions": self.functions,
            "added_ma": added[self.best],
            "overhead": self.overhead,
            "baseline": _attacks(self.baseline),
            "check": _attacks(self.check),
            "candidates": [
                {"functions": text, "added_ma": current, "least_distance": records["distance"].min()}
                for text, current, records in zip(self.sets, added, self.tried, strict=True)
            ],
        }

    def report(self) -> Report:
        check, bare = _attacks(self.check), _attacks(self.baseline)
        attacks = [
            (
                name,
                f"{found['threshold_verified']} of {found['keys']}",
                f"{found['threshold_distance']:.1%}",
                f"{found['subtract_verified']} of {found['subtract_keys']}",
            )
            for name, found in (("Bare", bare), ("With noise, fresh keys", check))
        ]
        functions = [
            (f.kernel.name, f.kernel.operands, f.unroll, f.rounds) for f in parse_functions(self.functions)
        ]
        note = "Each dot is a set, at the attack's best result; 30% is a guess. The line is the Pareto front."
        sections = (
            Plot("Added current against the threshold attack", self._draw, note, 360),
            Table(
                "Attacks", attacks, ("Target", "Threshold: keys", "Median edit distance", "Subtraction: keys")
            ),
            Table("The chosen functions", functions, ("Instruction", "Operands", "In a round", "Rounds")),
            Table(
                "To build with them", [("Options", f"--protect noise --set {SETTING.name}={self.functions}")]
            ),
            self.experiment.set_up(),
        )
        title = f"Noise functions for {self.experiment.target.name}"
        return Report(title, self.verdict, sections, self.experiment.bench.caveat)

    def _draw(self) -> Panel:
        added = np.r_[0, added_currents(self.tried, self.baseline)]
        distance = 100 * np.r_[self.baseline["distance"].min(), self.tried["distance"].min(axis=1)]
        distance = np.minimum(distance, 100 * _GUESSING)
        order = np.argsort(added)
        chosen = [1 + self.best]
        marks = [
            Line(added[order], np.maximum.accumulate(distance[order]), steps=True, colour=BLUE, width=1),
            Points(added[1:], distance[1:], colour=BLUE, opacity=0.5, size=8, name="Candidates"),
            Points(added[:1], distance[:1], symbol="square", colour=INK, size=8, name="Bare"),
            Points(added[chosen], distance[chosen], symbol="star", colour=RED, size=16, name="Chosen"),
            Level(100 * DEFEATING_DISTANCE, dash="dot", name="Defeated above this"),
        ]
        return Panel(
            marks, f"Added current ({self.unit})", Axis("Edit distance (% of the key)", limits=(0, 33))
        )


def _attacks(records: np.ndarray) -> dict[str, Any]:
    return {
        "keys": len(records),
        "threshold_verified": int(records["verified"].sum()),
        "threshold_distance": float(np.median(records["distance"])),
        "subtract_keys": int((records["subtract_verified"] >= 0).sum()),
        "subtract_verified": int((records["subtract_verified"] > 0).sum()),
    }
