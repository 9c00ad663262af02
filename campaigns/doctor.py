"""Checks a ChipWhisperer bench step by step, and says what to do about the first step that fails."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from sidelab.campaigns.core.experiment import Experiment, target_for
from sidelab.campaigns.core.report import Report, Result, Table
from sidelab.campaigns.doctor_timing import timing_checks
from sidelab.lab.bench import Bench, as_bench
from sidelab.lab.chipwhisperer.bench import ChipWhispererBench, disconnect
from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident
from sidelab.lab.chipwhisperer.microcontrollers import CHIPS
from sidelab.lab.chipwhisperer.models import Shot
from sidelab.lab.chipwhisperer.package import (
    SetupError,
    chipwhisperer,
    firmware_failure,
    old_firmware,
    usb_failures,
)
from sidelab.lab.chipwhisperer.recorder import matches
from sidelab.lab.chipwhisperer.rig import Rig
from sidelab.lab.errors import SidelabError, UsageError, with_flags
from sidelab.targets.boards import NAMES
from sidelab.targets.target import Target

CHECKS = (
    "driver",
    "permissions",
    "scope",
    "clock",
    "bitstream",
    "serial link",
    "trigger",
    "late window",
    "lag",
)
_TRIGGER_TRIES = 3
_SHOT_SAMPLES = 64


def doctor(
    target: str | Target | None = None,
    *,
    settings: Mapping[str, object] | None = None,
    protect: Iterable[str] = (),
    bench: Bench | str = "chipwhisperer",
) -> "DoctorResult":
    """Checks a ChipWhisperer bench step by step, and says what to do about the first step that fails.

    Parameters
    ----------
    target : str or Target, optional
        The board is programmed with it, and runs its first operation. By default `ecc`, and on a
        microcontroller `aes`.
    settings : mapping, optional
        The target's settings, by name.
    protect : str or iterable of str, optional
        Countermeasures to stack.
    bench : Bench or str
        A ChipWhisperer or a virtual scope; `open_bench` names the board.

    Returns
    -------
    DoctorResult
        With `ok`, the checks that `passed`, and the `failure`. A failed check raises nothing.

    Examples
    --------
    >>> import sidelab as sl
    >>> sl.doctor("ecc", settings={"scalar_bits": 16}, bench="virtual-husky").ok
    True
    """
    bench = as_bench(bench)
    if not isinstance(bench, ChipWhispererBench):
        raise UsageError(
            f"the bench {bench.name} has no equipment to check; use chipwhisperer or a virtual scope"
        )
    target = target or ("aes" if bench.board in CHIPS else "ecc")
    device = target_for(target, {"settings": settings or {}, "protect": protect, "bench": bench})
    experiment = Experiment(device, device.operation().name, seed=0, bench=bench)
    passed: dict[str, str] = {}
    checks = tuple(check.replace("bitstream", getattr(device, "image", "bitstream")) for check in CHECKS)
    try:
        passed.update(_checks(bench, experiment))
    except _failures() as error:
        following = next(check for check in checks if check not in passed)
        failure = error if isinstance(error, SetupError) else SetupError(following, str(error), "")
        if not isinstance(error, SidelabError) and isinstance(error, firmware_failure()):
            failure = old_firmware(error)
        passed.pop(failure.check, None)
        return DoctorResult(passed, failure, checks)
    finally:
        disconnect()
    return DoctorResult(passed, None, checks)


def _failures() -> tuple[type[Exception], ...]:
    try:
        return SidelabError, firmware_failure(), *usb_failures()
    except SetupError:
        return (SidelabError,)


def _checks(bench: ChipWhispererBench, experiment: Experiment) -> Iterator[tuple[str, str]]:
    chipwhisperer()
    yield "driver", f"chipwhisperer {version('chipwhisperer')}"
    # An earlier campaign of this process may still hold the scope.
    disconnect()
    scope = bench.open_scope(None)
    try:
        yield "permissions", "the scope opens"
        yield "scope", scope.title
        if bench.board is None and not bench.virtual and experiment.target.device is None:
            scope.set_clock(bench.clock or experiment.target.design.clock_hz, bench.samples_per_cycle, False)
            yield "clock", "locked"
            raise SetupError("bitstream", "no board is named", f"Add `board=`, one of {', '.join(NAMES)}.")
    finally:
        scope.close()
    yield from bench.bring_up(experiment.target.design)
    with bench.connected(experiment.target.design) as rig:
        high = _trigger_samples(rig, experiment)
    yield "trigger", f"high for {high:,} samples" if high else "rises"
    yield from timing_checks(bench, experiment, high // bench.samples_per_cycle)


def _trigger_samples(rig: Rig, experiment: Experiment) -> int:
    execution = experiment.execution(0)
    shot, expected = Shot(0, _SHOT_SAMPLES, rig.scope.model.bits), rig.device.expected(execution)
    # A scope misses a trigger now and then.
    for _ in range(_TRIGGER_TRIES):
        try:
            reply = rig.run(execution, experiment.operation.max_cycles, shot)
        except AttemptError as error:
            raise SetupError(
                "serial link", f"an operation failed: {error}", f"{error.incident.remedy}."
            ) from error
        if expected is not None and not matches(reply, expected):
            raise SetupError(
                rig.fitting.image, "the target's output is wrong", f"{Incident.WRONG_OUTPUT.remedy}."
            )
        if reply.captured:
            return rig.scope.trigger_samples()
    raise SetupError(
        "trigger", "the operation runs, but the scope sees no trigger", f"{Incident.MISSED_TRIGGER.remedy}."
    )


@dataclass(frozen=True)
class DoctorResult(Result):
    #: What each successful check found.
    passed: Mapping[str, str]
    failure: SetupError | None
    checks: tuple[str, ...] = CHECKS

    @property
    def ok(self) -> bool:
        return self.failure is None

    def _rows(self) -> list[tuple[str, str, str]]:
        rows = dict.fromkeys(self.checks, ("not checked", ""))
        rows |= {check: ("ok", found) for check, found in self.passed.items()}
        rows |= {self.failure.check: ("failed", with_flags(self.failure.problem))} if self.failure else {}
        return [(check, *row) for check, row in rows.items()]

    def values(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "checks": [dict(zip(("name", "status", "detail"), row, strict=True)) for row in self._rows()],
            "failed": self.failure and self.failure.check,
            "remedy": self.failure and with_flags(self.failure.remedy or self.failure.problem),
        }

    def report(self) -> Report:
        failure = self.failure
        verdict = f"The {failure.check} check failed: {failure}".strip() if failure else "The bench is ready."
        checks = Table("Checks", self._rows(), ("Check", "Status", "Found"))
        return Report("Bench check", with_flags(verdict), [checks])
