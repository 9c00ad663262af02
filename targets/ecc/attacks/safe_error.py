"""Yen and Joye's safe-error attack: a fault in an addition shows in the result only if the sum is used."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from sidelab.lab.design import Status
from sidelab.lab.faults.models import Fault
from sidelab.targets.ecc.attacks.long_term_key import LATEST_START, ScalarAttack
from sidelab.targets.ecc.protections import CORE
from sidelab.targets.fault_attacks import Device, FaultAttack, OwnDevice, Response
from sidelab.targets.fields import Values

#: The iterations, of each value of the bit, on which the search tries a fault.
_TRIALS = 2


class SafeError(ScalarAttack, FaultAttack):
    name = "safe-error"
    opened_by = "always-add"
    summary = (
        "one fault in each addition of always-add: the result stays right where the addition was a dummy"
    )

    def search(self, own: OwnDevice, rng: np.random.Generator) -> list[Fault]:
        """Faults in a multiplier's registers that spoil the result for a 1, and never for a 0."""
        if not self.loop.regular or self.loop.algorithm == "eac":
            return []
        k = (self.target.scalar_limit - 1) // 3  # alternating bits
        inputs = {self.loop.secret: max(k, 1), **self._generator()}
        span = own.profile(inputs).phases[self.loop.phase][0]
        start = int(np.argmax(own.watch(inputs, f"{CORE}.running", span[:LATEST_START])))

        bits = f"{k + self.target.least_blinding:0{self.loop.bits}b}"
        later = range(len(bits) - 1, bits.find("1"), -1)
        trials = [
            place for bit in "01" for place in [place for place in later if bits[place] == bit][:_TRIALS]
        ]
        candidates = [
            Fault(
                start + self._injection_cycles[0],
                storage.name,
                storage.bits[len(storage.bits) // 2],
                phase=self.loop.phase,
            )
            for storage in own.storage(f"{CORE}.mul0_*")
            if not storage.is_memory
        ]
        faults = [self._moved(fault, place) for fault in candidates for place in trials]
        clean, *responses = own.run([None, *faults], inputs)
        shown = np.array([_differs(response, clean) for response in responses], bool).reshape(
            len(candidates), len(trials)
        )
        expected = [bits[place] == "1" for place in trials]
        found = [fault for fault, row in zip(candidates, shown, strict=True) if row.tolist() == expected]
        # The widest registers hold data, which no value masks.
        return sorted(found, key=lambda fault: -fault.bit)

    def exploit(self, victim: Device, faults: Sequence[Fault], rng: np.random.Generator) -> Values | None:
        """An alarm or a refusal tells as much as a wrong result."""
        each = [self._moved(faults[0], place) for place in range(self.loop.bits)]
        clean, *responses = victim.run([None, *each], self._generator())
        seen = int("".join("01"[_differs(response, clean)] for response in responses), 2)
        # The first 1 gives P itself and discards its sum too, so it is somewhere above those that showed.
        candidates = (seen | 1 << place for place in range(seen.bit_length(), self.loop.bits))
        return self._first_match(candidates, [victim.known[name] for name in self.published])

    def verify(self, secret: Values, victim: Device) -> bool:
        return self._matches(secret[self.loop.secret], (victim.known[name] for name in self.published))

    def _generator(self) -> Values:
        return dict(zip(self.loop.coordinates, self.loop.group.generator, strict=True))

    def _moved(self, fault: Fault, iteration: int) -> Fault:
        return replace(
            fault, cycle=fault.cycle - self._injection_cycles[0] + self._injection_cycles[iteration]
        )

    @cached_property
    def _injection_cycles(self) -> list[int]:
        """For each iteration, the middle of the first product of its addition, or of a ladder's step."""
        model, rehearsal = self.target.model, self._timing()
        sums = (model.add, model.ladder and model.ladder.step)
        cycles: list[int] = []
        while len(cycles) < self.loop.bits:
            launches = (i.cycle for i in rehearsal.issues if i.unit == "mul0" and i.formula in sums)
            cycles += [cycle + self.target.config.latency("mul0") // 2 for cycle in sorted(launches)[:1]]
            rehearsal = rehearsal.after(1)
        return cycles


def _differs(response: Response, clean: Response) -> bool:
    return response.status is not Status.OK or response.outputs != clean.outputs
