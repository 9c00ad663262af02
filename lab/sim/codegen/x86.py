"""Straight-line functions for x86 as inline assembly, with the registers allocated here.

A cycle's code is far larger than the instruction cache, so its size decides the speed. Knowing
every later use, this allocator needs about half the bytes that LLVM's does, and a tenth of the time.
"""

from collections import defaultdict
from typing import NamedTuple

from sidelab.lab.netlist.cells import AND, AND_NOT, OR, XOR
from sidelab.lab.sim.codegen.ir import ONES, ZEROS, Function, ternary_code

_TABLES = {"and": AND, "or": OR, "xor": XOR, "and-not": AND_NOT}
_MNEMONICS = {AND: "vpand", OR: "vpor", XOR: "vpxor", AND_NOT: "vpandn"}
#: AVX-512 reaches 128 vectors on either side of a pointer with a one-byte displacement.
_POINTERS = ("rcx", "rdx", "rsi", "r8", "r9", "r10", "r11", "rbx", "r12", "r13", "r14", "r15")
_REACH = 256
_NEVER = 1 << 30


class _Operation(NamedTuple):
    kind: str
    result: str
    operands: tuple[str, ...]
    #: A plane, a truth table or a region.
    number: int


class AssemblyFunction(Function):
    """Collects operations, and lays them out when asked for its text. It has no branches or calls."""

    def __init__(self, name: str, lanes: int, ternary: bool) -> None:
        super().__init__(name, lanes, ternary)
        self._operations = [_Operation("constant", value, (), 0) for value in (ZEROS, ONES)]
        self._contents: dict[int, str] = {}

    def _record(self, kind: str, operands: tuple[str, ...], number: int) -> str:
        self._operations.append(_Operation(kind, f"v{len(self._operations)}", operands, number))
        return self._operations[-1].result

    def load(self, index: int, base: str = "%base") -> str:
        if index not in self._contents:
            self._contents[index] = self._record("load", (), index)
        return self._contents[index]

    def store(self, value: str, index: int, base: str = "%base") -> None:
        self._contents[index] = value
        self._record("store", (value,), index)

    def binary(self, operation: str, left: str, right: str) -> str:
        if left == ZEROS and operation in ("or", "xor"):
            return right
        return self._record("gate", (left, right), _TABLES[operation])

    def gate(self, table: int, *inputs: str) -> str:
        return self._record("gate", inputs, table) if self.ternary else super().gate(table, *inputs)

    def raise_flag(self, word: int, plane: str) -> None:
        self._record("flag", (plane,), word)

    def allocate(self, first_spill_plane: int) -> int:
        """Writes the code, and returns how many planes it needs for values that leave the registers."""
        allocator = _Allocator(self._operations, 4 * self.elements, self.ternary, first_spill_plane)
        registers = [
            *(f"xmm{number}" for number in range(allocator.count)),
            *(["k1"] if self.ternary else []),
        ]
        clobbers = "".join(f",~{{{name}}}" for name in (*registers, *_POINTERS, "rax", "flags", "memory"))
        code = "\\0A".join([*allocator.lines, "vzeroupper"])
        self.line(f'call void asm sideeffect "{code}", "{{rdi}}{clobbers}"(ptr %base)')
        return allocator.spill_end - first_spill_plane


class _Allocator:
    """Gives up the register whose value is needed latest (Belady's rule)."""

    def __init__(
        self, operations: list[_Operation], plane_bytes: int, avx512: bool, first_spill: int
    ) -> None:
        self.plane_bytes, self.avx512 = plane_bytes, avx512
        self.count = 32 if avx512 else 16
        prefix = {16: "xmm", 32: "ymm", 64: "zmm"}[plane_bytes]
        self.free = [f"%{prefix}{number}" for number in reversed(range(self.count))]
        self.lines: list[str] = []
        self.registers: dict[str, str] = {}
        #: Where memory has a value too, and which value each such plane has.
        self.homes: dict[str, int] = {}
        self.residents: dict[int, str] = {}
        self.first_spill = self.spill_end = first_spill
        self.free_spills: list[int] = []
        self.pointers: dict[int, str] = {}
        #: For each value, the places of its remaining uses, with the next one last.
        self.uses: dict[str, list[int]] = defaultdict(lambda: [_NEVER])
        for place in reversed(range(len(operations))):
            for value in set(operations[place].operands):
                self.uses[value].append(place)
        for self.place, operation in enumerate(operations):
            self.needed = set(operation.operands)
            for value in self.needed:
                self.uses[value].pop()
            getattr(self, f"_{operation.kind}")(operation)
            for value in (*operation.operands, operation.result):
                if self.uses[value][-1] == _NEVER:
                    self._forget(value)

    def _constant(self, operation: _Operation) -> None:
        if self.uses[operation.result][-1] != _NEVER:
            register = self.registers[operation.result] = self._vacant()
            ones = "vpternlogd $$255," if self.avx512 else "vpcmpeqd"
            self.lines.append(
                f"{ones if operation.result == ONES else 'vxorps'} {register},{register},{register}"
            )

    def _load(self, operation: _Operation) -> None:
        self._settle(operation.result, operation.number)

    def _store(self, operation: _Operation) -> None:
        (value,), plane = operation.operands, operation.number
        register = self._in_register(value)
        if (resident := self.residents.get(plane, value)) != value:
            self._in_register(resident)
            del self.homes[resident], self.residents[plane]
        self.lines.append(f"vmovaps {register},{self._address(plane)}")
        if value not in self.homes:
            self._settle(value, plane)

    def _flag(self, operation: _Operation) -> None:
        register = self._in_register(operation.operands[0])
        if self.avx512:
            self.lines += [f"vptestmd {register},{register},%k1", "kortestw %k1,%k1"]
        else:
            self.lines.append(f"vptest {register},{register}")
        self.lines += ["setne %al", f"orb %al,{4 * operation.number}(%rdi)"]

    def _gate(self, operation: _Operation) -> None:
        values, table = operation.operands, operation.number
        absent = [value for value in values if value not in self.registers]
        # One operand can come straight from memory: the one that would be of least use in a register.
        direct = max(absent, key=self._next_use, default=None)
        if direct and not self.avx512 and table == AND_NOT:
            direct = values[0] if values[0] in absent else None
        if direct and (values.count(direct) > 1 or len(values) == 1 or self._worth_keeping(direct)):
            direct = None
        for value in values:
            if value != direct:
                self._in_register(value)
        if len(values) == 3:
            self._ternary(operation, direct)
            return
        swapped = direct == values[0] or (not self.avx512 and table == AND_NOT)
        first, last = (values[-1], values[0]) if swapped else (values[0], values[-1])
        sources = f"{self._operand(last, direct)},{self.registers[first]}"
        target = self._result_register(operation, self._dying(values))
        if (table in (AND, OR, XOR) and len(values) == 2) or not self.avx512:
            self.lines.append(f"{_MNEMONICS[table]}{'d' * self.avx512} {sources},{target}")
        else:
            order = tuple(1 if value == first else 2 for value in values)
            self.lines.append(f"vpternlogd $${ternary_code(table, order)},{sources},{target}")

    def _ternary(self, operation: _Operation, direct: str | None) -> None:
        """The instruction overwrites its first operand, so that is one which is not needed again."""
        values = operation.operands
        held = [value for value in values if value != direct]
        first = self._dying(values) or max(
            held, key=lambda value: (value in self.homes, self._next_use(value))
        )
        rest = list(values)
        rest.remove(first)
        second, third = rest[::-1] if rest[0] == direct else rest
        sources = f"{self._operand(third, direct)},{self.registers[second]}"
        original = self.registers[first]
        expendable = self._next_use(first) == _NEVER or (
            first in self.homes and not self._worth_keeping(first)
        )
        target = self._result_register(operation, first if expendable else None)
        if target != original:
            self.lines.append(f"vmovaps {original},{target}")
        order = tuple((first, second, third).index(value) for value in values)
        self.lines.append(f"vpternlogd $${ternary_code(operation.number, order)},{sources},{target}")

    def _next_use(self, value: str) -> int:
        return self.uses[value][-1]

    def _worth_keeping(self, value: str) -> bool:
        """Whether a register is free, or holds something that is needed later than `value`."""
        use = self.uses[value][-1]
        return use != _NEVER and (
            len(self.free) > 2 or sum(self.uses[held][-1] > use for held in self.registers) > 4
        )

    def _dying(self, values: tuple[str, ...]) -> str | None:
        return next((v for v in values if v in self.registers and self.uses[v][-1] == _NEVER), None)

    def _operand(self, value: str, direct: str | None) -> str:
        return self._address(self.homes[value]) if value == direct else self.registers[value]

    def _result_register(self, operation: _Operation, replaced: str | None) -> str:
        register = self.registers.pop(replaced) if replaced else self._vacant()
        self.registers[operation.result] = register
        return register

    def _in_register(self, value: str) -> str:
        if value not in self.registers:
            register = self._vacant()
            self.lines.append(f"vmovaps {self._address(self.homes[value])},{register}")
            self.registers[value] = register
        return self.registers[value]

    def _vacant(self) -> str:
        if self.free:
            return self.free.pop()
        # Giving up a value that memory lacks costs a store as well as a load.
        value = max(
            (held for held in self.registers if held not in self.needed),
            key=lambda held: (self.uses[held][-1] - self.place) << (held in self.homes),
        )
        register = self.registers.pop(value)
        if value not in self.homes:
            plane = self.free_spills.pop() if self.free_spills else self.spill_end
            self.spill_end = max(self.spill_end, plane + 1)
            self.lines.append(f"vmovaps {register},{self._address(plane)}")
            self._settle(value, plane)
        return register

    def _settle(self, value: str, plane: int) -> None:
        self.homes[value], self.residents[plane] = plane, value

    def _forget(self, value: str) -> None:
        if value in self.registers:
            self.free.append(self.registers.pop(value))
        if (plane := self.homes.pop(value, None)) is not None:
            del self.residents[plane]
            if plane >= self.first_spill:
                self.free_spills.append(plane)

    def _address(self, plane: int) -> str:
        if not self.avx512:
            return f"{plane * self.plane_bytes}(%rdi)"
        stretch, offset = divmod(plane, _REACH)
        if (pointer := self.pointers.pop(stretch, None)) is None:
            full = len(self.pointers) == len(_POINTERS)
            pointer = self.pointers.pop(next(iter(self.pointers))) if full else _POINTERS[len(self.pointers)]
            self.lines.append(f"leaq {(stretch * _REACH + _REACH // 2) * self.plane_bytes}(%rdi),%{pointer}")
        self.pointers[stretch] = pointer
        return f"{(offset - _REACH // 2) * self.plane_bytes}(%{pointer})"
