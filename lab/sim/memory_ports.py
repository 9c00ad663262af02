"""Machine code for memory ports, which carry words between planes and a memory's rows.

Lanes that run the same program mostly use the same address, and then a port moves one row by whole
vectors. Otherwise it moves each lane's word by itself.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sidelab.lab.sim.cells import MUX
from sidelab.lab.sim.ir import ONES, ZEROS, Function, splat
from sidelab.lab.sim.layout import SPARE_ROWS, Layout
from sidelab.lab.sim.netlist import Memory

_UNROLL = 8
#: Planes that a port may use as it likes: 32 each for offsets, words and masks.
WORK_PLANES = 96
_OFFSETS, _WORDS, _MASKS = 0, 32, 64


def transposed(function: Function, vectors: list[str], wanted: int = 32) -> list[str]:
    """Transposes the 32 × 32 bits at each place in 32 vectors. Missing vectors are zero."""
    rows = vectors + [ZEROS] * (32 - len(vectors))

    def exchange(low: int, distance: int) -> None:
        mask = splat(sum(1 << bit for bit in range(32) if not bit & distance))
        a, b = rows[low], rows[low + distance]
        if a == b == ZEROS:
            return
        for index, kept, moved, shift in ((low, a, b, "shl"), (low + distance, b, a, "lshr")):
            moved = moved if moved == ZEROS else function.binary(shift, moved, splat(distance))
            pair = (moved, kept) if shift == "shl" else (kept, moved)
            rows[index] = function.gate(MUX, *pair, mask)

    def split(first: int, distance: int) -> None:
        if distance and first < wanted:
            for low in range(first, first + distance):
                exchange(low, distance)
            split(first, distance // 2)
            split(first + distance, distance // 2)

    def join(first: int, distance: int) -> None:
        if distance:
            join(first, distance // 2)
            join(first + distance, distance // 2)
            for low in range(first, first + distance):
                exchange(low, distance)

    # The stages commute. Either order leaves out the work on vectors that are zero or unwanted.
    (split if wanted < 32 else join)(0, 16)
    return rows[:wanted]


class PortWriter:
    """Writes each distinct port function once. All take (operand planes, first row, work planes)."""

    def __init__(self, layout: Layout, ternary: bool) -> None:
        self.layout = layout
        self.ternary = ternary
        self.functions: dict[tuple, Function] = {}

    def read(self, memory: Memory, address_bits: int) -> str:
        """Operands: the address, the enable, then the data."""
        return self._shared(self._read, memory.first, memory.depth, memory.width, address_bits)

    def write(self, memory: Memory, address_bits: int, enable_of_bit: tuple[int, ...]) -> str:
        """Operands: the address, the data, then each distinct enable."""
        return self._shared(self._write, memory.first, memory.depth, address_bits, enable_of_bit)

    def transpose(self, given: int, wanted: int) -> str:
        """Takes (source, destination, nothing)."""
        return self._shared(self._transpose, given, wanted)

    def _shared(self, write: Callable[..., None], *shape: object) -> str:
        key = (write.__name__, *shape)
        if key not in self.functions:
            name = f"port{len(self.functions)}"
            self.functions[key] = Function(name, self.layout.lanes, self.ternary, "%base", "%rows", "%work")
            write(self.functions[key], *shape)
        return self.functions[key].name

    def _transpose(self, f: Function, given: int, wanted: int) -> None:
        for index, vector in enumerate(transposed(f, [f.load(i) for i in range(given)], wanted)):
            f.store(vector, index, "%rows")

    def _read(self, f: Function, first: int, depth: int, width: int, address_bits: int) -> None:
        enable, scattered, end = f.load(address_bits), f.label(), f.label()
        tables = [(low, min(32, width - low)) for low in range(0, width, 32)]
        f.unless(f.any(enable), end)
        row = self._common_row(f, address_bits, enable, first, depth, depth, scattered)
        for low, bits in tables:
            source = f.word(self._table(depth, low), row)
            f.call(self.transpose(32, bits), source, f.plane(address_bits + 1 + low), "null")
        f.line(f"br label %{end}\n{scattered}:")
        self._lane_offsets(f, address_bits, enable, first, depth, depth)
        for low, bits in tables:
            with self._lane_loop(f, f.word(self._table(depth, low), "%rows")) as lanes:
                for stored, work in lanes:
                    f.line(f"store i32 {f.value(f'load i32, ptr {stored}')}, ptr {work(_WORDS)}")
            f.call(
                self.transpose(32, bits), f.plane(_WORDS, "%work"), f.plane(address_bits + 1 + low), "null"
            )
        f.begin(end)

    def _write(
        self, f: Function, first: int, depth: int, address_bits: int, enable_of_bit: tuple[int, ...]
    ) -> None:
        """The caller has found that some lane writes."""
        width, scattered, end = len(enable_of_bit), f.label(), f.label()
        enables = [f.load(address_bits + width + index) for index in range(max(enable_of_bit) + 1)]
        active = enables[0]
        for enable in enables[1:]:
            active = f.binary("or", active, enable)

        def prepare(low: int) -> list[str]:
            """Leaves a table's words in the work planes, and returns the bits to write in each."""
            bits = enable_of_bit[low : low + 32]
            f.call(
                self.transpose(len(bits), 32), f.plane(address_bits + low), f.plane(_WORDS, "%work"), "null"
            )
            masks = [ZEROS] * 32
            for index in set(bits):
                covered = splat(sum(1 << bit for bit, enable in enumerate(bits) if enable == index))
                lanes = (_lane_mask(f, enables[index], vector) for vector in range(32))
                masks = [
                    f.binary("or", m, f.binary("and", n, covered)) for m, n in zip(masks, lanes, strict=True)
                ]
            return masks

        row = self._common_row(f, address_bits, active, first, depth, depth + 1, scattered)
        for low in range(0, width, 32):
            target = f.word(self._table(depth, low), row)
            for index, mask in enumerate(prepare(low)):
                f.store(
                    f.gate(MUX, f.load(index, target), f.load(_WORDS + index, "%work"), mask), index, target
                )
        f.line(f"br label %{end}\n{scattered}:")
        self._lane_offsets(f, address_bits, active, first, depth, depth + 1)
        for low in range(0, width, 32):
            masks = prepare(low)
            for index, mask in enumerate(masks if len(enables) > 1 else []):
                f.store(mask, _MASKS + index, "%work")
            with self._lane_loop(f, f.word(self._table(depth, low), "%rows")) as lanes:
                for stored, work in lanes:
                    word = f.value(f"load i32, ptr {work(_WORDS)}")
                    if len(enables) > 1:
                        old, mask = (f.value(f"load i32, ptr {at}") for at in (stored, work(_MASKS)))
                        change = f.value(f"and i32 {f.value(f'xor i32 {old}, {word}')}, {mask}")
                        word = f.value(f"xor i32 {old}, {change}")
                    f.line(f"store i32 {word}, ptr {stored}")
        f.begin(end)

    def _table(self, depth: int, low_bit: int) -> int:
        return low_bit // 32 * (depth + SPARE_ROWS) * self.layout.row_words

    def _common_row(
        self,
        f: Function,
        address_bits: int,
        active: str,
        first: int,
        depth: int,
        outside: int,
        scattered: str,
    ) -> str:
        """The row that all active lanes address. Jumps to `scattered` if they differ."""
        address, differing = "0", ZEROS
        for bit in range(address_bits):
            plane = f.load(bit)
            high = f.any(f.binary("and", plane, active))
            expected = f.value(f"select i1 {high}, {f.vector} {ONES}, {f.vector} {ZEROS}")
            differing = f.binary("or", differing, f.binary("xor", plane, expected))
            address = f.value(f"or i64 {address}, {f.value(f'select i1 {high}, i64 {1 << bit}, i64 0')}")
        f.unless(f.value(f"xor i1 {f.any(f.binary('and', differing, active))}, true"), scattered)
        row = f.value(f"sub i64 {address}, {first}")
        row = f.value(f"select i1 {f.value(f'icmp ult i64 {row}, {depth}')}, i64 {row}, i64 {outside}")
        return f.word(f.value(f"mul i64 {row}, {self.layout.row_words}"), "%rows")

    def _lane_offsets(
        self, f: Function, address_bits: int, active: str, first: int, depth: int, outside: int
    ) -> None:
        """Leaves each lane's offset from the first row in the work planes: of `outside` for an idle one."""
        f.call(self.transpose(address_bits, 32), "%base", "%work", "null")
        for index in range(32):
            row = f.binary("sub", f.load(_OFFSETS + index, "%work"), splat(first))
            row = f.binary("or", row, f.binary("xor", _lane_mask(f, active, index), ONES))
            inside = f.value(f"icmp ult {f.vector} {row}, {splat(depth)}")
            row = f.value(
                f"select <{f.elements} x i1> {inside}, {f.vector} {row}, {f.vector} {splat(outside)}"
            )
            f.store(f.binary("mul", row, splat(self.layout.row_words)), _OFFSETS + index, "%work")

    @contextmanager
    def _lane_loop(self, f: Function, table: str) -> Iterator[Iterator[tuple[str, Callable[[int], str]]]]:
        """A loop over all lanes, with each lane's word in the memory and its place in the work planes."""
        before, loop = f.label(), f.label()
        f.begin(before)
        f.begin(loop)
        lane = f.value(f"phi i64 [0, %{before}], [%{loop}.next, %{loop}]")
        column, own = f.word(lane, table), f.word(lane, "%work")

        def lanes() -> Iterator[tuple[str, Callable[[int], str]]]:
            for step in range(_UNROLL):

                def work(plane: int, step: int = step) -> str:
                    return f.word(plane * f.elements + step, own)

                offset = f.value(f"zext i32 {f.value(f'load i32, ptr {work(_OFFSETS)}')} to i64")
                yield f.word(step, f.word(offset, column)), work

        yield lanes()
        f.line(f"%{loop}.next = add i64 {lane}, {_UNROLL}")
        f.unless(f.value(f"icmp eq i64 %{loop}.next, {self.layout.lanes}"), loop)


def _lane_mask(f: Function, plane: str, vector: int) -> str:
    """All ones in the words of the row's `vector` whose lanes are set in `plane`."""
    return f.binary("ashr", f.binary("shl", plane, splat(31 - vector)), splat(31))
