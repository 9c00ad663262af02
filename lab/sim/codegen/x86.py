"""Segments for x86 as inline assembly, with the registers allocated here.

A cycle's code is far larger than the instruction cache, so its size decides the speed. Knowing
every later use, this allocator needs about half the bytes that LLVM's does, and a tenth of the time.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

from sidelab.lab.netlist.cells import AND, AND_NOT, OR, XOR
from sidelab.lab.sim.codegen.counters import Heap
from sidelab.lab.sim.codegen.ir import ONES, XOR_CODES, ZEROS, ternary_code
from sidelab.lab.sim.codegen.segments import Entry, Flags, Segment, Test

_TABLES = {"and": AND, "or": OR, "xor": XOR, "and-not": AND_NOT}
_MNEMONICS = {AND: "vpand", OR: "vpor", XOR: "vpxor", AND_NOT: "vpandn"}
#: The buffer is at rdi, the segment's flags are in r11, r10 is for short use, and eax is 0 or 1.
_POINTERS = ("rcx", "rdx", "rsi", "rbx", "r8", "r9")
#: A pointer is set for planes of which so many are used within so many accesses.
_WORTH_A_POINTER, _SOON = 4, 48
#: More words of flags than this are raised under a branch.
_FEW_WORDS = 2
#: A value is used again within so many operations. Later, it would have left the registers.
_RECENT = 24
_NEVER = 1 << 30


class _Access(NamedTuple):
    """An instruction with a plane, or the next place on a heap, between its two parts."""

    before: str
    place: int | Heap
    after: str


#: The allocator's method, the result, the operands, and a plane, a truth table, a heap or flags.
_Operation = tuple[Any, str, tuple[str, ...], Any]


class AssemblySegment(Segment):
    """Collects each region's operations, and lays them out when it is finished."""

    def __init__(self, name: str, lanes: int, ternary: bool, word: int) -> None:
        super().__init__(name, lanes, ternary, word)
        #: With each region its shortcuts, and then its code for any case.
        self._regions: list[tuple[Entry, dict[Test, list[_Operation]], list[_Operation]]] = []
        self._labels = (f".L{name}_{number}" for number in count())

    @contextmanager
    def region(self, entry: Entry) -> Iterator[None]:
        self._shortcuts: dict[Test, list[_Operation]] = {}
        self._start()
        yield
        self._regions.append((entry, self._shortcuts, self._operations))

    def end_shortcut(self, test: Test) -> None:
        """What was written replaces the region if all lanes pass. A region's shortcuts test one plane."""
        self._shortcuts[test] = self._operations
        self._start()

    def _start(self) -> None:
        self._operations: list[_Operation] = []
        self._contents: dict[int, str] = {}
        self._xors: dict[tuple[str, str], tuple[str, int]] = {}

    def _record(self, method: Any, operands: tuple[str, ...], detail: Any) -> str:
        self._operations.append((method, result := f"v{len(self._operations)}", operands, detail))
        return result

    def load(self, index: int, base: str = "%base") -> str:
        if index not in self._contents:
            self._contents[index] = self._record(_Allocator.load, (), index)
        return self._contents[index]

    def store(self, value: str, index: int, base: str = "%base") -> None:
        self._contents[index] = value
        self._record(_Allocator.store, (value,), index)

    def binary(self, operation: str, left: str, right: str) -> str:
        if left == ZEROS and operation in ("or", "xor"):
            return right
        result = self._record(_Allocator.gate, (left, right), _TABLES[operation])
        if operation == "xor":
            self._xors[left, right] = self._xors[right, left] = result, len(self._operations)
        return result

    def known_xors(self, a: str, b: str, c: str) -> dict[int, str]:
        found = zip(XOR_CODES, map(self._xors.get, ((a, b), (a, c), (b, c))), strict=True)
        return {code: xor[0] for code, xor in found if xor and len(self._operations) - xor[1] < _RECENT}

    def gate(self, table: int, *inputs: str) -> str:
        if self.ternary and len(inputs) > 1:
            return self._record(_Allocator.gate, inputs, table)
        return super().gate(table, *inputs)

    def push(self, value: str, heap: Heap) -> None:
        self._record(_Allocator.push, (value,), heap)

    def wake(self, flags: Flags, changed: str | None = None) -> None:
        places = {"%r11d" if w == self.flag_word else f"{4 * w}(%rdi)": bits for w, bits in flags.items()}
        self._record(_Allocator.wake, (changed,) if changed else (), (places, next(self._labels)))

    def finish(self, first_spill_plane: int) -> int:
        word, spills = f"{4 * self.flag_word}(%rdi)", 0
        # Shortcuts come first and the general code last, so that lanes in step run through dense code.
        lines, aside = [f"movl {word},%r11d", "xorl %eax,%eax"], list[str]()

        def laid_out(operations: list[_Operation]) -> list[str]:
            nonlocal spills
            allocator = _Allocator(operations, 4 * self.elements, self.ternary, first_spill_plane)
            spills = max(spills, allocator.spill_end - first_spill_plane)
            return _with_addresses(allocator.lines, 4 * self.elements, self.ternary)

        for entry, shortcuts, operations in self._regions:
            lines += self._enter(entry, end := next(self._labels))
            for number, ((plane, level), shortcut) in enumerate(shortcuts.items(), 1):
                if number == 1:
                    lines += self._test_all(plane)
                lines += [f"{'jnc' if level else 'jnz'} {(other := next(self._labels))}", *laid_out(shortcut)]
                if number < len(shortcuts):
                    lines += [f"jmp {end}", f"{other}:"]
                else:
                    aside += [f"{other}:", *laid_out(operations), f"jmp {end}"]
            lines += [*([] if shortcuts else laid_out(operations)), f"{end}:"]
        # They take ten times the memory of their text.
        self._regions.clear()
        self._start()
        if aside:
            lines += [f"jmp {(end := next(self._labels))}", *aside, f"{end}:"]
        lines.append(f"movl %r11d,{word}")
        vectors = [*(f"xmm{number}" for number in range(32 if self.ternary else 16))]
        masks = ["k1"] if self.ternary else []
        clobbered = (*vectors, *masks, *_POINTERS, "rax", "r10", "r11", "flags", "memory")
        code, clobbers = "\\0A".join(lines), "".join(f",~{{{name}}}" for name in clobbered)
        self.line(f'call void asm sideeffect "{code}", "{{rdi}}{clobbers}"(ptr %base)')
        return spills

    def _enter(self, entry: Entry, end: str) -> list[str]:
        lower, go = f"andl $${~entry.bits},%r11d", next(self._labels)
        lines = [f"testl $${entry.bits},%r11d", f"jz {end}"]
        if entry.masked or entry.retry:
            awake = next(self._labels)
            lines += [f"testl $${entry.changed | entry.owed},%r11d", f"jnz {awake}"]
            for bit, test in entry.masked:
                other = next(self._labels)
                lines += [
                    f"testl $${bit},%r11d",
                    f"jz {other}",
                    *self._test(test),
                    f"jnz {awake}",
                    f"{other}:",
                ]
            lines += [lower, f"jmp {end}", f"{awake}:"]
        lines += [lower, *([f"orl $${entry.owed},%r11d"] if entry.owed else [])]
        for term in entry.guard[:-1]:
            other = next(self._labels)
            lines += [line for test in term for line in (*self._test(test), f"jz {other}")]
            lines += [f"jmp {go}", f"{other}:"]
        lines += [line for test in entry.guard[-1] for line in (*self._test(test), f"jz {end}")]
        return [*lines, f"{go}:", *([f"andl $${~entry.owed},%r11d"] if entry.owed else [])]

    def _test_all(self, plane: int) -> list[str]:
        """Sets the zero flag if no lane is high, and the carry flag if all are."""
        value, ones = (f"%{_PREFIXES[4 * self.elements]}{number}" for number in range(2))
        load = f"vmovaps {plane * 4 * self.elements}(%rdi),{value}"
        return [load, _constant(ONES, ones, False), f"vptest {ones},{value}"]

    def _test(self, test: Test) -> list[str]:
        """Clears the zero flag if it passes."""
        register, source = f"%{_PREFIXES[4 * self.elements]}0", f"{test[0] * 4 * self.elements}(%rdi)"
        load = [f"vmovaps {source},{register}"]
        if not test[1]:
            load = [_constant(ONES, register, self.ternary), f"vxorps {source},{register},{register}"]
        return load + _test_any(register, self.ternary)


_PREFIXES = {16: "xmm", 32: "ymm", 64: "zmm"}


def _constant(value: str, register: str, avx512: bool) -> str:
    ones = "vpternlogd $$255," if avx512 else "vpcmpeqd"
    return f"{ones if value == ONES else 'vxorps'} {register},{register},{register}"


def _test_any(register: str, avx512: bool) -> list[str]:
    return (
        [f"vptestmd {register},{register},%k1", "kortestw %k1,%k1"]
        if avx512
        else [f"vptest {register},{register}"]
    )


def _with_addresses(lines: list[Any], plane_bytes: int, avx512: bool) -> list[str]:
    """Points registers into stretches of planes, where a displacement then takes one byte for four."""
    reach = 256 if avx512 else 256 // plane_bytes
    accesses = [index for index, line in enumerate(lines) if type(line) is _Access]
    later: dict[int, list[int]] = {}
    for number in reversed(range(len(accesses))):
        if type(place := lines[accesses[number]].place) is int:
            later.setdefault(place // reach, [_NEVER] * _WORTH_A_POINTER).append(number)
    # By stretch or heap, the one that was used last at the end: the register, and the plane that it is at.
    pointers: dict[int | Heap, tuple[str, int]] = {}
    pushed = Counter[Heap]()

    def vacant() -> str:
        return (
            _POINTERS[len(pointers)]
            if len(pointers) < len(_POINTERS)
            else pointers.pop(next(iter(pointers)))[0]
        )

    for number, index in enumerate(accesses):
        before, place, after = lines[index]
        if type(place) is int:
            uses = later[key := place // reach]
            uses.pop()
            if key in pointers:
                register, at = pointers.pop(key)
            elif uses[1 - _WORTH_A_POINTER] - number < _SOON:
                register, at = vacant(), key * reach + reach // 2
                before = f"leaq {at * plane_bytes}(%rdi),%{register}\\0A{before}"
            else:
                lines[index] = f"{before}{place * plane_bytes}(%rdi){after}"
                continue
        else:
            key, place = place, pushed[place]
            pushed[key] += 1
            if key not in pointers:
                register, at = vacant(), place + reach // 2
                top = f"{(key.first_plane + at) * plane_bytes}(%rdi,%r10)"
                before = f"movl {4 * key.fill_word}(%rdi),%r10d\\0Aleaq {top},%{register}\\0A{before}"
            else:
                register, at = pointers.pop(key)
                if place - at == reach // 2:
                    before, at = f"addq $${reach * plane_bytes},%{register}\\0A{before}", at + reach
        pointers[key] = register, at
        lines[index] = f"{before}{(place - at) * plane_bytes}(%{register}){after}"
    return lines + [f"addl $${n * plane_bytes},{4 * heap.fill_word}(%rdi)" for heap, n in pushed.items()]


class _Allocator:
    """Gives up the register whose value is needed latest (Belady's rule)."""

    def __init__(
        self, operations: list[_Operation], plane_bytes: int, avx512: bool, first_spill: int
    ) -> None:
        self.avx512 = avx512
        self.free = [f"%{_PREFIXES[plane_bytes]}{number}" for number in reversed(range(32 if avx512 else 16))]
        self.lines: list[str | _Access] = []
        self.registers: dict[str, str] = {}
        #: Where memory has a value too, and which value each such plane has.
        self.homes: dict[str, int] = {}
        self.residents: dict[int, str] = {}
        self.first_spill = self.spill_end = first_spill
        self.free_spills: list[int] = []
        #: For each value, the places of its remaining uses, with the next one last.
        self.uses = uses = {ZEROS: [_NEVER], ONES: [_NEVER]}
        for _, result, _, _ in operations:
            uses[result] = [_NEVER]
        for place in reversed(range(len(operations))):
            for value in operations[place][2]:
                uses[value].append(place)
        for self.place, (method, result, operands, detail) in enumerate(operations):
            self.needed = operands
            for value in operands:
                uses[value].pop()
            method(self, result, operands, detail)
            for value in operands:
                if len(uses[value]) == 1:
                    self._forget(value)
            if len(uses[result]) == 1 and (method is _Allocator.gate or method is _Allocator.load):
                self._forget(result)

    def load(self, result: str, _: tuple[str, ...], plane: int) -> None:
        self.homes[result], self.residents[plane] = plane, result

    def store(self, _: str, operands: tuple[str, ...], plane: int) -> None:
        (value,) = operands
        register = self._in_register(value)
        if (resident := self.residents.get(plane, value)) != value:
            self._in_register(resident)
            del self.homes[resident], self.residents[plane]
        self.lines.append(_Access(f"vmovaps {register},", plane, ""))
        if value not in self.homes and value not in (ZEROS, ONES):
            self.homes[value], self.residents[plane] = plane, value

    def push(self, _: str, operands: tuple[str, ...], heap: Heap) -> None:
        self.lines.append(_Access(f"vmovaps {self._in_register(operands[0])},", heap, ""))

    def wake(self, _: str, operands: tuple[str, ...], detail: tuple[dict[str, int], str]) -> None:
        places, label = detail
        raising = [f"orl $${bits},{place}" for place, bits in places.items()]
        if not operands:
            self.lines += raising
            return
        test = _test_any(self._in_register(operands[0]), self.avx512)
        if len(places) > _FEW_WORDS:
            self.lines += [*test, f"jz {label}", *raising, f"{label}:"]
            return
        self.lines += [*test, "setne %al"]
        for place, bits in places.items():
            self.lines += [f"imull $${bits},%eax,%r10d", f"orl %r10d,{place}"]

    def gate(self, result: str, values: tuple[str, ...], table: int) -> None:
        registers, direct = self.registers, None
        reversed_operands = table == AND_NOT and not self.avx512
        # One operand can come straight from memory: the one that would be of least use in a register.
        for value in values[:1] if reversed_operands else values:
            absent = value not in registers and value in self.homes
            if absent and (not direct or self.uses[value][-1] > self.uses[direct][-1]):
                direct = value
        if direct and (values.count(direct) > 1 or self._worth_keeping(direct)):
            direct = None
        for value in values:
            if value != direct and value not in registers:
                self._in_register(value)
        if len(values) == 3:
            self._ternary(result, values, table, direct)
            return
        first, last = values[::-1] if reversed_operands or direct == values[0] else values
        if table in (AND, OR, XOR) or not self.avx512:
            mnemonic = f"{_MNEMONICS[table]}d " if self.avx512 else f"{_MNEMONICS[table]} "
        else:
            mnemonic = f"vpternlogd $${ternary_code(table, tuple(1 if v == first else 2 for v in values))},"
        source, other = registers[first], registers.get(last)
        target = self._result_register(result, self._dying(values))
        self._emit(mnemonic, other, last, f",{source},{target}")

    def _ternary(self, result: str, values: tuple[str, ...], table: int, direct: str | None) -> None:
        """The instruction overwrites its first operand, so that is one which is not needed again."""
        held = [value for value in values if value != direct]
        first = self._dying(values) or max(held, key=lambda v: (v in self.homes, self.uses[v][-1]))
        rest = list(values)
        rest.remove(first)
        second, third = rest[::-1] if rest[0] == direct else rest
        original, source, other = self.registers[first], self.registers[second], self.registers.get(third)
        expendable = len(self.uses[first]) == 1 or (first in self.homes and not self._worth_keeping(first))
        target = self._result_register(result, first if expendable else None)
        if target != original:
            self.lines.append(f"vmovaps {original},{target}")
        order = tuple((first, second, third).index(value) for value in values)
        self._emit(f"vpternlogd $${ternary_code(table, order)},", other, third, f",{source},{target}")

    def _emit(self, before: str, register: str | None, value: str, after: str) -> None:
        self.lines.append(
            before + register + after if register else _Access(before, self.homes[value], after)
        )

    def _worth_keeping(self, value: str) -> bool:
        """Whether a register is free, or holds something that is needed later than `value`."""
        uses, use = self.uses, self.uses[value][-1]
        return use != _NEVER and (
            len(self.free) > 2 or len([held for held in self.registers if uses[held][-1] > use]) > 4
        )

    def _dying(self, values: tuple[str, ...]) -> str | None:
        for value in values:
            if len(self.uses[value]) == 1 and value in self.registers:
                return value
        return None

    def _result_register(self, result: str, replaced: str | None) -> str:
        register = self.registers[result] = self.registers.pop(replaced) if replaced else self._vacant()
        return register

    def _in_register(self, value: str) -> str:
        if value not in self.registers:
            register = self.registers[value] = self._vacant()
            if value in self.homes:
                self.lines.append(_Access("vmovaps ", self.homes[value], f",{register}"))
            else:
                self.lines.append(_constant(value, register, self.avx512))
        return self.registers[value]

    def _vacant(self) -> str:
        if self.free:
            return self.free.pop()
        uses, homes, place, needed = self.uses, self.homes, self.place, self.needed
        # Giving up a value that memory lacks costs a store as well as a load.
        _, value = max(
            [((uses[v][-1] - place) << (v in homes), v) for v in self.registers if v not in needed]
        )
        register = self.registers.pop(value)
        if value not in homes and value not in (ZEROS, ONES):
            plane = self.free_spills.pop() if self.free_spills else self.spill_end
            self.spill_end = max(self.spill_end, plane + 1)
            self.lines.append(_Access(f"vmovaps {register},", plane, ""))
            homes[value], self.residents[plane] = plane, value
        return register

    def _forget(self, value: str) -> None:
        if value in self.registers:
            self.free.append(self.registers.pop(value))
        if (plane := self.homes.pop(value, None)) is not None:
            del self.residents[plane]
            if plane >= self.first_spill:
                self.free_spills.append(plane)
