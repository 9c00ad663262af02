"""What a glitch did to an execution, and how the device is brought back afterwards."""

from dataclasses import dataclass
from enum import StrEnum

from sidelab.lab.bench import Outcome
from sidelab.lab.chipwhisperer.glitcher import Glitch, Glitcher
from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident
from sidelab.lab.chipwhisperer.rig import Reply, Rig
from sidelab.lab.design import Execution, Status
from sidelab.lab.errors import SidelabError


class Effect(StrEnum):
    """The fault classes as far as a board shows them. The values are keys of `result.json`."""

    MASKED = "masked"
    SDC = "SDC"
    DETECTED = "detected"
    UT = "UT"
    H = "H"


def hang_budget(golden_cycles: int, last_pulse: int) -> int:
    """As in a simulated fault campaign, twice the golden run's time is a hang."""
    return max(2 * golden_cycles, last_pulse) + 1000


@dataclass(frozen=True)
class GlitchTrial:
    """One execution, with the outcome of its golden run and the cycles after which it has hung."""

    rig: Rig
    execution: Execution
    golden: Outcome
    budget: int

    def inject(self, glitcher: Glitcher, glitch: Glitch, retries: int) -> tuple[Effect, bytes, bool]:
        """The effect, the outputs, and whether only the next execution showed it. Leaves the device sound."""
        reply, delayed = self._fire(glitcher, glitch, retries), False
        if self._classify(reply) is Effect.MASKED:
            # Damage that only the next execution shows would pass for the next glitch's.
            reply, delayed = self._run_unglitched(), True
        if (effect := self._classify(reply)) is not Effect.MASKED:
            self._restore(crashed=effect in (Effect.UT, Effect.H))
        return effect, reply.outputs if reply else b"", delayed and effect is not Effect.MASKED

    def _classify(self, reply: Reply | None) -> Effect:
        if reply is None:
            return Effect.H
        if (reply.status, reply.outputs) == (self.golden.status, self.golden.outputs):
            return Effect.MASKED
        return {Status.OK: Effect.SDC, Status.TRAP: Effect.UT}.get(reply.status, Effect.DETECTED)

    def _fire(self, glitcher: Glitcher, glitch: Glitch, retries: int) -> Reply | None:
        """A scope that misses the trigger sends no glitch, which must not pass for one without effect."""
        for _ in range(retries + 1):
            reply = glitcher.fire(glitch, self.execution, self.budget)
            if reply is None or reply.captured or self._classify(reply) is not Effect.MASKED:
                return reply
        raise SidelabError(
            f"the scope missed the trigger {retries + 1} times in a row. {Incident.MISSED_TRIGGER.remedy}"
        )

    def _run_unglitched(self) -> Reply | None:
        try:
            return self.rig.run_unarmed(self.execution, self.budget)
        except AttemptError:
            return None

    def _restore(self, crashed: bool) -> None:
        """A glitch can damage the firmware or the FPGA's configuration, which would pass for later faults."""
        for recover in (self.rig.reset if crashed else self.rig.link.forget, self.rig.reprogram):
            recover()
            if self._classify(self._run_unglitched()) is Effect.MASKED:
                return
        raise SidelabError(
            "the target gives wrong outputs even after programming; switch it off and on, and resume"
        )
