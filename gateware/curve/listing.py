"""Builds a program from lines of assembly and formulas."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

from sidelab.gateware.curve.assembler import Program, assemble
from sidelab.gateware.curve.config import Config
from sidelab.gateware.curve.formula import ZERO, Formula
from sidelab.gateware.curve.scheduler import Schedule, schedule


@dataclass(frozen=True)
class Block:
    """A formula, with the registers of those inputs and outputs that are not in their own."""

    formula: Formula
    reads: Mapping[str, str]
    writes: Mapping[str, str]


class Listing:
    """Declares every register that the code names. Those left over, t0 upwards, hold temporaries."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.items: list[str | Block] = []
        self._sizes: dict[str, int] = {ZERO: 1}
        self._labels = count()

    def emit(self, *lines: str) -> None:
        self.items += lines
        for line in lines:
            if parts := re.fullmatch(r"(?:READ|WRITE \w+,) (.*)", line):
                self.declare(*parts[1].split(", "))

    def compute(
        self,
        formula: Formula,
        reads: Mapping[str, str] | None = None,
        writes: Mapping[str, str] | None = None,
    ) -> None:
        """Without `writes`, outputs go where `reads` says."""
        reads = reads or {}
        block = Block(formula, reads, reads if writes is None else writes)
        self.items.append(block)
        self.declare(*(block.reads.get(name, name) for name in formula.inputs))
        self.declare(*(block.writes.get(name, name) for name in formula.outputs))

    def declare(self, *registers: str) -> None:
        for register in registers:
            name, index = re.match(r"([\w.]+)(\[\d*)?", register).groups()  # type: ignore[union-attr]
            size = 1 << max(1, int(index[1:] or 0).bit_length()) if index else 1
            if not re.fullmatch(r"t\d+", name):
                self._sizes[name] = max(size, self._sizes.get(name, 1))

    def label(self, stem: str) -> str:
        """A fresh name."""
        return f"{stem}{next(self._labels)}"

    def operate(self, unit: str, result: str, a: str, b: str) -> None:
        self.emit(f"READ {a}, {b}", f"LAUNCH {unit}", f"WRITE {unit}, {result}")

    def copy(self, result: str, source: str) -> None:
        self.operate("add", result, source, ZERO)

    def test_zero(self, register: str) -> None:
        self.copy("t0", register)
        self.emit("TST value")

    @property
    def temporaries(self) -> int:
        return self.config.usable_registers - sum(self._sizes.values())

    def schedule_of(self, formula: Formula) -> Schedule:
        """Final once all code is in."""
        return schedule(formula, self.config, self.temporaries)

    def _declarations(self) -> list[tuple[str, int]]:
        """Large families come first, so that their alignment leaves no gaps."""
        by_size = sorted(self._sizes.items(), key=lambda entry: -entry[1])
        return by_size + [(f"t{number}", 1) for number in range(self.temporaries)]

    @property
    def registers(self) -> list[str]:
        """In the order of their numbers. Final once all code is in."""
        return [
            name if size == 1 else f"{name}[{index}]"
            for name, size in self._declarations()
            for index in range(size)
        ]

    def assemble(self) -> Program:
        lines = [
            ".reg "
            + ", ".join(name if size == 1 else f"{name}[{size}]" for name, size in self._declarations())
        ]
        for item in self.items:
            lines += (
                [item]
                if isinstance(item, str)
                else self.schedule_of(item.formula).lines(item.reads, item.writes)
            )
        source = "".join(f"{line}\n" if line.endswith(":") else f"    {line}\n" for line in lines)
        return assemble(source, self.config)
