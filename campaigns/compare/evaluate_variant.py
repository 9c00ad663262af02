"""Runs the campaigns that apply to one variant, and sums each up in a cell."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from sidelab.analysis.levels import mean_interval
from sidelab.campaigns.capture import capture
from sidelab.campaigns.compare.cells import (
    Cell,
    Status,
    briefly,
    cell,
    near_miss,
    not_run,
    with_and_without_noise,
    worst,
)
from sidelab.campaigns.compare.measures import measure_cost
from sidelab.campaigns.compare.variant import NOISELESS, Variant
from sidelab.campaigns.core.nested import nested
from sidelab.campaigns.core.report import counted
from sidelab.campaigns.core.verdict import Doubt, Verdict
from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.cpa.models import Models
from sidelab.campaigns.faults import fault_attack, faults
from sidelab.campaigns.spa import spa
from sidelab.campaigns.spa.victims import scanned_bits
from sidelab.campaigns.tvla import tvla
from sidelab.lab.errors import UsageError, with_flags
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.traces.stored import StoredTraces
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.fields import format_fields

TESTS = ("spa", "cpa", "tvla", "fault-attacks", "flips")
_CAPTURE = "capture"
#: A protected variant faces this many times the traces that broke the first.
_CPA_MARGIN = 3
#: SPA reads no shorter secret, and no loop that is quicker.
_FEWEST_BITS, _BIT_CYCLES = 16, 8
#: Each test's cells by name, with the way to reach each.
_Plan = Iterator[tuple[str, Callable[[], Cell]]]


class Examination:
    def __init__(self, variant: Variant) -> None:
        self.variant, self.target, self.effort = variant, variant.target, variant.effort
        self.experiment = replace(variant.baseline, target=self.target)
        loop = self.target.scalar_loop()
        self.loop = loop if loop and loop.operation == self.experiment.operation_name else None
        scanned = None if loop else self.target.scanned_secret()
        #: The input whose bits an SPA seeks.
        self.scalar = self.loop.secret if self.loop else scanned and scanned.name

    @cached_property
    def traces(self) -> StoredTraces:
        """One capture serves the costs and the SPA: different inputs, then the first key over again."""
        count = self.effort.executions
        arguments: dict[str, Any] = {"operation": self.experiment.operation_name}
        if self.scalar:
            key = {self.scalar: self.experiment.values(0)[self.scalar]}
            again = [format_fields(self.experiment.operation.inputs, key)] * (self.effort.averaged - 1)
            arguments["inputs"], count = [{}] * count + again, count + len(again)
        self.variant.on_target(_CAPTURE, capture, n=count, fresh_secrets=True, **arguments)
        return StoredTraces(RunFolder(self.variant.folder / _CAPTURE))

    def cost(self) -> dict[str, Any]:
        return self.variant.kept(
            "cost", partial(measure_cost, self.experiment, self.traces, self.effort.executions)
        )

    def time_ci(self) -> float:
        """Half the width of the mean duration's 95% confidence interval, as a share of it."""
        cycles = self.traces.column("cycles")[: self.effort.executions]
        return float(mean_interval(cycles)[1] / max(1, cycles.mean()))

    def cpa_traces_for_others(self) -> int:
        """Enough that withstanding them is clearly better than this variant, which gets all it needs."""
        cells = (reach() for _, reach in self._cpa())
        needed = max((each["traces"] for each in cells if each["status"] == Status.BROKEN), default=0)
        return max(self.effort.attack_traces, _CPA_MARGIN * needed)

    def security(self, tests: Sequence[str]) -> dict[str, Cell]:
        """Tests get no invented noise, and attacks that fail under it try again without."""
        noiseless = Examination(self.variant.without_default_noise())
        again = dict(chain(noiseless._spa(), noiseless._cpa())) if self.variant.default_noise else {}
        plans = (self._spa(), self._cpa(), self._tvla(), self._fault_attacks(), self._flips())
        cells = {}
        for test, plan in zip(TESTS, plans, strict=True):
            for name, reach in plan:
                if test not in tests:
                    cells[name] = not_run(with_flags("left out by `tests=`"))
                elif test in TESTS[-2:] and not self.experiment.bench.injects_faults:
                    cells[name] = not_run("only the simulated bench flips bits")
                else:
                    cells[name] = reach()
                    if name in again and cells[name]["status"] in (Status.HELD, Status.INCONCLUSIVE):
                        cells[name] = with_and_without_noise(cells[name], again[name](), NOISELESS)
        return cells

    def _spa(self) -> _Plan:
        if self.loop:
            yield "threshold", partial(self._reading, "threshold", "threshold", 1)
            yield "spa", partial(self._reading, "spa", "cluster" if self.loop.regular else "pattern", 1)
            yield "adapted_spa", partial(self._adapted, "spa-subtract", "subtract")
        elif self.scalar and self._holds_a_loop():
            yield "spa", partial(self._reading, "spa", "auto", 1)
            yield "adapted_spa", partial(self._adapted, "spa", "auto")
        for attack in self.target.simple_attacks():
            yield attack.name.replace("-", "_"), partial(self._chosen_inputs, attack.name)

    def _holds_a_loop(self) -> bool:
        """Whether the operation lasts long enough to go through its secret bit by bit."""
        scanned = self.target.scanned_secret()
        assert scanned
        bits = scanned_bits(scanned)
        return bits >= _FEWEST_BITS and self.experiment.pilot.cycles >= _BIT_CYCLES * bits

    def _reading(self, name: str, method: str, n: int) -> Cell:
        keys = self.effort.keys if n == 1 else 1
        folder, runner = self.variant.folder / name, self.variant.runner
        found = nested(folder, runner, spa, self.traces.run.path, n=n, keys=keys, method=method)
        verdict, traces = Verdict.from_json(found), counted(n, "trace")
        facts: dict[str, Any] = {"brief": str(n), "traces": n, "run": name}
        if verified := found["keys_verified"]:
            share = f" ({verified} of {keys} keys)" if verified < keys else ""
            return cell(
                verdict, f"broken with {traces}{share}", broken=True, few_keys=2 * verified <= keys, **facts
            )
        if not verdict.found:
            return cell(verdict, f"not broken with {traces}", **facts)
        trials = (trial for trial in found.get("trials", [found]) if trial["bits_total"])
        best = min(trials, key=lambda trial: trial["edit_distance"])
        text = f"no key, but {counted(best['edit_distance'], 'edit')} from it"
        if "entropy_bits" in best:
            text = f"{best['digits_known']} digits known, {best['entropy_bits']:.0f} bits left"
        return cell(verdict, f"{text}, with {traces}", **facts)

    def _adapted(self, name: str, method: str) -> Cell:
        """The better of `method` on one trace, and of any on a mean."""
        single = self._reading(name, method, 1)
        if single["status"] == Status.BROKEN:
            return single
        averaged = self._reading("spa-averaged", "auto", self.effort.averaged)
        return (
            averaged if averaged["status"] == single["status"] == Status.HELD else worst([single, averaged])
        )

    def _chosen_inputs(self, name: str) -> Cell:
        found = self.variant.on_target(name, spa, n=self.effort.attack_traces, method=name)
        traces, right = found["traces"], found["bits_correct"] / found["bits_total"]
        text = f"broken with {counted(traces, 'trace')}"
        if not found["verified"]:
            text = f"not {text}; {right:.0%} of the bits right"
        facts = {"traces": traces, "escalates": True, "run": name}
        return cell(Verdict.from_json(found), text, briefly(traces), broken=found["verified"], **facts)

    def _cpa(self) -> _Plan:
        try:
            attacks = Models.of_target(self.target, None, None).tried
        except UsageError:  # None applies.
            return
        yield "cpa", partial(self._correlation, attacks)

    def _correlation(self, attacks: Sequence[CorrelationAttack]) -> Cell:
        """`cpa` tries the attacks in turn, until one succeeds."""
        parts = self.effort.parts and min(self.effort.parts, *(attack.parts for attack in attacks))
        limit = self.variant.cpa_traces and min(self.variant.cpa_traces, max(a.max_traces for a in attacks))
        found = self.variant.on_target("cpa", cpa, n=limit, parts=parts)
        attack = next(attack for attack in attacks if attack.name == found["model"])
        verdict, traces = Verdict.from_json(found), found["traces_to_disclosure"] or found["traces"]
        facts = {"traces": traces, "escalates": True, "run": "cpa", "model": attack.name}
        right = f"{found['parts_correct']} of {found['parts_total']} {attack.part_name}s"
        text = f"broken with {counted(traces, 'trace')}"
        if verdict.found and len(attacks) > 1:
            text += f" by the attack {attack.name}"
        if found["verified"]:
            return cell(verdict, text, briefly(traces), broken=True, **facts)
        if found["parts_correct"] == found["parts_total"] < attack.parts:
            return cell(verdict, f"{text} ({right})", briefly(traces), broken=True, **facts)
        if near := near_miss(found["parts"]):
            reason = f"A right guess ranks {near['right_rank']} of {near['guesses']:,}."
            verdict = replace(verdict, doubts=[*verdict.doubts, Doubt(reason, "Take more traces.")])
        return cell(verdict, f"not {text}; {right} right", briefly(traces), **facts)

    def _tvla(self) -> _Plan:
        if contrasts := self.target.contrasts(self.experiment.operation):
            # An execution is not followed beyond the phase that is tested.
            if contrasts[0].phase is None:
                yield "timing", self._timing
            yield "tvla", self._leakage

    def _t_test(self) -> dict[str, Any]:
        operation = self.experiment.operation_name
        bench = self.variant.without_default_noise().baseline.bench
        return self.variant.on_target(
            "tvla", tvla, n=self.effort.tvla_traces, operation=operation, bench=bench
        )

    def _timing(self) -> Cell:
        """What the leakage test sees without a probe. It is apart, so that removing such a leak counts."""
        found = self._t_test()
        differing, executions = found["outcome_leaks"], counted(found["traces"], "execution")
        rare = ["durations that only rare inputs cause"]
        covered = [f"the duration and the status of {executions}"]
        text = (
            f"{' and '.join(differing)} of {executions} differ by group"
            if differing
            else f"no difference in {executions}"
        )
        verdict = Verdict(text, bool(differing), Verdict.from_json(found).doubts, covered, rare)
        return cell(verdict, text, briefly(found["traces"]), traces=found["traces"], run="tvla")

    def _leakage(self) -> Cell:
        found = self._t_test()
        verdict = Verdict.from_json(found)
        text = f"{'leaks' if verdict.found else 'no leak'} with {counted(found['traces'], 'trace')}"
        max_t, in_outcomes = found["max_t"], bool(found["outcome_leaks"])
        facts = {"traces": found["traces"], "max_t": max_t, "in_outcomes": in_outcomes}
        return cell(verdict, f"{text}; |t| {max_t:.1f}", f"t {briefly(max_t)}", run="tvla", **facts)

    def _fault_attacks(self) -> _Plan:
        for attack in self.target.fault_attacks():
            yield attack.name.replace("-", "_"), partial(self._directed, attack.name)

    def _directed(self, name: str) -> Cell:
        found = self.variant.on_target(name, fault_attack, attack=name, cluster=None)
        broken = bool(found["verified"])
        if not (tried := found["injected"] if broken else found["searched"] + found["injected"]):
            return not_run("this variant has no place to inject its fault", applies=False)
        text = f"{'broken' if broken else 'not broken'} with {counted(tried, 'fault')}"
        return cell(Verdict.from_json(found), text, briefly(tried), broken=broken, faults=tried, run=name)

    def _flips(self) -> _Plan:
        yield "flips", self._random_flips

    def _random_flips(self) -> Cell:
        count = int(np.clip(self.effort.flip_cycles // max(1, self.cost()["cycles"]), *self.effort.flips))
        found = self.variant.on_target(
            "flips", faults, n=count, scope="all", operation=self.experiment.operation_name
        )
        failures, (low, high) = found["extrapolated_failures"], found["intervals"]["extrapolated_failures"]
        verdict = Verdict.from_json(found)
        seen = f"{found['undetected_sdc']:,} undetected in {found['faults']:,} flips"
        facts = {
            "extrapolated_failures": failures,
            "interval": [low, high],
            "faults": found["faults"],
            "run": "flips",
        }
        facts |= {"sdc": found["counts"]["SDC"], "detected_sdc": found["detected"]["SDC"]}
        if found["undetected_sdc"]:
            text = f"{briefly(failures)} failures ({briefly(low)} to {briefly(high)}); {seen}"
            return cell(verdict, text, briefly(failures), **facts)
        if verdict.found:
            return cell(verdict, f"latent flips corrupt the next operation; {seen}", "latent", **facts)
        return cell(verdict, f"under {briefly(high)} failures; {seen}", f"< {briefly(high)}", **facts)
