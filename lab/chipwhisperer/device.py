"""What the bench must know about a device beyond its netlist. Targets provide it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from sidelab.lab.design import Design, Execution, Status

if TYPE_CHECKING:
    from sidelab.lab.chipwhisperer.links import Link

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
        """Builds it if need be."""

    def simulated(self, board: str) -> Design:
        """For a virtual scope: a design with the ports `uart_rx`, `uart_tx` and `trigger`."""
