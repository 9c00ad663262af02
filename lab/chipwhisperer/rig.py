"""A scope and a device, connected: brought up step by step, run once, and brought back after a crash."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sidelab.lab.chipwhisperer import clock
from sidelab.lab.chipwhisperer.device import Device, Fitting
from sidelab.lab.chipwhisperer.incidents import AttemptError
from sidelab.lab.chipwhisperer.links import Wiring
from sidelab.lab.chipwhisperer.models import Shot
from sidelab.lab.chipwhisperer.package import SetupError, usb_failures
from sidelab.lab.chipwhisperer.programming import PROGRAMMING_REMEDY, Programmer
from sidelab.lab.chipwhisperer.scope import Scope
from sidelab.lab.design import Execution, Status

_START_TRIES = 3
#: Outputs that fit the serial buffer of any scope, in hex too.
_SHORT_OUTPUT_BYTES = 48


class Reply(NamedTuple):
    status: Status
    outputs: bytes
    #: Whether the scope says that its capture ended well.
    captured: bool


@dataclass
class Rig:
    scope: Scope
    programmer: Programmer
    device: Device
    fitting: Fitting
    bitstream: Callable[[], bytes]
    slack_s: float
    clock_hz: float
    #: The user's choices, if any.
    simpleserial: str | None = None
    baud: float | None = None
    #: Whether the chip has its firmware from the last connection.
    flashed: bool = False

    def __post_init__(self) -> None:
        self.link = self.device.link()

    def bring_up(self, samples_per_cycle: int) -> Iterator[tuple[str, str]]:
        """Yields each step that has succeeded, as `sidelab doctor` names it, with what it found."""
        if self.fitting.board_clock:
            yield self._program()
        self.scope.set_clock(self.clock_hz, samples_per_cycle, self.fitting.board_clock)
        self.clock_hz = self.scope.clock_hz
        yield "clock", f"locked at {self.clock_hz / 1e6:.4g} MHz"
        if not self.fitting.board_clock:
            yield self._program()
        yield "serial link", self._started()

    def _program(self) -> tuple[str, str]:
        fitting, done = self.fitting, "programmed the"
        image, self.flashed = b"" if self.flashed else self.bitstream(), False
        if image or not fitting.chip:
            self.programmer.program(image)
        else:
            done = "kept what is on the"
        if fitting.board_clock:
            self.programmer.start_clock(self.clock_hz)
        elif fitting.quiet:
            self.programmer.stop_clocks()
        self._restart()
        return fitting.image, f"{done} {fitting.board}"

    def _restart(self) -> None:
        if self.fitting.scope_resets:
            self.programmer.pulse_reset()
        if self.fitting.board_clock:
            # A register may be what sends the clock to HS1.
            self.link.configure(self.programmer.handle)
            if self.scope.clock_hz:
                self.scope.lock(external=True)

    def _started(self, tries: int = _START_TRIES) -> str:
        """The answer of a freshly programmed device."""
        try:
            handles = self.scope.handle, self.programmer.handle
            self.link.open(Wiring(*handles, self.clock_hz, self.slack_s, self.simpleserial, self.baud))
            if self.fitting.firmware:
                self.link.send_firmware(self.fitting.firmware)
            return self.link.check()
        except AttemptError as error:
            if tries == 1 and self.programmer.doubt:
                problem = f"{self.programmer.doubt}, and the design does not answer"
                raise SetupError("bitstream", problem, PROGRAMMING_REMEDY) from error
            if tries == 1:
                problem = f"the target does not answer soundly: {error}"
                raise SetupError("serial link", problem, self.link.remedy) from error
        # Flashing is slow and wears a chip out, so it is the last resort.
        (self._restart if self.fitting.chip and tries > 2 else self._program)()
        return self._started(tries - 1)

    def reset(self) -> None:
        """By the reset pin if there is one and that is enough, else by programming the FPGA again."""
        if self.fitting.scope_resets:
            self._restart()
            with contextlib.suppress(AttemptError, SetupError):
                self.link.check()
                return
        self.reprogram()

    def reprogram(self) -> None:
        """A microcontroller is flashed again only if resets do not bring it back."""
        (self._restart if self.fitting.chip else self._program)()
        self._started()

    def run(self, execution: Execution, max_cycles: int, shot: Shot) -> Reply:
        """One execution with the scope armed. `Scope.samples` then gives its trace."""
        self.link.load(execution)
        work_s = max_cycles / self.clock_hz
        recording_s = max(work_s, shot.end / self.scope.rate)
        self.scope.arm(shot, self.link.start_seconds() + recording_s + self.slack_s)
        self.link.start(execution)
        # The samples are read while the reply is on its way. Polling a board's registers would add noise.
        if execution.output_bytes <= _SHORT_OUTPUT_BYTES or not self.link.answers_by_uart:
            captured = self.scope.wait()
            return Reply(*self.link.finish(execution, work_s), captured)
        # The samples can wait in the scope, and a long reply cannot.
        answer = self.link.finish(execution, self.link.start_seconds() + work_s)
        return Reply(*answer, self.scope.wait())

    def run_unarmed(self, execution: Execution, max_cycles: int, recording_s: float = 0.0) -> Reply:
        """It leaves the scope as it is, which may be recording a segment for `recording_s`."""
        self.link.load(execution)
        self.link.start(execution)
        if recording_s and not self.link.answers_by_uart:
            clock.sleep(recording_s)
        wait_s = self.link.start_seconds() + max_cycles / self.clock_hz
        return Reply(*self.link.finish(execution, wait_s), False)

    def close(self) -> None:
        self.scope.close()
        with contextlib.suppress(*usb_failures()):
            self.programmer.close()
