"""Runs the campaigns that apply to one variant, and sums each up in a verdict."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sidelab.campaigns.capture import capture
from sidelab.campaigns.compare.cells import (
    Status,
    Verdict,
    briefly,
    counted,
    near_miss,
    not_run,
    verdict,
)
from sidelab.campaigns.compare.measures import measure_cost
from sidelab.campaigns.compare.variant import Variant
from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.faults import fault_attack, faults
from sidelab.campaigns.spa import spa
from sidelab.campaigns.tvla import tvla
from sidelab.campaigns.verdict import Finding
from sidelab.lab.runfolder import RunFolder
from sidelab.lab.stored_traces import StoredTraces
from sidelab.targets.fields import format_fields

TESTS = ("spa", "cpa", "tvla", "fault-attacks", "flips")
_CAPTURE = "capture"
#: A protected variant faces this many times the traces that broke the first.
_CPA_MARGIN = 3
#: Each test's verdicts by name, with the way to reach each.
_Plan = Iterator[tuple[str, Callable[[], Verdict]]]


class Examination:
    def __init__(self, variant: Variant) -> None:
        self.variant, self.target, self.effort = variant, variant.target, variant.effort
        self.experiment = replace(variant.baseline, target=self.target)
        loop = self.target.scalar_loop()
        self.loop = loop if loop and loop.operation == self.experiment.operation_name else None

    @cached_property
    def traces(self) -> StoredTraces:
        """One capture serves the costs and the SPA: different inputs, then the first key over again."""
        count = self.effort.executions
        arguments: dict[str, Any] = {"operation": self.experiment.operation_name}
        if self.loop:
            key = {self.loop.secret: self.experiment.values(0)[self.loop.secret]}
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
        return float(1.96 * cycles.std(ddof=1) / np.sqrt(len(cycles)) / max(1, cycles.mean()))

    def cpa_traces_for_others(self) -> int:
        """Enough that withstanding them is clearly better than this variant, which gets all it needs."""
        verdicts = (reach() for _, reach in self._cpa())
        needed = max((each["traces"] for each in verdicts if each["status"] == Status.BROKEN), default=0)
        return max(self.effort.attack_traces, _CPA_MARGIN * needed)

    def security(self, tests: Sequence[str]) -> dict[str, Verdict]:
        plans = (self._spa(), self._cpa(), self._tvla(), self._fault_attacks(), self._flips())
        verdicts = {}
        for test, plan in zip(TESTS, plans, strict=True):
            for name, reach in plan:
                if test not in tests:
                    verdicts[name] = not_run("left out by --tests")
                elif test in TESTS[-2:] and self.experiment.bench.name != "sim":
                    verdicts[name] = not_run("only the simulated bench flips bits")
                else:
                    verdicts[name] = reach()
        return verdicts

    def _spa(self) -> _Plan:
        if self.loop:
            yield "threshold", partial(self._reading, "threshold", "threshold", 1)
            yield "spa", partial(self._reading, "spa", "cluster" if self.loop.regular else "pattern", 1)
            yield "adapted_spa", self._adapted
        for attack in self.target.simple_attacks()[:1]:
            yield attack.name.replace("-", "_"), partial(self._chosen_inputs, attack.name)

    def _reading(self, name: str, method: str, n: int) -> Verdict:
        keys = self.effort.keys if n == 1 else 1
        found = self.variant.run(name, spa, self.traces.run.path, n=n, keys=keys, method=method)
        facts: dict[str, Any] = {"traces": n, "run": name}
        if found["keys_verified"]:
            share = f" ({found['keys_verified']} of {keys} keys)" * (found["keys_verified"] < keys)
            facts["few_keys"] = 2 * found["keys_verified"] <= keys
            return verdict(Status.BROKEN, f"broken with {counted(n)}{share}", str(n), **facts)
        if found["finding"] == Finding.FOUND:
            trials = (trial for trial in found.get("trials", [found]) if trial["bits_total"])
            best = min(trials, key=lambda trial: trial["edit_distance"])
            text = f"no key, but {counted(best['edit_distance'], 'edit')} from it"
            if "entropy_bits" in best:
                text = f"{best['digits_known']} digits known, {best['entropy_bits']:.0f} bits left"
            return verdict(Status.LEAKS, f"{text}, with {counted(n)}", str(n), **facts)
        if found["finding"] == Finding.INCONCLUSIVE:
            return verdict(Status.INCONCLUSIVE, "inconclusive: the methods do not read this loop", **facts)
        return verdict(Status.HELD, f"not broken with {counted(n)}", str(n), **facts)

    def _adapted(self) -> Verdict:
        subtracted = self._reading("spa-subtract", "subtract", 1)
        if subtracted["status"] == Status.BROKEN:
            return subtracted
        averaged = self._reading("spa-averaged", "auto", self.effort.averaged)
        return (
            subtracted
            if (subtracted["status"], averaged["status"]) == (Status.LEAKS, Status.HELD)
            else averaged
        )

    def _chosen_inputs(self, name: str) -> Verdict:
        found = self.variant.on_target(name, spa, n=self.effort.attack_traces)
        traces, right = found["traces"], found["bits_correct"] / found["bits_total"]
        facts = {"brief": briefly(traces), "traces": traces, "escalates": True, "run": name}
        if found["verified"]:
            return verdict(Status.BROKEN, f"broken with {counted(traces)}", **facts)
        status = Status.LEAKS if found["finding"] == Finding.FOUND else Status.HELD
        return verdict(status, f"not broken with {counted(traces)}; {right:.0%} of the bits right", **facts)

    def _cpa(self) -> _Plan:
        for attack in self.target.correlation_attacks()[:1]:
            parts = min(attack.parts, self.effort.parts or attack.parts)
            limit = min(attack.max_traces, self.variant.cpa_traces or attack.max_traces)
            yield "cpa", partial(self._correlation, parts, limit, attack.part_name, parts == attack.parts)

    def _correlation(self, parts: int, limit: int, part_name: str, whole: bool) -> Verdict:
        found = self.variant.on_target("cpa", cpa, n=limit, parts=parts)
        traces = found["traces_to_disclosure"] or found["traces"]
        facts = {"brief": briefly(traces), "traces": traces, "escalates": True, "run": "cpa"}
        right = f"{found['parts_correct']} of {parts} {part_name}s"
        if found["verified"] or (not whole and found["parts_correct"] == parts):
            return verdict(
                Status.BROKEN, f"broken with {counted(traces)}" + f" ({right})" * (not whole), **facts
            )
        status = {Finding.FOUND: Status.LEAKS, Finding.NONE: Status.HELD}.get(
            found["finding"], Status.INCONCLUSIVE
        )
        text = f"not broken with {counted(traces)}; {right} right"
        if status == Status.HELD and (near := near_miss(found["parts"])):
            text += f", but a right guess ranks {near['right_rank']} of {near['guesses']:,}"
            status = Status.INCONCLUSIVE
        elif wrong := sum(part["significant"] and part["right_rank"] != 1 for part in found["parts"]):
            text += f", and {wrong} wrong beyond chance, so another model may fit better"
        return verdict(status, text, **facts)

    def _tvla(self) -> _Plan:
        if contrasts := self.target.contrasts(self.experiment.operation):
            yield "tvla", partial(self._leakage, contrasts[0].phase)

    def _leakage(self, phase: str | None) -> Verdict:
        cycles = self.effort.tvla_cycles
        cut = phase is None and self.cost()["cycles"] > cycles
        arguments = {"operation": self.experiment.operation_name, "window": f"0:{cycles}" if cut else None}
        found = self.variant.on_target("tvla", tvla, n=self.effort.tvla_traces, **arguments)
        outcomes = {Finding.FOUND: (Status.LEAKS, "leaks"), Finding.NONE: (Status.HELD, "no leak")}
        status, word = outcomes.get(found["finding"], (Status.INCONCLUSIVE, "inconclusive"))
        text = (
            f"{word} with {counted(found['traces'])}; |t| {found['max_t']:.1f}"
            + f" in the first {cycles:,} cycles" * cut
        )
        if differing := found["outcome_leaks"]:
            text += f"; the groups differ in {', '.join(differing)}"
        facts = {"traces": found["traces"], "max_t": found["max_t"], "in_outcomes": bool(differing)}
        return verdict(status, text, f"t {briefly(found['max_t'])}", run="tvla", **facts)

    def _fault_attacks(self) -> _Plan:
        for attack in self.target.fault_attacks():
            yield attack.name.replace("-", "_"), partial(self._directed, attack.name)

    def _directed(self, name: str) -> Verdict:
        found = self.variant.on_target(name, fault_attack, attack=name, cluster=None)
        if found["verified"]:
            text, brief = f"broken with {counted(found['injected'], 'fault')}", briefly(found["injected"])
            return verdict(Status.BROKEN, text, brief, faults=found["injected"], run=name)
        if not (tried := found["searched"] + found["injected"]):
            return not_run("this variant has no place for it to strike")
        return verdict(
            Status.HELD, f"not broken with {counted(tried, 'fault')}", briefly(tried), faults=tried, run=name
        )

    def _flips(self) -> _Plan:
        yield "flips", self._random_flips

    def _random_flips(self) -> Verdict:
        count = int(np.clip(self.effort.flip_cycles // max(1, self.cost()["cycles"]), *self.effort.flips))
        found = self.variant.on_target(
            "flips", faults, n=count, scope="all", operation=self.experiment.operation_name
        )
        failures, (low, high) = found["extrapolated_failures"], found["intervals"]["extrapolated_failures"]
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
            return verdict(Status.LEAKS, text, briefly(failures), **facts)
        return verdict(Status.HELD, f"under {briefly(high)} failures; {seen}", f"< {briefly(high)}", **facts)
