"""The two simulated devices of a directed attack: the attacker's own, and the victim's."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.faults.journal import Answers, Journal
from sidelab.lab.batches import Replies
from sidelab.lab.design import Execution, Status
from sidelab.lab.errors import UsageError, unknown
from sidelab.lab.faults.engine import inject
from sidelab.lab.faults.golden_run import MAX_INPUTS, Reference, run_reference
from sidelab.lab.faults.machine import machine_for
from sidelab.lab.faults.models import Fault, Storage
from sidelab.lab.faults.monitors import RETIRED
from sidelab.lab.faults.propagation import watch
from sidelab.lab.faults.sabotage import Sabotage
from sidelab.lab.faults.space import in_scope, in_use, injections_of
from sidelab.lab.faults.stored_bits import find_stored_bits
from sidelab.lab.support.source_lines import SourceLines
from sidelab.targets.attacks.aes_faults import Differential
from sidelab.targets.attacks.base import public_values
from sidelab.targets.fault_attacks import Device, FaultAttack, OwnDevice, Profile, Response
from sidelab.targets.fields import Role, Values, unpack_fields

#: Outputs are kept for all faults of a batch, so batches are smaller than a campaign's.
_BATCH = 16384


def sabotage_for(experiment: Experiment, attack: FaultAttack) -> Sabotage:
    """Of the attacks, only DFA chooses gates."""
    if not isinstance(attack, Differential):
        return Sabotage()
    wires = tuple(each for each in in_scope(experiment.target.design, attack.scope) if each.nets)
    return Sabotage(wires, attack.model or "flip", 1) if wires else Sabotage()


class _Injector(Device):
    def __init__(
        self, experiment: Experiment, attack: FaultAttack, known: Values, follow: int, journal: Journal | None
    ) -> None:
        self.experiment, self.known, self._follow, self._journal = experiment, known, follow, journal
        self.machine = machine_for(experiment.target.design, sabotage=sabotage_for(experiment, attack))
        #: How the executions with a fault ended.
        self.statuses = Counter[str]()
        self.executions = 0
        #: The hangs that raised no alarm and may still end, and the furthest that one was followed.
        self.unknown = self.followed = 0
        #: By the identity of a dictionary of inputs, which is held so that no other takes its identity.
        self._drawn: dict[int, tuple[Values, Execution]] = {}
        self._draws = 0
        self._last: Reference | None = None

    def _draw(self, given: Values) -> Execution:
        self._draws += 1
        values = self.experiment.operation.draw(self.experiment.rng("inputs", self._draws), given)
        return self.experiment.execution(self._draws, values)

    def _execution(self, inputs: Values) -> Execution:
        if id(inputs) not in self._drawn:
            self._drawn[id(inputs)] = inputs, self._draw(inputs)
        return self._drawn[id(inputs)][1]

    def _reference(self, executions: list[Execution]) -> Reference:
        if self._last is None or self._last.executions != executions:
            self._last = run_reference(self.machine, executions, self.experiment.operation.max_cycles)
        return self._last

    def _response(self, status: Status, outputs: bytes, cycles: int) -> Response:
        fields = self.experiment.operation.outputs
        if status is Status.ALARM and not self.experiment.target.whole_chip:
            return Response(status, {}, cycles, unpack_fields(fields, outputs))
        return Response(status, unpack_fields(fields, outputs) if status is Status.OK else {}, cycles)

    def _fault_free(self, reference: Reference, index: int) -> Response:
        status, outputs = reference.replies[index]
        return self._response(status, outputs, int(reference.ends[index] - reference.triggers[index]))

    def run(self, faults: Sequence[Fault | None], inputs: Values | Sequence[Values]) -> list[Response]:
        each = [inputs] * len(faults) if isinstance(inputs, Mapping) else inputs
        if len(each) != len(faults):
            raise UsageError(f"{len(faults)} faults need as many inputs, or one for all, not {len(each)}")
        trials: dict[Execution, list[int]] = {}
        for trial, values in enumerate(each):
            trials.setdefault(self._execution(values), []).append(trial)
        executions, responses = list(trials), dict[int, Response]()
        for first in range(0, len(executions), MAX_INPUTS):
            reference = self._reference(executions[first : first + MAX_INPUTS])
            timed = []
            for index, execution in enumerate(reference.executions):
                responses |= dict.fromkeys(trials[execution], self._fault_free(reference, index))
                for trial in trials[execution]:
                    if fault := self._timed(faults[trial], reference, index):
                        timed.append((trial, index, fault))
            responses.update(self._inject(reference, timed))
        self.executions += len(faults)
        return [responses[trial] for trial in range(len(faults))]

    def _timed(self, fault: Fault | None, reference: Reference, index: int) -> Fault | None:
        """The fault with its cycle counted from the trigger, unless its time never comes."""
        if fault and fault.phase:
            names, phases = self.experiment.target.phases, reference.phases[index]
            if fault.phase not in names:
                raise unknown("phase", fault.phase, names)
            starts = phases[phases[:, 0] == names.index(fault.phase) + 1, 1]
            if not 1 <= abs(fault.visit) <= len(starts):
                return None
            start = int(starts[fault.visit - (fault.visit > 0)])
            fault = replace(fault, cycle=start + fault.cycle, phase=None)
        return fault if fault and 0 <= fault.cycle < reference.cycles[index] else None

    def _inject(
        self, reference: Reference, timed: list[tuple[int, int, Fault]]
    ) -> Iterator[tuple[int, Response]]:
        for first in range(0, len(timed), _BATCH):
            trials, inputs, faults = zip(*timed[first : first + _BATCH], strict=True)
            injections = injections_of(self.machine, faults, inputs)
            assert self._journal, "a device without one only runs without faults"
            request = repr((faults, inputs, reference.executions))
            seen = self._journal.answer(request, len(faults), partial(self._answer, reference, injections))
            replies = list(Replies(seen.statuses, seen.outputs))
            self.unknown += int(seen.unknown.sum())
            self.followed = int(seen.cycles[seen.unknown].max(initial=self.followed))
            self.statuses.update(status.value for status, _ in replies)
            for trial, reply, cycles in zip(trials, replies, seen.cycles.tolist(), strict=True):
                yield trial, self._response(*reply, cycles)

    def _answer(self, reference: Reference, injections: np.ndarray, rows: np.ndarray) -> Answers:
        seen = inject(self.machine, reference, injections[rows], follow=self._follow, keep_replies=True)
        replies = Replies.of(seen.replies, self.experiment.output_bytes)
        return Answers(replies.statuses, replies.outputs, seen.cycles, seen.unknown)


class Copy(_Injector, OwnDevice):
    def storage(self, scope: str) -> list[Storage]:
        storage = in_scope(self.machine.design, scope)
        return [in_use(self.machine, self._last, each) for each in storage] if self._last else storage

    def profile(self, inputs: Values) -> Profile:
        reference, phases = self._reference([self._execution(inputs)]), dict[str, list[range]]()
        for number, first, end in reference.phases[0].tolist():
            phases.setdefault(self.experiment.target.phases[number - 1], []).append(range(first, end))
        return Profile(self._fault_free(reference, 0), phases, int(reference.cycles[0]))

    def watch(self, inputs: Values, name: str, cycles: range, word: int = 0) -> np.ndarray:
        execution = self._execution(inputs)
        trigger = int(self._reference([execution]).triggers[0])
        shifted = range(trigger + cycles.start, trigger + cycles.stop, cycles.step)
        return watch(self.machine, execution, name, shifted, word)

    def find_bits(self, inputs: Sequence[Values], patterns: np.ndarray, scope: str) -> list[list[Fault]]:
        reference = self._reference([self._execution(each) for each in inputs])
        return find_stored_bits(self.machine, reference, self.storage(scope), patterns)

    def functions(self, inputs: Values, cycles: range) -> list[str]:
        if (elf := self.machine.design.elf) is None:
            raise UsageError("the design has no firmware")
        addresses, lines = self.watch(inputs, RETIRED, cycles).tolist(), SourceLines(elf)
        names = {address: lines.at(address).function for address in set(addresses)}
        return [names[address] for address in addresses]


class VictimDevice(_Injector):
    """It shows public values alone. Attacks get it behind `Device`."""

    def __init__(
        self, experiment: Experiment, attack: FaultAttack, fixed: Values, follow: int, journal: Journal
    ) -> None:
        operation = experiment.operation
        self._fields = operation.inputs + operation.published
        super().__init__(experiment, attack, public_values(fixed, self._fields), follow, journal)
        self._attack, self._fixed = attack, fixed
        has_coins = any(field.role is Role.RANDOM and field.name not in fixed for field in operation.inputs)
        self._repeats = not has_coins and not any(each.randomized for each in experiment.target.protect)

    def _draw(self, given: Values) -> Execution:
        if chosen := sorted(given.keys() - public_values(given, self._fields).keys()):
            raise UsageError(f"an attacker cannot choose the victim's {', '.join(chosen)}")
        return super()._draw({**self._fixed, **given})

    def _execution(self, inputs: Values) -> Execution:
        # Nobody can make a device draw the same randomness twice.
        return super()._execution(inputs) if self._repeats else self._draw(inputs)

    def _response(self, status: Status, outputs: bytes, cycles: int) -> Response:
        response = super()._response(status, outputs, cycles)
        fields = self.experiment.operation.outputs
        if status is not Status.OK:
            return replace(response, beside_alarm=public_values(response.beside_alarm, fields))
        public = public_values(response.outputs, fields)
        return replace(response, outputs=public | self._attack.observed(response.outputs))
