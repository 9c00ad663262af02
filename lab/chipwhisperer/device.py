"""What the bench must know about a device beyond its netlist. Targets provide it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from sidelab.lab.chipwhisperer.microcontrollers import CHIPS, Chip
from sidelab.lab.design import Design, Execution, Status

if TYPE_CHECKING:
    from sidelab.lab.chipwhisperer.links import Link
    from sidelab.lab.chipwhisperer.user_links import SimpleSerialLink

#: What the loader in firmware/boot waits for.
LOADER_GREETING = 0xB7
#: The codes of status_t in the SoC's firmware.
STATUS_CODES = {0: Status.OK, 16: Status.REJECTED, 17: Status.ALARM, 18: Status.TRAP}


@dataclass(frozen=True)
class Firmware:
    """What a board's loader is to receive."""

    image: bytes
    #: The four bytes with which the right bitstream's loader answers.
    gateware_identifier: bytes


@dataclass(frozen=True)
class Fitting:
    """The device on one board."""

    board: str
    #: Whether the scope's nRST resets the design. Otherwise the FPGA is programmed again.
    scope_resets: bool
    firmware: Firmware | None = None
    #: Whether the board's own PLL makes the clock, and the scope follows it on HS1.
    board_clock: bool = False
    #: Whether the design is known to need none of the board's own clocks, which only add noise.
    quiet: bool = False

    @property
    def chip(self) -> Chip | None:
        """None on an FPGA board."""
        return CHIPS.get(self.board)

    @property
    def image(self) -> str:
        """What the board is programmed with."""
        return "firmware" if self.chip else "bitstream"


class StandIn(NamedTuple):
    """A program on the simulated SoC, which does a microcontroller's work under a virtual scope."""

    design: Design
    max_cycles: int
    #: It has the commands that the microcontroller knows.
    link: "SimpleSerialLink"
    #: From the described inputs to the program's, and from the program's outputs to the described ones.
    execution: Callable[[bytes], Execution]
    outputs: Callable[[bytes], bytes]


class Device(Protocol):
    @property
    def design(self) -> Design: ...

    @property
    def randomizers(self) -> tuple[str, ...]:
        """The protections that make two executions on equal inputs differ."""

    def expected(self, execution: Execution) -> tuple[Status, bytes] | None:
        """What the reference model answers, if there is one."""

    def link(self) -> "Link":
        """A new connection in the device's protocol."""

    def fitting(self, board: str | None) -> Fitting: ...

    def bitstream(self, board: str, clock_hz: float) -> bytes:
        """Builds it if need be. For a microcontroller it is Intel hex, or empty to keep what the chip has."""

    def stand_in(self) -> StandIn:
        """For a virtual scope, if the device is a microcontroller."""

    def simulated(self, board: str) -> Design:
        """For a virtual scope: a design with the ports `uart_rx`, `uart_tx` and `trigger`."""
