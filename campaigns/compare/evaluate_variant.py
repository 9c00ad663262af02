"""Finds the tests that apply to one variant, and runs each when its cell is first asked for."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from sidelab.campaigns.compare.cells import Cell, Status, Threat, fell, not_needed, not_run
from sidelab.campaigns.compare.fault_tests import (
    attack_with_faults,
    computes_aes,
    flip_at_random,
    seek_ineffective_faults,
)
from sidelab.campaigns.compare.leakage_tests import assess_leakage, assess_probing, assess_timing, has_shares
from sidelab.campaigns.compare.power_attacks import (
    choose_inputs,
    correlate,
    correlation_attacks,
    read_adapted,
    read_traces,
    scans_a_secret,
)
from sidelab.campaigns.compare.variant import Variant
from sidelab.lab.errors import with_flags
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.attacks.aes_faults import AES_ATTACKS
from sidelab.targets.fields import Role

TESTS = ("spa", "cpa", "tvla", "probing", "fault-attacks", "flips", "second-order")
#: A protected variant faces this many times the traces that broke the first.
_CPA_MARGIN = 3


class Test(NamedTuple):
    #: In a row's `security`, and among `TESTS`.
    name: str
    group: str
    threat: Threat
    #: An attack seeks the key. Any other test only shows a weakness.
    is_attack: bool
    reach: Callable[[], Cell]


class Examination:
    def __init__(self, variant: Variant, groups: Sequence[str]) -> None:
        self.variant, self.groups, self._cells = variant, groups, dict[str, Cell]()

    @cached_property
    def tests(self) -> dict[str, Test]:
        plans = self._spa(), self._cpa(), self._leakage(), self._faults(), self._second_order()
        return {test.name: test for plan in plans for test in plan}

    def security(self) -> dict[str, Cell]:
        return {name: self.cell(name) for name in self.tests}

    def cell(self, name: str) -> Cell:
        if name not in self._cells:
            test, bench = self.tests[name], self.variant.experiment.bench
            if test.group not in self.groups:
                found = not_run(with_flags("left out by `tests=`"))
            elif test.threat is Threat.FAULTS and not bench.injects_faults:
                found = not_run("only the simulated bench flips bits")
            elif test.group == "probing" and not bench.sees_netlist:
                found = not_run("only a simulation can be probed")
            else:
                found = test.reach()
            self._cells[name] = found | {"threat": test.threat, "attack": test.is_attack}
        return self._cells[name]

    def cpa_traces_for_others(self) -> int:
        """Clearly more than broke this variant, which gets all it needs; or as many as it withstood."""
        found = self.cell("cpa") if "cpa" in self.tests else not_run("")
        margin = {Status.BROKEN: _CPA_MARGIN, Status.HELD: 1}.get(found["status"], 0)
        return max(self.variant.effort.attack_traces, margin * int(found.get("traces", 0)))

    def _spa(self) -> Iterator[Test]:
        variant, one, many = self.variant, Threat.ONE_TRACE, Threat.MANY_TRACES
        if variant.loop:
            reach = partial(read_traces, variant, "threshold", "threshold", None)
            yield Test("threshold", "spa", one, True, reach)
        if variant.loop or scans_a_secret(variant):
            yield Test("spa", "spa", one, True, self._plain_spa)
            yield Test("adapted_spa", "spa", many, True, self._adapted_spa)
        for attack in variant.target.simple_attacks():
            yield Test(_key(attack.name), "spa", many, True, partial(choose_inputs, variant, attack.name))

    def _plain_spa(self) -> Cell:
        if not (loop := self.variant.loop):
            return read_traces(self.variant, "spa", "auto", None)
        return read_traces(
            self.variant, "spa", "cluster" if loop.regular else "pattern", self.cell("threshold")
        )

    def _adapted_spa(self) -> Cell:
        return read_adapted(self.variant, self.cell("spa"), thorough=not self._falls_to("cpa"))

    def _falls_to(self, *tests: str) -> bool:
        return any(fell(self.cell(name)) for name in tests if name in self.tests)

    def _cpa(self) -> Iterator[Test]:
        if attacks := correlation_attacks(self.variant, 1):
            yield Test("cpa", "cpa", Threat.MANY_TRACES, True, partial(self._correlate, attacks, 1))

    def _second_order(self) -> Iterator[Test]:
        if attacks := correlation_attacks(self.variant, 2):
            reach = partial(self._correlate, attacks, 2)
            yield Test("second_order_cpa", "second-order", Threat.SECOND_ORDER, True, reach)

    def _correlate(self, attacks: Sequence[CorrelationAttack], order: int) -> Cell:
        if order > 1 and self._falls_to("cpa"):
            return not_needed("it falls at the first order")
        found = correlate(self.variant, attacks, order)
        if found["status"] != Status.HELD or self.variant.target.correlation_attacks():
            return found
        return found | {"other_cipher": not computes_aes(self.variant)}

    def _leakage(self) -> Iterator[Test]:
        operation, many = self.variant.experiment.operation, Threat.MANY_TRACES
        if not (contrasts := self.variant.target.contrasts(operation)):
            return
        # An execution is not followed beyond the phase that is tested.
        if contrasts[0].phase is None:
            yield Test("timing", "tvla", many, False, self._timing)
        yield Test("tvla", "tvla", many, False, partial(assess_leakage, self.variant))
        if has_shares(self.variant):
            yield Test("probing", "probing", many, False, self._probing)

    def _timing(self) -> Cell:
        attacks = (name for name, test in self.tests.items() if test.group in ("spa", "cpa"))
        return assess_timing(self.variant, thorough=not self._falls_to(*attacks))

    def _probing(self) -> Cell:
        return (
            not_needed("the t-test shows a leak") if fell(self.cell("tvla")) else assess_probing(self.variant)
        )

    def _faults(self) -> Iterator[Test]:
        variant, threat = self.variant, Threat.FAULTS
        names = dict.fromkeys(attack.name for attack in variant.target.fault_attacks())
        if computes_aes(variant):
            names |= dict.fromkeys(AES_ATTACKS)
        for name in names:
            yield Test(_key(name), "fault-attacks", threat, True, partial(attack_with_faults, variant, name))
        yield Test("flips", "flips", threat, False, partial(flip_at_random, variant))
        has_secret = any(field.role is Role.SECRET for field in variant.experiment.operation.inputs)
        if "sifa" not in names and has_secret and variant.target.design.probes.alarm:
            yield Test("ineffective_faults", "fault-attacks", threat, False, self._ineffective_faults)

    def _ineffective_faults(self) -> Cell:
        return seek_ineffective_faults(self.variant, self.cell("flips"))


def _key(attack: str) -> str:
    return attack.replace("-", "_")
