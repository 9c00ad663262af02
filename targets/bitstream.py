"""A user's finished bitstream as a target. See docs/hardware-bitstreams.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from sidelab.gateware.boards import BOARDS
from sidelab.gateware.memory_map import CLOCK_HZ
from sidelab.lab.chipwhisperer.bench import read_bitstream
from sidelab.lab.chipwhisperer.device import Fitting
from sidelab.lab.chipwhisperer.links import Link
from sidelab.lab.chipwhisperer.user_links import RegisterLink, SimpleSerialLink, Transfer
from sidelab.lab.design import Bitstream, Design
from sidelab.lab.errors import UsageError
from sidelab.lab.support.cache import digest
from sidelab.targets.attacks.aes import encrypted
from sidelab.targets.boards import board_named
from sidelab.targets.boards.device import TargetDevice
from sidelab.targets.fields import Bytes, Field, Role, Values
from sidelab.targets.own.base import DescribedTarget
from sidelab.targets.own.toml_tables import IDENTIFIER, Section
from sidelab.targets.target import Operation, Recipe

_BAUD_RATES = {"simpleserial-1.1": 38_400, "simpleserial-2.1": 230_400}
_REGISTERS = "cw305-registers"
_KEYS = ("file", "board", "protocol", "clock_hz", "clock_source", "reset", "max_cycles", "reference")
_SERIAL_KEYS, _REGISTER_KEYS = ("baud",), ("start", "busy", "setup", "bytecount_bits")
_LONGEST_FIELD = 249


class BitstreamTarget(DescribedTarget):
    """Subclass it in Python to give a `reference` of your own."""

    summary = "A bitstream of your own."
    bitstream: ClassVar[Mapping[str, Any]]
    #: By name, in the order in which they are sent or received.
    inputs: ClassVar[Mapping[str, Any]]
    outputs: ClassVar[Mapping[str, Any]]

    @cached_property
    def table(self) -> Section:
        protocol = Section(self.place("[bitstream]"), self.bitstream).choice(
            "protocol", [*_BAUD_RATES, _REGISTERS]
        )
        own = _REGISTER_KEYS if protocol == _REGISTERS else _SERIAL_KEYS
        return Section(self.place("[bitstream]"), self.bitstream, (*_KEYS, *own))

    @property
    def protocol(self) -> str:
        return self.table.get("protocol", str)

    @cached_property
    def device(self) -> "BitstreamDevice":
        return BitstreamDevice(self)

    def base_recipe(self) -> Recipe:
        # Every mistake in the tables shows when the target is loaded, before a scope is touched.
        self.device.link()
        self.device.fitting(None)
        return Recipe()

    def define_operations(self) -> tuple[Operation, ...]:
        inputs, outputs = (tuple(field for field, _ in self.side(name)) for name in ("inputs", "outputs"))
        (operation,) = self.one_operation("run", inputs, outputs, self.max_cycles)
        if self.table.choice("reference", ["aes"], None) is None:
            return (operation,)
        sizes = {field.name: field.encoding.size for field in inputs + outputs}
        if (
            sizes.keys() != {"key", "plaintext", "ciphertext"}
            or sizes["key"] not in (16, 24, 32)
            or {sizes["plaintext"], sizes["ciphertext"]} != {16}
        ):
            self.table.fail(
                "the reference aes needs the inputs key and plaintext and the output ciphertext, "
                "of AES's sizes"
            )
        return (Operation("encrypt", inputs, outputs, _aes, self.max_cycles),)

    @property
    def max_cycles(self) -> int:
        return self.table.number("max_cycles", 1, 1 << 31, 1_000_000)

    def build(self) -> Design:
        checksum = digest(read_bitstream(self.file)) if self.file else ""
        clock_hz = self.table.number("clock_hz", 100_000, 250_000_000, CLOCK_HZ)
        return Bitstream(checksum=checksum, clock_hz=clock_hz)

    @property
    def file(self) -> Path | None:
        return next(iter(self.table.paths("file", self.folder)), None)

    def side(self, name: str) -> list[tuple[Field, Transfer]]:
        """The fields of `inputs` or `outputs`, each with its way to or from the device."""
        tables = Section(self.place(f"[{name}]"), getattr(self, name))
        if not tables.entries:
            tables.fail("it needs at least one field")
        fields, offset = [], 0
        for title, entries in tables.entries.items():
            if not IDENTIFIER.fullmatch(title):
                tables.fail(f"{title!r} is not a name of letters, digits and underscores")
            by_register = self.protocol == _REGISTERS
            ways = ["register"] if by_register else ["command", "subcommand"] if name == "inputs" else []
            table = Section(self.place(f"[{name}.{title}]"), entries, ["bytes", "role", "reversed", *ways])
            longest = 1 << self.table.number("bytecount_bits", 1, 16, 7) if by_register else _LONGEST_FIELD
            size = table.number("bytes", 1, longest if by_register or name == "inputs" else 1 << 16)
            address = table.number("register", 0, 1 << 20) if by_register else _command(table) if ways else 0
            field = Field(title, Bytes(size), Role(table.choice("role", map(str, Role), "public")))
            subcommand, backwards = table.number("subcommand", 0, 255, 0), table.get("reversed", bool, False)
            fields.append((field, Transfer(offset, size, address, subcommand, backwards)))
            offset += field.padded_size
        return fields


def described_bitstream(path: Path, tables: Mapping[str, Any]) -> type[BitstreamTarget]:
    whole = Section(path.name, tables, ("bitstream", "inputs", "outputs", "summary"))
    members = {name: whole.get(name, dict) for name in ("bitstream", "inputs", "outputs")}
    return type(
        "Described", (BitstreamTarget,), members | {"summary": whole.get("summary", str, "a bitstream")}
    )


def _command(table: Section) -> int:
    written = table.entries.get("command")
    if isinstance(written, str) and len(written) == 1 and written.isascii():
        return ord(written)
    if type(written) is not int or not 1 <= written <= 255:
        table.fail(f"command must be one letter in quotes or a number from 1 to 255, not {written!r}")
    return written


def _aes(inputs: Values) -> Values:
    return {"ciphertext": encrypted(inputs["key"], inputs["plaintext"])}


@dataclass(frozen=True)
class BitstreamDevice(TargetDevice):
    target: BitstreamTarget

    def link(self) -> Link:
        target, table = self.target, self.target.table
        inputs, outputs = ([transfer for _, transfer in target.side(name)] for name in ("inputs", "outputs"))
        if target.protocol != _REGISTERS:
            baud = table.number("baud", 300, 3_000_000, _BAUD_RATES[target.protocol])
            return SimpleSerialLink(inputs, outputs, int(target.protocol[-3]), baud, target.max_cycles)
        start = table.number("start", 0, 1 << 20)
        busy, count_bits = table.number("busy", 0, 1 << 20, start), table.number("bytecount_bits", 1, 16, 7)
        return RegisterLink(inputs, outputs, start, busy, self._setup(), count_bits)

    def _setup(self) -> Sequence[tuple[int, bytes]]:
        table = self.target.table
        writes = [
            Section(f"{table.place} setup", entry, ("register", "value"))
            for entry in table.get("setup", list, [])
        ]
        return [
            (write.number("register", 0, 1 << 20), bytes([write.number("value", 0, 255)])) for write in writes
        ]

    def fitting(self, board: str | None) -> Fitting:
        table = self.target.table
        stated = table.choice("board", BOARDS)
        name = stated if board in (None, "sim") else board_named(str(board)).name
        own_clock = table.choice("clock_source", ("scope", "board"), "scope") == "board"
        if name.startswith("cw312") and (own_clock or self.target.protocol == _REGISTERS):
            table.fail(f"the {name} has no USB port of its own, and so neither a PLL nor registers")
        resets = table.get("reset", bool, False)
        if resets and not BOARDS[name].scope_resets:
            table.fail(f"the scope's nRST does not reach the design on the {name}")
        return Fitting(name, resets, board_clock=own_clock)

    def bitstream(self, board: str, clock_hz: float) -> bytes:
        if self.target.file is None:
            self.target.table.fail("name the bitstream with the key file, or with `bitstream=`")
        return read_bitstream(self.target.file)

    def simulated(self, board: str) -> Design:
        raise UsageError(
            f"{self.target.name} is a bitstream, which cannot be simulated; use `bench=` chipwhisperer"
        )
