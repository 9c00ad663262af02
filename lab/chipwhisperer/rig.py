"""A scope and a device, connected: brought up step by step, run once, and brought back after a crash."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from sidelab.lab.chipwhisperer.device import Device, Fitting
from sidelab.lab.chipwhisperer.incidents import AttemptError
from sidelab.lab.chipwhisperer.links import SERIAL_REMEDY, Wiring
from sidelab.lab.chipwhisperer.models import Shot
from sidelab.lab.chipwhisperer.package import SetupError, usb_failures
from sidelab.lab.chipwhisperer.programming import Programmer
from sidelab.lab.chipwhisperer.scope import Scope
from sidelab.lab.design import Execution, Status

_START_TRIES = 3


class Reply(NamedTuple):
    status: Status
    outputs: bytes
    #: Whether the scope says that its capture ended well.
    captured: bool


class Rig:
    def __init__(
        self,
        scope: Scope,
        programmer: Programmer,
        device: Device,
        fitting: Fitting,
        bitstream: Callable[[], bytes],
        slack_s: float,
    ) -> None:
        self.scope, self.programmer, self.device, self.fitting = scope, programmer, device, fitting
        self.link = device.link()
        self._bitstream, self._slack_s = bitstream, slack_s
        self._clock_hz = 0.0

    def bring_up(self, clock_hz: float, samples_per_cycle: int) -> Iterator[tuple[str, str]]:
        """Yields each step that has succeeded, as `sidelab doctor` names it, with what it found."""
        self._clock_hz = clock_hz
        steps: list[Callable[[], tuple[str, str]]] = [
            partial(self._set_clock, samples_per_cycle),
            self._program,
        ]
        for step in steps[::-1] if self.fitting.board_clock else steps:
            yield step()
        yield "serial link", self._started()

    def _set_clock(self, samples_per_cycle: int) -> tuple[str, str]:
        self.scope.set_clock(self._clock_hz, samples_per_cycle, self.fitting.board_clock)
        return "clock", f"locked at {self._clock_hz / 1e6:.4g} MHz"

    def _program(self) -> tuple[str, str]:
        self.programmer.program(self._bitstream())
        if self.fitting.board_clock:
            self.programmer.start_clock(self._clock_hz)
            if self.scope.clock_hz:
                self.scope.lock(external=True)
        if self.fitting.scope_resets:
            self.programmer.pulse_reset()
        return "bitstream", f"programmed the {self.fitting.board}"

    def _started(self) -> str:
        """The answer of a freshly programmed device."""
        for tries_left in reversed(range(_START_TRIES)):
            try:
                self.link.open(
                    Wiring(self.scope.handle, self.programmer.handle, self._clock_hz, self._slack_s)
                )
                if self.fitting.firmware:
                    self.link.send_firmware(self.fitting.firmware)
                return self.link.check()
            except AttemptError as error:
                if not tries_left:
                    raise SetupError(
                        "serial link", f"the target does not answer soundly: {error}", SERIAL_REMEDY
                    ) from error
                self._program()
        raise AssertionError

    def reset(self) -> None:
        """By the reset pin if there is one and that is enough, else by programming the FPGA again."""
        if self.fitting.scope_resets:
            self.programmer.pulse_reset()
            with contextlib.suppress(AttemptError, SetupError):
                self.link.check()
                return
        self.reprogram()

    def reprogram(self) -> None:
        self._program()
        self._started()

    def run(self, execution: Execution, max_cycles: int, shot: Shot) -> Reply:
        """One execution with the scope armed. `Scope.samples` then gives its trace."""
        self.link.load(execution)
        work_s = max_cycles / self._clock_hz
        recording_s = max(work_s, shot.end / self.scope.rate)
        self.scope.arm(shot, self.link.start_seconds() + recording_s + self._slack_s)
        self.link.start(execution)
        captured = self.scope.wait()
        return Reply(*self.link.finish(execution, work_s), captured)

    def run_unarmed(self, execution: Execution, max_cycles: int) -> Reply:
        self.link.load(execution)
        self.link.start(execution)
        wait_s = self.link.start_seconds() + max_cycles / self._clock_hz
        return Reply(*self.link.finish(execution, wait_s), False)

    def close(self) -> None:
        self.scope.close()
        with contextlib.suppress(*usb_failures()):
            self.programmer.close()
