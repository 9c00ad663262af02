"""A finished bitstream as a target. See docs/hardware-bitstreams.md."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from sidelab.gateware.boards import BOARDS
from sidelab.lab.chipwhisperer.bench import read_image
from sidelab.lab.chipwhisperer.device import Fitting
from sidelab.lab.chipwhisperer.links import Link
from sidelab.lab.chipwhisperer.microcontrollers import CHIPS
from sidelab.lab.chipwhisperer.package import chipwhisperer
from sidelab.lab.chipwhisperer.register_links import RegisterLink, WrappedRegisterLink
from sidelab.lab.chipwhisperer.user_links import BAUD_RANGE
from sidelab.lab.design import Design
from sidelab.lab.errors import UsageError
from sidelab.targets.boards import board_named
from sidelab.targets.boards.device import TargetDevice
from sidelab.targets.own.toml_tables import Section
from sidelab.targets.programmed import COMMON_KEYS, SERIAL_KEYS, SIMPLESERIAL, ProgrammedTarget
from sidelab.targets.target import Recipe, Setting

_REGISTERS, _WRAPPED = "cw305-registers", "ss2-registers"
_KEYS = (*COMMON_KEYS, "package_file", "clock_source", "reset", "boards")
_REGISTER_KEYS = ("start", "busy", "setup", "identity", "bytecount_bits")
_OWN_KEYS = {
    **dict.fromkeys(SIMPLESERIAL, SERIAL_KEYS),
    _REGISTERS: (*_REGISTER_KEYS, "usb_trigger"),
    _WRAPPED: (*_REGISTER_KEYS, "baud"),
}
_LAST_REGISTER = 1 << 20


class BitstreamTarget(ProgrammedTarget):
    kind = image = "bitstream"
    summary = "A bitstream of your own."
    bitstream: ClassVar[Mapping[str, Any]]

    def __init__(self, settings: Mapping[str, object] | None = None, protect: Iterable[str] = ()) -> None:
        if boards := self._by_board():
            chosen = Setting("board", next(iter(boards)), "the FPGA board", tuple(boards))
            self.settings = (*type(self).settings, chosen)  # type: ignore[misc]
        super().__init__(settings, protect)

    def _by_board(self) -> Mapping[str, Any]:
        """What differs between the boards of a design that has several."""
        boards = Section(self.place("[bitstream]"), self.bitstream).get("boards", dict, {})
        return Section(self.place("[bitstream.boards]"), boards, BOARDS).entries

    @cached_property
    def table(self) -> Section:  # type: ignore[override]
        place, entries = self.place("[bitstream]"), self.bitstream
        if boards := self._by_board():
            name = self.values["board"]
            own = Section(self.place(f"[bitstream.boards.{name}]"), boards[name])
            entries = {**entries, **own.entries, "board": name}
        protocol = Section(place, entries).choice("protocol", _OWN_KEYS)
        return Section(place, entries, (*_KEYS, *_OWN_KEYS[protocol]))

    @cached_property
    def device(self) -> "BitstreamDevice":
        return BitstreamDevice(self)

    def base_recipe(self) -> Recipe:
        self.device.fitting(None)
        return super().base_recipe()

    @property
    def count_bits(self) -> int:
        """The package's default for the board."""
        usual = 8 if self.protocol == _WRAPPED else 0 if self.table.get("board", str) == "cw340" else 7
        return self.table.number("bytecount_bits", 0, 16, usual)

    def field_keys(self, side: str) -> Iterable[str]:
        return super().field_keys(side) if self.protocol in SIMPLESERIAL else ["register"]

    def longest_field(self, side: str) -> int:
        # Without such bits, a register is just the address of a field's first byte.
        return super().longest_field(side) if self.protocol in SIMPLESERIAL else 1 << (self.count_bits or 16)


@dataclass(frozen=True)
class BitstreamDevice(TargetDevice):
    target: BitstreamTarget

    def link(self) -> Link:
        target, table = self.target, self.target.table
        if target.protocol in SIMPLESERIAL:
            return target.serial_link()
        inputs, outputs = (
            [replace(way, register=own.number("register", 0, _LAST_REGISTER)) for _, way, own in side]
            for side in target.sides.values()
        )
        start = table.number("start", 0, _LAST_REGISTER)
        registers = start, table.number("busy", 0, _LAST_REGISTER, start)
        common = inputs, outputs, *registers, self._bytes("setup"), self._bytes("identity"), target.count_bits
        if target.protocol == _WRAPPED:
            return WrappedRegisterLink(*common, baud=table.number("baud", *BAUD_RANGE, None))
        return RegisterLink(*common, usb_trigger=table.get("usb_trigger", bool, False))

    def _bytes(self, key: str) -> Sequence[tuple[int, bytes]]:
        table = self.target.table
        rows = [
            Section(f"{table.place} {key}", row, ("register", "value")) for row in table.get(key, list, [])
        ]
        return [
            (row.number("register", 0, _LAST_REGISTER), bytes([row.number("value", 0, 255)])) for row in rows
        ]

    def fitting(self, board: str | None) -> Fitting:
        table = self.target.table
        stated = table.choice("board", BOARDS)
        if board in CHIPS:
            raise UsageError(f"{self.target.name} is a bitstream, and the {board} is no FPGA board")
        name = stated if board in (None, "sim") else board_named(str(board)).name
        if name != stated and "boards" in table.entries:
            raise UsageError(f"{self.target.name} is set for the {stated}, and `board=` is {name}")
        own_clock = table.choice("clock_source", ("scope", "board"), "scope") == "board"
        if name.startswith("cw312") and (own_clock or self.target.protocol == _REGISTERS):
            table.fail(
                f"the {name} has no USB port of its own, and so no PLL, and its registers take the "
                f"protocol {_WRAPPED}"
            )
        if table.get("usb_trigger", bool, False) and not name.startswith("cw305"):
            table.fail(f"only the CW305 has the pin usb_trigger, not the {name}")
        resets = table.get("reset", bool, False)
        if resets and not BOARDS[name].scope_resets:
            table.fail(f"the scope's nRST does not reach the design on the {name}")
        return Fitting(name, resets, board_clock=own_clock)

    def bitstream(self, board: str, clock_hz: float) -> bytes:
        target = self.target
        if target.file is not None:
            return read_image(target.file, "bitstream")
        if (name := target.table.get("package_file", str, None)) is None:
            target.table.fail("name the bitstream with the key file, or with `bitstream=`")
        return read_image(Path(chipwhisperer().__file__).parent / "hardware/firmware" / name, "bitstream")

    def simulated(self, board: str) -> Design:
        raise UsageError(
            f"{self.target.name} is a bitstream, which cannot be simulated; use `bench=` chipwhisperer"
        )
