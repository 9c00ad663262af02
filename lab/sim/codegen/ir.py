"""Writes LLVM functions over planes, as text."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from functools import cache, partial, reduce
from itertools import count, product, takewhile

from sidelab.lab.netlist.simplify import evaluate

ZEROS, ONES = "zeroinitializer", "splat (i32 -1)"
_OPERANDS = (0xF0, 0xCC, 0xAA)


class Instructions(Enum):
    AVX512 = "+avx512vl"
    AVX2 = "+avx2"
    #: Whatever LLVM makes of plain vector operations.
    PORTABLE = ""


def splat(value: int) -> str:
    return f"splat (i32 {value})"


class Function:
    """`void name(ptr %base, ...)`, in which planes are addressed from `%base` unless another is given."""

    def __init__(self, name: str, lanes: int, ternary: bool, *pointers: str) -> None:
        self.name = name
        self.elements = lanes // 32
        self.vector = f"<{self.elements} x i32>"
        self.ternary = ternary
        self._signature = ", ".join(f"ptr {pointer}" for pointer in pointers or ["%base"])
        self._lines: list[str] = ["entry:"]
        self._names = count()

    def text(self) -> str:
        body = "\n".join(self._lines)
        return f"define void @{self.name}({self._signature}) noinline nounwind #0 {{\n{body}\nret void\n}}\n"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def value(self, expression: str) -> str:
        name = f"%v{next(self._names)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def label(self) -> str:
        return f"block{next(self._names)}"

    def begin(self, label: str) -> None:
        """Starts a block, into which the current one falls."""
        self.line(f"br label %{label}\n{label}:")

    def unless(self, condition: str, label: str) -> None:
        """Jumps to `label` if the condition is false."""
        following = self.label()
        self.line(f"br i1 {condition}, label %{following}, label %{label}\n{following}:")

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        self.unless(condition, after := self.label())
        yield
        self.begin(after)

    @contextmanager
    def loop(self, end: int, stride: int = 1, carried: list[str] | None = None) -> Iterator[str]:
        """Repeats a body without branches, and yields its counter.

        The body finds in `carried` the planes that it left there the last time round.
        """
        before, body = self.label(), self.label()
        self.begin(before)
        self.begin(body)
        counter = self.value(f"phi i64 [0, %{before}], [%{body}.next, %{body}]")
        carried, heads = carried or [], len(self._lines)
        carried[:] = [self.value(f"phi {self.vector} [{first}, %{before}]") for first in carried]
        yield counter
        for line, following in enumerate(carried, heads):
            self._lines[line] += f", [{following}, %{body}]"
        self.line(f"%{body}.next = add i64 {counter}, {stride}")
        self.unless(self.value(f"icmp eq i64 %{body}.next, {end}"), body)

    def call(self, name: str, *pointers: str) -> None:
        self.line(f"call void @{name}({', '.join(f'ptr {pointer}' for pointer in pointers)})")

    def scratch(self, planes: int) -> str:
        """Planes on the stack. Ask before the first branch."""
        return self.value(f"alloca {self.vector}, i32 {planes}, align {4 * self.elements}")

    def word(self, offset: int | str, base: str = "%base") -> str:
        return self.value(f"getelementptr inbounds i32, ptr {base}, i64 {offset}")

    def plane(self, index: int | str, base: str = "%base") -> str:
        return self.value(f"getelementptr inbounds {self.vector}, ptr {base}, i64 {index}")

    def load(self, index: int, base: str = "%base") -> str:
        return self.value(f"load {self.vector}, ptr {self.plane(index, base)}, align {4 * self.elements}")

    def store(self, value: str, index: int, base: str = "%base") -> None:
        self.line(f"store {self.vector} {value}, ptr {self.plane(index, base)}, align {4 * self.elements}")

    def binary(self, operation: str, left: str, right: str) -> str:
        if operation == "and-not":
            return self.binary("and", left, self.binary("xor", right, ONES))
        return self.value(f"{operation} {self.vector} {left}, {right}")

    def select(self, conditions: str, chosen: str, otherwise: str) -> str:
        """Word by word."""
        return self.value(
            f"select <{self.elements} x i1> {conditions}, {self.vector} {chosen}, {self.vector} {otherwise}"
        )

    def any(self, value: str) -> str:
        whole = self.value(f"bitcast {self.vector} {value} to i{32 * self.elements}")
        return self.value(f"icmp ne i{32 * self.elements} {whole}, 0")

    def load_word(self, word: int, base: str = "%base") -> str:
        return self.value(f"load i32, ptr {self.word(word, base)}")

    def store_word(self, value: int | str, word: int, base: str = "%base") -> None:
        self.line(f"store i32 {value}, ptr {self.word(word, base)}")

    def is_raised(self, word: int) -> str:
        """Whether a word of the buffer is nonzero."""
        return self.value(f"icmp ne i32 {self.load_word(word)}, 0")

    def raise_bits(self, word: int, bits: int | str) -> None:
        self.store_word(self.value(f"or i32 {self.load_word(word)}, {bits}"), word)

    def union(self, planes: Iterable[str]) -> str:
        return reduce(partial(self.binary, "or"), planes, ZEROS)

    def gate(self, table: int, *inputs: str) -> str:
        """Any function of up to three planes, with the truth table of a netlist's gate."""
        code = ternary_code(table, (0, 1, 2)[: len(inputs)])
        operands = (*inputs, inputs[0], inputs[0])[:3]
        if self.ternary and _formulas()[code][0] > 1:
            arguments = ", ".join(f"{self.vector} {operand}" for operand in operands)
            intrinsic = f"llvm.x86.avx512.pternlog.d.{32 * self.elements}"
            return self.value(f"call {self.vector} @{intrinsic}({arguments}, i32 {code})")
        return self._formula(code, operands)

    def _formula(self, code: int, operands: tuple[str, ...]) -> str:
        leaves = {0: ZEROS, 0xFF: ONES, **dict(zip(_OPERANDS, operands, strict=True))}
        if code in leaves:
            return leaves[code]
        _, operation, left, right = _formulas()[code]
        return self.binary(operation, self._formula(left, operands), self._formula(right, operands))


@cache
def ternary_code(table: int, places: tuple[int, ...]) -> int:
    """A gate's table for x86's ternary logic, where the first operand is the highest bit of a row's number.

    `places` says which operand each input is.
    """
    return sum(evaluate(table, [row >> 2 - place & 1 for place in places]) << row for row in range(8))


@cache
def _formulas() -> dict[int, tuple[int, str, int, int]]:
    """For each function of three operands, its shortest formula: (operations, last one, its operands)."""
    best = dict.fromkeys((*_OPERANDS, 0, 255), (0, "", 0, 0))
    for cost in takewhile(lambda _: len(best) < 256, count(1)):
        for (a, (first, *_)), (b, (second, *_)) in product(list(best.items()), repeat=2):
            if first + second + 1 == cost:
                for operation, code in {"and": a & b, "or": a | b, "xor": a ^ b, "and-not": a & ~b}.items():
                    best.setdefault(code, (cost, operation, a, b))
    return best
