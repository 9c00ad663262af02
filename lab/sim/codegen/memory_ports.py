"""Machine code for memory ports, which carry words between planes and a memory's rows.

Lanes that run the same program mostly use the same address, and then a port moves one row by whole
vectors. Otherwise it sweeps every row of a shallow memory, and moves each lane's word of a deep one.
"""

from collections.abc import Callable
from functools import partial

from sidelab.lab.netlist.cells import MUX
from sidelab.lab.netlist.graph import Memory
from sidelab.lab.sim.codegen.ir import ONES, ZEROS, Function, splat
from sidelab.lab.sim.codegen.transposes import write_transpose
from sidelab.lab.sim.layout import SPARE_ROWS, BufferLayout

_POINTERS = ("%base", "%rows", "%work")
_UNROLL = 16
_SHALLOW_WORDS = 12
#: Planes that a port may use as it likes: 32 each for addresses, words and masks.
WORK_PLANES = 96
_ADDRESSES, _WORDS, _MASKS = 0, 32, 64


class PortWriter:
    """Writes each distinct port function once. All take (operand planes, first row, work planes)."""

    def __init__(self, layout: BufferLayout, ternary: bool) -> None:
        self.layout = layout
        self.ternary = ternary
        self.functions: dict[tuple, Function] = {}

    def read(self, memory: Memory, address_bits: int) -> str:
        """Operands: the address, the enable, then the data."""
        return self.shared(self._read, memory.addresses, address_bits, memory.width)

    def write(self, memory: Memory, address_bits: int, enable_of_bit: tuple[int, ...]) -> str:
        """Operands: the address, the data, then each distinct enable."""
        return self.shared(self._write, memory.addresses, address_bits, enable_of_bit)

    def transpose(self, given: int, wanted: int) -> str:
        """Takes (source, destination, nothing)."""
        return self.shared(write_transpose, given, wanted)

    def shared(
        self, write: Callable[..., object], *shape: object, pointers: tuple[str, ...] = _POINTERS
    ) -> str:
        key = (write.__name__, *shape)
        if key not in self.functions:
            name = f"{write.__name__.strip('_')}_{len(self.functions)}"
            self.functions[key] = Function(name, self.layout.lanes, self.ternary, *pointers)
            write(self.functions[key], *shape)
        return self.functions[key].name

    def _read(self, f: Function, addresses: range, address_bits: int, width: int) -> None:
        enable, differing, end = f.load(address_bits), f.label(), f.label()
        f.unless(f.any(enable), end)
        access = _Access(self, f, addresses, address_bits, enable, spare=0)

        def deliver(words: str, low: int) -> None:
            f.call(self.transpose(32, min(32, width - low)), words, f.plane(address_bits + 1 + low), "null")

        row = access.common_row(differing)
        for low in range(0, width, 32):
            bits = min(32, width - low)
            name = self.shared(self._read_row, bits)
            f.call(name, access.table(low, row), f.plane(address_bits + 1 + low), "null")
        f.line(f"br label %{end}\n{differing}:")
        access.decode()
        for low in range(0, width, 32):
            access.gather(access.table(low))
            deliver(f.plane(_WORDS, "%work"), low)
        f.begin(end)

    def _read_row(self, f: Function, bits: int) -> None:
        """As a transposition, which code, tags and constants do not need: all lanes hold the same word."""
        word, differing = f.broadcast(f.load_word(0)), f.label()
        for vectors in (range(1), range(1, 32)):
            others = f.union(f.binary("xor", f.load(vector), word) for vector in vectors)
            f.unless(f.value(f"xor i1 {f.any(others)}, true"), differing)
        for bit in range(bits):
            f.store(f.binary("ashr", f.binary("shl", word, splat(31 - bit)), splat(31)), bit, "%rows")
        f.line(f"ret void\n{differing}:")
        f.call(self.transpose(32, bits), "%base", "%rows", "null")

    def _write(
        self, f: Function, addresses: range, address_bits: int, enable_of_bit: tuple[int, ...]
    ) -> None:
        """The caller has found that some lane writes."""
        width, differing, end = len(enable_of_bit), f.label(), f.label()
        enables = [f.load(address_bits + width + index) for index in range(max(enable_of_bit) + 1)]
        access = _Access(self, f, addresses, address_bits, f.union(enables), spare=1)

        def prepare(low: int) -> Callable[[str], str]:
            """Leaves a table's words in the work planes, and returns the bits to write by row vector."""
            bits = enable_of_bit[low : low + 32]
            words = f.plane(_WORDS, "%work")
            f.call(self.transpose(len(bits), 32), f.plane(address_bits + low), words, "null")

            def mask(vector: str) -> str:
                written = ZEROS
                for index in sorted(set(bits)):
                    covered = splat(sum(1 << bit for bit, enable in enumerate(bits) if enable == index))
                    lanes = _in_lanes(f, enables[index], _lane_bit(f, vector), covered, ZEROS)
                    written = f.binary("or", written, lanes)
                return written

            return mask

        row = access.common_row(differing)
        for low in range(0, width, 32):
            mask = prepare(low)
            with f.loop(32) as vector:
                stored = f.plane(vector, access.table(low, row))
                word = f.load(_WORDS, f.plane(vector, "%work"))
                f.store(f.gate(MUX, f.load(0, stored), word, mask(vector)), 0, stored)
        f.line(f"br label %{end}\n{differing}:")
        access.decode()
        for low in range(0, width, 32):
            mask = prepare(low)
            access.scatter(access.table(low), mask if len(enables) > 1 else None)
        f.begin(end)


class _Access:
    """The addresses of one port's active lanes. Those beyond the memory get the spare row `spare`."""

    def __init__(
        self, ports: PortWriter, f: Function, addresses: range, bits: int, active: str, spare: int
    ) -> None:
        self.ports, self.f, self.row_words = ports, f, ports.layout.row_words
        self.first, self.depth, self.active = addresses.start, len(addresses), active
        self.outside = self.depth + spare
        self.address = [f.load(bit) for bit in range(bits)]
        self.shallow = self.depth <= _SHALLOW_WORDS

    def table(self, low_bit: int, row: str = "%rows") -> str:
        return self.f.word(low_bit // 32 * (self.depth + SPARE_ROWS) * self.row_words, row)

    def common_row(self, otherwise: str) -> str:
        """The row that all active lanes address. Jumps to `otherwise` if they differ."""
        f, address, differing = self.f, "0", ZEROS
        for bit, plane in enumerate(self.address):
            high = f.any(f.binary("and", plane, self.active))
            expected = f.value(f"select i1 {high}, {f.vector} {ONES}, {f.vector} {ZEROS}")
            differing = f.binary("or", differing, f.binary("xor", plane, expected))
            address = f.value(f"or i64 {address}, {f.value(f'select i1 {high}, i64 {1 << bit}, i64 0')}")
        f.unless(f.value(f"xor i1 {f.any(f.binary('and', differing, self.active))}, true"), otherwise)
        row = f.value(f"sub i64 {address}, {self.first}")
        inside = f.value(f"icmp ult i64 {row}, {self.depth}")
        row = f.value(f"select i1 {inside}, i64 {row}, i64 {self.outside}")
        return f.word(f.value(f"mul i64 {row}, {self.row_words}"), "%rows")

    def decode(self) -> None:
        """Leaves in the work planes the lanes that address each row, or else each lane's offset."""
        f = self.f
        if self.shallow:
            for row in range(self.depth):
                address = self.first + row
                lanes = ZEROS if address >> len(self.address) else self.active
                for bit, plane in enumerate(self.address):
                    lanes = f.binary("and" if address >> bit & 1 else "and-not", lanes, plane)
                f.store(lanes, _ADDRESSES + row, "%work")
            return
        f.call(self.ports.transpose(len(self.address), 32), "%base", f.plane(_ADDRESSES, "%work"), "null")
        with f.loop(32) as vector:
            work = f.plane(vector, "%work")
            rows = f.binary("sub", f.load(_ADDRESSES, work), splat(self.first))
            inside = f.value(f"icmp ult {f.vector} {rows}, {splat(self.depth)}")
            rows = f.select(inside, rows, splat(self.outside))
            rows = _in_lanes(f, self.active, _lane_bit(f, vector), rows, splat(self.outside))
            f.store(f.binary("mul", rows, splat(self.row_words)), _ADDRESSES, work)

    def gather(self, table: str) -> None:
        """Brings each lane's word to the work planes."""
        f = self.f
        if self.shallow:
            rows = [f.load(_ADDRESSES + row, "%work") for row in range(self.depth)]
            with f.loop(32) as vector:
                word, bit, column = ZEROS, _lane_bit(f, vector), f.plane(vector, table)
                for row, lanes in enumerate(rows):
                    word = _in_lanes(f, lanes, bit, f.load(0, f.word(row * self.row_words, column)), word)
                f.store(word, _WORDS, f.plane(vector, "%work"))
            return

        def move(stored: str, work: str) -> None:
            f.line(f"store i32 {f.value(f'load i32, ptr {stored}')}, ptr {f.plane(_WORDS, work)}")

        self._each_lane(table, move)

    def scatter(self, table: str, mask: Callable[[str], str] | None) -> None:
        """Stores each lane's word from the work planes: only the bits in `mask`, if there is one."""
        f = self.f
        if self.shallow:
            rows = [f.load(_ADDRESSES + row, "%work") for row in range(self.depth)]
            with f.loop(32) as vector:
                word, bit = f.load(_WORDS, f.plane(vector, "%work")), _lane_bit(f, vector)
                bits = mask and mask(vector)

                def merge(lanes: str, old: str) -> str:
                    return _in_lanes(f, lanes, bit, f.gate(MUX, old, word, bits) if bits else word, old)

                for row, lanes in enumerate(rows):
                    f.rewrite(f.word(row * self.row_words, f.plane(vector, table)), partial(merge, lanes))
            return
        if mask:
            with f.loop(32) as vector:
                f.store(mask(vector), _MASKS, f.plane(vector, "%work"))

        def move(stored: str, work: str) -> None:
            word = f.value(f"load i32, ptr {f.plane(_WORDS, work)}")
            if mask:
                old, bits = (f.value(f"load i32, ptr {at}") for at in (stored, f.plane(_MASKS, work)))
                change = f.value(f"and i32 {f.value(f'xor i32 {old}, {word}')}, {bits}")
                word = f.value(f"xor i32 {old}, {change}")
            f.line(f"store i32 {word}, ptr {stored}")

        self._each_lane(table, move)

    def _each_lane(self, table: str, move: Callable[[str, str], None]) -> None:
        """Calls `move` with each lane's word in the memory and its place in the work planes."""
        f = self.f
        with f.loop(32 * f.elements, _UNROLL) as lane:
            column, own = f.word(lane, table), f.word(lane, "%work")
            for step in range(_UNROLL):
                work = f.word(step, own)
                offset = f.value(f"zext i32 {f.value(f'load i32, ptr {f.plane(_ADDRESSES, work)}')} to i64")
                move(f.word(step, f.word(offset, column)), work)


def _lane_bit(f: Function, vector: str) -> str:
    """In every word of a plane, the bit of the lanes whose words are in a row's `vector`.

    AVX-512 tests by a mask. Others choose by the sign, so for them it is the shift that brings the bit there.
    """
    number = f.value(f"trunc i64 {vector} to i32")
    return f.broadcast(f.value(f"shl i32 1, {number}" if f.ternary else f"sub i32 31, {number}"))


def _in_lanes(f: Function, plane: str, lane_bit: str, chosen: str, otherwise: str) -> str:
    test, moved = ("ne", "and") if f.ternary else ("slt", "shl")
    condition = f.value(f"icmp {test} {f.vector} {f.binary(moved, plane, lane_bit)}, {ZEROS}")
    return f.select(condition, chosen, otherwise)
