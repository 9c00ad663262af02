"""Runs a target's own simple power analysis: chosen inputs, averaged until the secret verifies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sidelab.analysis.significance import FALSE_ALARM, SUSPICION
from sidelab.analysis.spa.clusters import split
from sidelab.analysis.spa.reading import as_text
from sidelab.analysis.spa.scoring import association
from sidelab.campaigns.core.campaign import Measurement
from sidelab.campaigns.core.escalation import escalate, schedule
from sidelab.campaigns.core.experiment import Experiment, Options
from sidelab.campaigns.core.plots import Axis, Line, Panel, Trace
from sidelab.campaigns.core.report import Plot, Report, Result, Table
from sidelab.campaigns.core.verdict import Doubt, Verdict, noise_clause
from sidelab.campaigns.spa.plots import bits_plot
from sidelab.lab.errors import UsageError, unknown
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.lab.traces.traceset import TraceSet
from sidelab.targets.attacks.base import find_attack, public_values
from sidelab.targets.fields import Values
from sidelab.targets.simple_attacks import Readout, SimpleAttack
from sidelab.targets.target import Target

#: Captures grow by this factor, and never by less than a pass of the simulator would give for nothing.
_GROWTH, _FEWEST_TRACES = 4, 128


def start(target: Target, method: str, n: int | None, options: Options) -> "ChosenResult":
    """`n` is the most traces to take."""
    if not (attacks := target.simple_attacks()):
        raise UsageError(f"{target.name} has nothing for a simple power analysis to read; try cpa or tvla")
    if (attack := next((each for each in attacks if method in ("auto", each.name)), None)) is None:
        raise unknown(f"method for {target.name}", method, ["auto", *(each.name for each in attacks)])
    if options.get("operation") not in (None, attack.operation) or options.get("window"):
        raise UsageError(f"the attack {attack.name} chooses its own operation and window")
    experiment = Experiment.plan(target, {**options, "operation": attack.operation, "window": attack.window})
    queries = len(_plan(experiment, attack)[2])
    if n is not None and n < queries:
        raise UsageError(f"the attack {attack.name} needs at least {queries} traces, not {n}")
    repeats = n // queries if n else attack.max_repeats
    return ChosenSpa(experiment, _schedule(queries, repeats)[0], attack, repeats, method).start(options)


@dataclass(frozen=True)
class ChosenSpa(Measurement["ChosenResult"]):
    name = "spa"

    attack: SimpleAttack
    #: The most times that each query is captured.
    repeats: int
    method: str = "auto"

    @classmethod
    def restore(cls, name: str, run: RunFolder) -> Any:
        if name == "attack":
            return find_attack(Experiment.resumed(run).target.simple_attacks(), run.manifest[name])
        return super().restore(name, run)

    def execute(self, run: RunFolder, runner: Runner) -> "ChosenResult":
        experiment, attack = self.experiment, self.attack
        victim, known, queries = _plan(experiment, attack)
        choose = partial(_query, [{**victim, **query} for query in queries])
        truth, means, history = np.asarray(attack.true_bits(victim, queries), bool), _Means(len(queries)), []
        for traces in escalate(run, runner, experiment, _schedule(len(queries), self.repeats), choose):
            captured, verified = traces.count // len(queries), False
            while means.repeats < captured and not verified:
                mean = means.extend(traces, min(captured, max(1, 2 * means.repeats)))
                readout = attack.read(mean, known, split)
                verified = readout.secret is not None and bool(attack.verify(readout.secret, known))
                history.append((means.repeats * len(queries), int(((readout.log_odds > 0) == truth).sum())))
            if verified:
                break
        chosen = self.method != "auto"
        independent = attack.independent_bits(readout, victim)
        return ChosenResult(
            experiment, attack, readout, verified, truth, history, mean[0], traces.unit, chosen, independent
        )


def _plan(experiment: Experiment, attack: SimpleAttack) -> tuple[Values, Values, Sequence[Values]]:
    """The victim, what is public of it, and the attacker's queries."""
    victim = attack.victim(experiment.rng("victim"), experiment.given[0] if experiment.given else {})
    fields = experiment.operation.inputs + experiment.operation.published
    # Values that are no fields may be the scorer's.
    known = public_values(
        {field.name: victim[field.name] for field in fields if field.name in victim}, fields
    )
    return victim, known, attack.queries(experiment.rng("queries"), known)


def _query(inputs: Sequence[Values], index: int) -> Values:
    return inputs[index % len(inputs)]


def _schedule(queries: int, limit: int) -> list[int]:
    """The traces that there are after each capture, up to `limit` of each query."""
    return schedule(queries * max(1, _FEWEST_TRACES // queries), queries * limit, _GROWTH)


class _Means:
    """Each query's mean trace, over more and more repeats."""

    def __init__(self, queries: int) -> None:
        self.queries, self.repeats = queries, 0
        self.sums, self.counts = np.zeros((2, queries, 0))

    def extend(self, traces: TraceSet, repeats: int) -> np.ndarray:
        room = ((0, 0), (0, traces.samples - self.sums.shape[1]))
        self.sums, self.counts = np.pad(self.sums, room), np.pad(self.counts, room)
        step = max(1, (1 << 23) // (self.queries * traces.samples))
        for first in range(self.repeats, repeats, step):
            rows = slice(first * self.queries, min(first + step, repeats) * self.queries)
            measured = np.arange(traces.samples) < traces.lengths[rows, None]
            self.sums += (traces.read(rows) * measured).reshape(-1, *self.sums.shape).sum(axis=0)
            self.counts += measured.reshape(-1, *self.sums.shape).sum(axis=0)
        self.repeats = repeats
        return np.where(
            self.counts > 0, self.sums / self.counts.clip(1) * traces.scale + traces.offset, np.nan
        )


@dataclass(frozen=True)
class ChosenResult(Result):
    experiment: Experiment
    attack: SimpleAttack
    readout: Readout
    verified: bool
    truth: np.ndarray
    #: After each doubling: the traces, and the bits that were right.
    history: list[tuple[int, int]]
    trace: np.ndarray
    unit: str
    #: Whether the user named the attack.
    chosen: bool
    #: As `SimpleAttack.independent_bits` gives them.
    independent: tuple[np.ndarray, np.ndarray] | None

    @property
    def verdict(self) -> Verdict:
        attack, traces = self.attack, f"{self.traces:,} traces"
        covered = [f"the attack {attack.name} on one key, with {traces}"]
        untried = [each.name for each in self.experiment.target.simple_attacks() if each.name != attack.name]
        not_covered = [*(f"the attack {name}" for name in untried), "other inputs than those that it chooses"]
        if self.verified:
            summary = f"The secret was recovered from {traces}, and verified against the public key."
            return Verdict(summary, True, (), covered, not_covered)
        p_value, doubts = association(*(self.independent or (self.readout.log_odds > 0, self.truth))), []
        if p_value < SUSPICION:
            doubts.append(Doubt("The bits follow the secret more than luck often does.", "Raise `n=`."))
        if not self.chosen:
            doubts += [Doubt(f"The attack {name} is untried.", f"Run --method {name}.") for name in untried]
        summary = (
            f"No secret was verified with {traces}{noise_clause(self.experiment.bench)}, "
            f"which gave {self.history[-1][1]:,} of {len(self.truth):,} bits right."
        )
        if self.independent and p_value >= SUSPICION:
            summary += " The chosen inputs alone give as many."
        return Verdict(summary, p_value < FALSE_ALARM, doubts, covered, not_covered)

    @property
    def traces(self) -> int:
        return self.history[-1][0]

    def values(self) -> dict[str, Any]:
        right, secret = self.history[-1][1], self.readout.secret if self.verified else None
        return {
            "method": self.attack.name,
            "traces": self.traces,
            "bits": as_text(self.readout.log_odds > 0),
            "verified": self.verified,
            "key": secret and {name: v.hex() if isinstance(v, bytes) else v for name, v in secret.items()},
            "searched": self.readout.searched,
            "bits_correct": right,
            "bits_total": len(self.truth),
            "edit_distance": len(self.truth) - right,
            "history": [{"traces": traces, "bits_correct": right} for traces, right in self.history],
        }

    def report(self) -> Report:
        right = f"{self.history[-1][1]:,} of {len(self.truth):,}"
        odds, facts = self.readout.log_odds, [("Attack", f"{self.attack.name}: {self.attack.summary}")]
        sections = (
            Table("Result", [*facts, ("Traces", self.traces), ("Bits right", right)]),
            Plot("The mean trace of the first query, and the bits that were right", self._draw),
            bits_plot(as_text(odds > 0), np.abs(odds), (odds > 0) != self.truth, "a wrong bit"),
            Table("Set-up", self.experiment.describe()),
        )
        title = f"Simple power analysis of {self.experiment.target.name}"
        return Report(title, self.verdict, sections, self.experiment.bench.caveat)

    def _draw(self) -> list[Panel]:
        traces, correct = np.array(self.history).T
        right = Line(traces, 100 * correct / len(self.truth), dots=True)
        return [
            Panel([Trace(self.trace[np.isfinite(self.trace)])], y=self.unit, size=2),
            Panel([right], Axis("Traces", log=True), "Bits right (%)"),
        ]
