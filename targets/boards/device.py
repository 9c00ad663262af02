"""A target as a bench with a real scope needs it: its answers, its protocol and its bitstream."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from sidelab.gateware.memory_map import BAUD_RATE, CLOCK_HZ
from sidelab.lab.chipwhisperer.device import Device, Fitting, StandIn
from sidelab.lab.chipwhisperer.links import Link, SocLink
from sidelab.lab.chipwhisperer.microcontrollers import CHIPS
from sidelab.lab.chipwhisperer.package import SetupError
from sidelab.lab.design import Design, Execution, Status
from sidelab.lab.errors import UsageError
from sidelab.targets.boards import NAMES, board_named
from sidelab.targets.fields import pack_fields, unpack_fields
from sidelab.targets.soc import SocTarget
from sidelab.targets.target import Target

if TYPE_CHECKING:
    from sidelab.targets.boards.build import BoardDesign


def fitted(target: Target, board: str | None, given: set[str]) -> Target:
    """`target`, with the board's values for the settings that are not among `given`.

    On a microcontroller, its `stock_firmware` takes its place if it has any.
    """
    if board is None or board == "sim":
        return target
    defaults: dict[str, int | str] = {"board": board} if target.device else {}
    if board not in CHIPS:
        defaults |= board_named(board).settings
    elif stock := getattr(target, "stock_firmware", None):
        return stock()
    changed = {name: value for name, value in defaults.items() if name in target.values.keys() - given}
    if all(target.values[name] == value for name, value in changed.items()):
        return target
    return type(target)(target.values | changed, [protection.name for protection in target.protect])


def device_of(target: Target) -> Device:
    return target.device or TargetDevice(target)


@dataclass(frozen=True)
class TargetDevice:
    """A target on sidelab's SoC."""

    target: Target

    @property
    def design(self) -> Design:
        return self.target.design

    @property
    def randomizers(self) -> tuple[str, ...]:
        return tuple(protection.name for protection in self.target.protect if protection.randomized)

    def expected(self, execution: Execution) -> tuple[Status, bytes] | None:
        return _expected(self.target, execution.operation, execution.inputs)

    def link(self) -> Link:
        if isinstance(self.target, SocTarget):
            return self.target.link()
        return SocLink(self.design.identifier, CLOCK_HZ / BAUD_RATE)

    def fitting(self, board: str | None) -> Fitting:
        if board is None:
            raise UsageError(f"name the board with `board=`: {', '.join(NAMES)}")
        if board == "sim":
            return Fitting(board, scope_resets=True)
        on_board = _on_board(self.target, board)
        return Fitting(board, on_board.board.scope_resets, on_board.firmware, quiet=True)

    def bitstream(self, board: str, clock_hz: float) -> bytes:
        if routed := _on_board(self.target, board).routed(clock_hz):
            return routed.bitstream
        raise SetupError(
            "bitstream",
            f"a bitstream for the {board} takes Vivado, which is not on the PATH",
            f"Run `sidelab build` with --board {board} and the same --set and --protect, "
            "build that project where Vivado is, and give its top.bit as --bitstream.",
        )

    def stand_in(self) -> StandIn:
        raise NotImplementedError

    def simulated(self, board: str) -> Design:
        if board != "sim":
            return _on_board(self.target, board).for_simulation
        if not self.design.identifier:
            raise UsageError(f"{self.target.name} has no UART for a virtual scope to reach; use `bench=` sim")
        return self.design


@lru_cache(maxsize=4)
def _on_board(target: Target, board: str) -> "BoardDesign":
    from sidelab.targets.boards.build import BoardDesign  # only a board needs its tools

    return BoardDesign.of(target, board)


# Stitching and retries ask again and again.
@lru_cache(maxsize=4)
def _expected(target: Target, number: int, inputs: bytes) -> tuple[Status, bytes] | None:
    operation = target.operations[number]
    if operation.reference is None:
        return None
    outputs = operation.reference(unpack_fields(operation.inputs, inputs))
    return (Status.REJECTED, b"") if outputs is None else (Status.OK, pack_fields(operation.outputs, outputs))
