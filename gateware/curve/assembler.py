"""Turns assembly into instruction words. docs/curve-accelerator.md describes the language."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from sidelab.gateware.curve import isa
from sidelab.gateware.curve.config import Config

_Meaning = TypeVar("_Meaning")
_NAME = r"[A-Za-z_][\w.]*"
_STATEMENT = re.compile(rf"(?:(?P<label>{_NAME})\s*:)?\s*(?:(?P<mnemonic>\S+)\s*(?P<operands>.*))?")


@dataclass(frozen=True)
class Program:
    words: tuple[int, ...]
    labels: Mapping[str, int]
    registers: Mapping[str, int]
    source: str


def assemble(source: str, config: Config) -> Program:
    """Raises ValueError, with the line and the cause, for a program that `config` cannot run."""
    assembler = _Assembler(config)
    statements: list[tuple[int, str, tuple[str, list[str]]]] = []
    for number, line in enumerate(source.removeprefix("\ufeff").splitlines(), 1):
        with _blaming(number, line):
            if statement := assembler.declare(line.partition(";")[0].strip(), len(statements)):
                statements.append((number, line, statement))
    if len(statements) > config.code_words:
        raise ValueError(f"the program has {len(statements)} instructions, and room for {config.code_words}")
    words = []
    for number, line, statement in statements:
        with _blaming(number, line):
            words.append(assembler.encode(*statement))
    return Program(tuple(words), assembler.labels, assembler.registers, source)


@contextmanager
def _blaming(number: int, line: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"line {number} ({line.strip()}): {error}") from None


class _Assembler:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.labels: dict[str, int] = {}
        self.registers: dict[str, int] = {}
        self.families: set[str] = set()

    def declare(self, text: str, address: int) -> tuple[str, list[str]] | None:
        """Takes note of a line's label or registers, and returns its instruction."""
        parts = _STATEMENT.fullmatch(text)
        assert parts
        if label := parts["label"]:
            if label in self.labels:
                raise ValueError(f"the label {label} is defined twice")
            self.labels[label] = address
        if not parts["mnemonic"]:
            return None
        operands = [operand.strip() for operand in parts["operands"].split(",")] if parts["operands"] else []
        if parts["mnemonic"].lower() != ".reg":
            return parts["mnemonic"].upper(), operands
        for operand in operands:
            self._allocate(operand)
        return None

    def _allocate(self, declaration: str) -> None:
        parts = re.fullmatch(rf"({_NAME})(?:\[(2|4|8|16)\])?", declaration)
        if not parts:
            raise ValueError(f"expected a name, or a name and [2], [4], [8] or [16], not {declaration!r}")
        name, size = parts[1], int(parts[2] or 1)
        if name in self.registers or name in self.families:
            raise ValueError(f"the register {name} is declared twice")
        # A family is aligned to its size, so that XOR with an index stays inside it.
        taken = set(self.registers.values())
        for base in range(0, self.config.usable_registers - size + 1, size):
            if taken.isdisjoint(range(base, base + size)):
                break
        else:
            raise ValueError(f"no room for {declaration} in {self.config.usable_registers} registers")
        if size == 1:
            self.registers[name] = base
        else:
            self.families.add(name)
            self.registers.update({f"{name}[{index}]": base + index for index in range(size)})

    def encode(self, mnemonic: str, operands: list[str]) -> int:
        form = _look_up("instruction", mnemonic, isa.INSTRUCTIONS)
        if mnemonic == "LAUNCH" and len(operands) == 1:
            operands = [*operands, "add"]
        if mnemonic == "SETADDR" and self.config.random_addresses:
            raise ValueError("with random addresses, the core alone fills the address table")
        if len(operands) != len(form.operands):
            raise ValueError(f"{mnemonic} takes {', '.join(form.operands) or 'no operand'}")
        values = [self._operand(kind, text) for kind, text in zip(form.operands, operands, strict=True)]
        if mnemonic in ("SET", "CLR") and values[0] > isa.Flag.USER:
            raise ValueError(f"the flag {operands[0]} can only be tested")
        return form.encode(values)

    def _operand(self, kind: str, text: str) -> int:
        if kind == "register" and (indexed := re.fullmatch(rf"({_NAME})\[(?:(\d+)\^)?d\]", text)):
            return isa.INDEXED | _look_up("register", f"{indexed[1]}[{indexed[2] or 0}]", self.registers)
        names: dict[str, Mapping[str, int]] = {
            "register": self.registers,
            "entry": self.registers,
            "label": self.labels,
            "unit": self.config.units,
            "mode": {mode.name.lower(): mode for mode in isa.Mode},
            "flag": {flag.name.lower(): flag for flag in isa.Flag},
        }
        if kind in names:
            return _look_up(kind, text, names[kind])
        limit = 1 << isa.OPERAND_BITS[kind]
        valid = {
            "slot": range(self.config.registers),
            "count": range(1, limit),
            "digit": range(-limit // 2, limit // 2),
        }[kind]
        if not re.fullmatch(r"-?[0-9]+", text) or int(text) not in valid:
            raise ValueError(f"a {kind} is a number from {valid[0]} to {valid[-1]}, not {text!r}")
        return int(text) % limit


def _look_up(kind: str, name: str, known: Mapping[str, _Meaning]) -> _Meaning:
    if name not in known:
        raise ValueError(f"unknown {kind} {name!r}; valid: {', '.join(known) or 'none'}")
    return known[name]
