"""A user's Verilog with its parameters and macros, and the ports that its top module then has."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from sidelab.lab.design import Circuit, Reset
from sidelab.lab.errors import SidelabError
from sidelab.lab.verilog.options import supply_level
from sidelab.lab.verilog.reading import Device, Shape, read_device
from sidelab.targets.own.sources import Sources, is_vhdl

TOP, DEVICE, CLOCK, RESET = "sidelab_top", "sidelab_device", "sidelab_clock", "sidelab_reset"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"', re.DOTALL)
_NOT_ASCII = re.compile(rb"[\x80-\xff]")


class Port(NamedTuple):
    #: "input", "output" or "inout".
    direction: str
    bits: int
    #: Of a struct or an array, the (lowest bit, width) of each member, as "a_user.cmd_intg" or "[1].valid".
    members: Mapping[str, tuple[int, int]] = {}


def is_system_verilog(names: Iterable[str]) -> bool:
    return any(name.lower().endswith((".sv", ".svh")) for name in names)


def verilog_texts(sources: Sources) -> dict[str, str]:
    """Verilog is ASCII, except that comments and strings may hold any bytes. Strings keep theirs."""

    def in_ascii(token: re.Match[bytes]) -> bytes:
        if not token[0].startswith(b'"'):
            return _NOT_ASCII.sub(b"?", token[0])
        is_file = token[0][1:-1] in names
        return token[0] if is_file else _NOT_ASCII.sub(lambda byte: b"\\%o" % byte[0][0], token[0])

    names, texts = {name.encode() for name in sources.files}, {}
    for name, content in sources.files.items():
        content = re.sub(rb"\r\n?", b"\n", content.removeprefix(BOM_UTF8))
        # Whether a file of data is used at all shows only later, and it is checked then.
        # GHDL gets the bytes of VHDL, whose text is only quoted.
        content = (
            _NOT_ASCII.sub(b"?", content)
            if name in sources.data or is_vhdl(name)
            else _COMMENT_OR_STRING.sub(in_ascii, content)
        )
        try:
            texts[name] = content.decode()
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise SidelabError(f"{name}:{line} is not ASCII or UTF-8 text; save the file as UTF-8") from None
    return texts


def module_texts(files: Mapping[str, str]) -> dict[str, str]:
    """The text of each module, without comments. It is good for suggesting names, and is no parser."""
    text = _COMMENT.sub(" ", "\n".join(files.values()))
    pattern = r"\bmodule\s+(?:automatic\s+|static\s+)?(\w+)(.*?)\bendmodule\b"
    return dict(re.findall(pattern, text, re.DOTALL))


def parameter_names(module: str) -> list[str]:
    declarations = re.findall(
        r"\bparameter\b(.*?)(?=\b(?:localparam|input|output|inout)\b|;)", module, re.DOTALL
    )
    return list(dict.fromkeys(re.findall(r"(\w+)\s*(?:\[[^\]]*\]\s*)*=(?!=)", " ".join(declarations))))


def words_of(entry: object) -> Iterator[str]:
    """The keys and texts in nested tables and lists, which may name ports."""
    if isinstance(entry, str):
        yield entry.lstrip("!~")
    elif isinstance(entry, Mapping):
        yield from words_of(list(entry.items()))
    elif isinstance(entry, list | tuple):
        for item in entry:
            yield from words_of(item)


@dataclass(frozen=True)
class Rtl:
    files: Mapping[str, str]
    #: Those of `files` that are compiled, in order.
    sources: tuple[str, ...]
    top: str
    parameters: Mapping[str, int | str]
    defines: Mapping[str, int | str]
    system_verilog: bool
    #: Words of the description. A port is split into its members if one of them is among these.
    mentioned: frozenset[str] = frozenset()
    #: By the name of a module or an included file that is not among `files`, why it is not.
    absent: Mapping[str, str] = field(default_factory=dict)

    def instance(self, connections: Mapping[str, str]) -> str:
        """Verilog that joins each of `ports()` to a vector, or leaves it open."""
        wires, joined = [], dict(connections)
        for number, (name, (direction, shape)) in enumerate(self._shapes.items()):
            wire, parts = f"sidelab_port_{number}", list(self._parts(name, shape))
            given = [(joined.pop(part), lowest, kind.bits) for part, lowest, kind in parts if part in joined]
            if (level := self._supplies.get(name)) is not None:
                wires.append(f"wire {wire} = 1'b{level};")
                joined[name] = wire
            elif given and (shape.is_unpacked or parts[0][0] != name):
                wires.append(f"wire [{shape.bits - 1}:0] {wire};")
                for outer, lowest, bits in given:
                    sides = [f"{wire}[{lowest} +: {bits}]", outer]
                    wires.append("assign {} = {};".format(*sides[:: 1 if direction == "input" else -1]))
                joined[name] = _pattern(shape, wire, 0)
            elif given:
                joined[name] = given[0][0]
        order = [name for name in (*connections, *self._shapes) if name in joined]
        return "\n    ".join([*wires, self._instance({name: joined[name] for name in order})])

    def _instance(self, connections: Mapping[str, str]) -> str:
        parameters = ", ".join(f".{name}({_literal(value)})" for name, value in self.parameters.items())
        ports = ",".join(f"\n        .\\{port} ({wire})" for port, wire in connections.items())
        return f"{self.top} {parameters and f'#({parameters}) '}{DEVICE} ({ports});"

    def circuit(self, modules: str, reset: Reset | None = None) -> Circuit:
        """The sources followed by `modules`, of which one is TOP."""
        name = f"{TOP}.{'sv' if self.system_verilog else 'v'}"
        lines = [f"`define {macro} {value}" for macro, value in self.defines.items()]
        lines += [f'`include "{source}"' for source in self.sources]
        files = {**self.files, name: "\n".join([*lines, modules])}
        return Circuit(files, TOP, CLOCK, reset, sources=(name,), device=DEVICE)

    def ports(self) -> dict[str, Port]:
        return {
            part: Port(direction, kind.bits, dict(_members(kind)))
            for name, (direction, shape) in self._shapes.items()
            for part, _, kind in self._parts(name, shape)
            if name not in self._supplies
        }

    @cached_property
    def device(self) -> Device:
        try:
            return read_device(self.circuit(f"module {TOP};\n    {self._instance({})}\nendmodule\n"))
        except SidelabError as error:
            reasons = [reason for name, reason in self.absent.items() if f"'{name}'" in str(error)]
            raise SidelabError("\n".join([str(error), *reasons])) if reasons else error from None

    @property
    def _shapes(self) -> dict[str, tuple[str, Shape]]:
        ports, missing = self.device
        if name := next((name for name in missing if name in self.absent), None):
            raise SidelabError(f"{missing[name]}: {self.absent[name]}")
        return ports

    @cached_property
    def _supplies(self) -> dict[str, int]:
        """The levels of a netlist's power pins, which need no role."""
        single = (name for name, (way, shape) in self._shapes.items() if (way, shape.bits) == ("inout", 1))
        return {
            name: level
            for name in single
            if name not in self.mentioned and (level := supply_level(name)) is not None
        }

    def _parts(self, name: str, shape: Shape, lowest: int = 0) -> Iterator[tuple[str, int, Shape]]:
        """In a packed array, as in any vector, an index that ends a name is that of a bit."""
        inside = [word[len(name) :] for word in self.mentioned if word.startswith((f"{name}.", f"{name}["))]
        is_split = any("." in rest or (shape.is_unpacked and re.match(r"\[-?\d+\]", rest)) for rest in inside)
        if not (is_split and shape.parts):
            yield name, lowest, shape
            return
        for selector, first, member in shape.members():
            yield from self._parts(name + selector, member, lowest + first)


def _members(shape: Shape, path: str = "", lowest: int = 0) -> Iterator[tuple[str, tuple[int, int]]]:
    for selector, first, member in shape.members():
        yield (path + selector).removeprefix("."), (lowest + first, member.bits)
        yield from _members(member, path + selector, lowest + first)


def _pattern(shape: Shape, wire: str, lowest: int) -> str:
    if not shape.is_unpacked:
        return f"{wire}[{lowest} +: {shape.bits}]"
    return f"'{{{', '.join(_pattern(member, wire, lowest + first) for _, first, member in shape.members())}}}"


def _literal(value: int | str) -> str:
    if isinstance(value, str) or -(1 << 31) <= value < 1 << 31:
        return str(value)
    bits = value.bit_length()
    return f"-{max(bits + 1, 32)}'sd{-value}" if value < 0 else f"{max(bits, 32)}'d{value}"
