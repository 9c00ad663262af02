"""A user's Verilog with its parameters and macros, and the ports that its top module then has."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sidelab.lab.design import Circuit, Reset
from sidelab.lab.errors import SidelabError
from sidelab.lab.verilog.reading import read_ports
from sidelab.targets.own.sources import Sources

TOP, DEVICE, CLOCK, RESET = "sidelab_top", "sidelab_device", "sidelab_clock", "sidelab_reset"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"', re.DOTALL)
_NOT_ASCII = re.compile(rb"[\x80-\xff]")


class Port(NamedTuple):
    #: "input", "output" or "inout".
    direction: str
    bits: int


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
        content = (
            _NOT_ASCII.sub(b"?", content)
            if name in sources.data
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


@dataclass(frozen=True)
class Rtl:
    files: Mapping[str, str]
    #: Those of `files` that are compiled, in order.
    sources: tuple[str, ...]
    top: str
    parameters: Mapping[str, int | str]
    defines: Mapping[str, int | str]
    system_verilog: bool

    def instance(self, connections: Mapping[str, str]) -> str:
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
        circuit = self.circuit(f"module {TOP};\n    {self.instance({})}\nendmodule\n")
        return {name: Port(*port) for name, port in read_ports(circuit).items()}


def _literal(value: int | str) -> str:
    if isinstance(value, str) or -(1 << 31) <= value < 1 << 31:
        return str(value)
    bits = value.bit_length()
    return f"-{max(bits + 1, 32)}'sd{-value}" if value < 0 else f"{max(bits, 32)}'d{value}"
