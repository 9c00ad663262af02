"""Machine code for the inner loops of a simulation with delays. Each handles all lanes at once.

A waveform is a run of planes, one for each time step. Before its first plane and after its last it holds.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise

import llvmlite.binding as llvm

from sidelab._cache import code_digest
from sidelab.lab.sim.codegen.counters import full_adder
from sidelab.lab.sim.codegen.ir import ONES, ZEROS, Function, Instructions, write_modules
from sidelab.lab.sim.kernel import instructions, load_machine_code
from sidelab.lab.support.cache import digest
from sidelab.lab.timing.structure import Logic

#: A cell's loop keeps its recent values in registers, so longer delays than this many steps take another way.
LONGEST_DELAY = 16
#: It takes so many steps at once. A waveform repeats its ends, so that a block can begin or end at either.
BLOCK = 4
#: A cell's loop is given these addresses and numbers, and then three addresses for each input.
STEPS, OUTPUT, SETTLED, FIRST, LAST, INPUTS = range(6)
COUNTER_BITS, TOTAL_BITS, TOGGLES_AT_ONCE = 8, 32, 8
NEVER = 1 << 40
_CODE = code_digest(__name__)
#: The logic, its number of inputs, and the delays of a rising and of a falling output.
Shape = tuple[Logic, int, int, int]


def write_loops(shapes: Sequence[Shape], lanes: int, ternary: bool) -> Iterator[str]:
    """The functions `count`, `add`, and `cell0` and so on."""
    counting = Function("count", lanes, ternary, "%base", "%at", "%stride", "%stop")
    adding = Function("add", lanes, ternary, "%base", "%counter")
    cells = [Function(f"cell{number}", lanes, ternary) for number in range(len(shapes))]
    _count_toggles(counting)
    _add_counter(adding)
    for function, shape in zip(cells, shapes, strict=True):
        _evaluate_cell(function, *shape)
    return write_modules([counting, adding, *cells])


def _evaluate_cell(f: Function, logic: Logic, inputs: int, rise: int, fall: int) -> None:
    """Writes the old output and then one plane for each step, and notes the first and last that differ.

    The delay is inertial: the output takes a level once the logic has given it for that level's whole delay.
    """

    def place(index: int) -> str:
        return f.value(f"getelementptr i64, ptr %base, i64 {index}")

    def argument(index: int, kind: str = "i64") -> str:
        return f.value(f"load {kind}, ptr {place(index)}")

    def output_at(offset: str) -> str:
        return f.value(f"getelementptr i8, ptr {output}, i64 {offset}")

    def logic_at(step: int) -> str:
        values = [f.load(step, block) for block in blocks]
        for table, operands in logic:
            given = [values[operand] for operand in operands]
            values.append(f.gate(table, *given) if given else ONES if table else ZEROS)
        return values[-1]

    size, output, settled = f.elements * 4, argument(OUTPUT, "ptr"), argument(SETTLED, "ptr")
    waves = [_padded(f, *(argument(INPUTS + 3 * i + part) for part in range(3))) for i in range(inputs)]
    end, old = f.value(f"mul i64 {argument(STEPS)}, {size}"), f.load(0, settled)
    for step in range(1 - BLOCK, 1):
        f.store(old, step, output)

    f.begin("block")
    offset = f.value("phi i64 [0, %entry], [%next, %block]")
    first = f.value(f"phi i64 [{NEVER}, %entry], [%first, %block]")
    last = f.value("phi i64 [0, %entry], [%last, %block]")
    carried = [f"%carried{i}" for i in range(max(rise, fall, 1))]
    *recent, before = (f.value(f"phi {f.vector} [{old}, %entry], [{name}, %block]") for name in carried)
    blocks = [
        _pointer(f, _limited(f, _limited(f, f.value(f"add i64 {start}, {offset}"), "slt", low), "sgt", high))
        for start, low, high in waves
    ]
    high, not_low = _windows(f, "and", recent, max(1, rise)), _windows(f, "or", recent, max(1, fall))
    levels, written = [before], output_at(offset)
    for step in range(BLOCK):
        recent.append(level := logic_at(step))
        if max(rise, fall) > 1:
            level = f.binary("or", next(high), f.binary("and", levels[-1], next(not_low)))
        f.store(level, step + 1, written)
        levels.append(level)
    for name, value in zip(carried, [*recent[BLOCK:], level], strict=True):
        f.line(f"{name} = bitcast {f.vector} {value} to {f.vector}")
    # No pulse is shorter than the shorter delay, so the levels between need no look.
    moved = f.any(f.union(f.binary("xor", each, before) for each in levels[: 0 : -max(1, min(rise, fall))]))
    f.line(f"%next = add i64 {offset}, {BLOCK * size}")
    f.line(f"%last = bitcast i64 {_chosen(f, moved, offset, last)} to i64")
    f.line(f"%first = bitcast i64 {_limited(f, _chosen(f, moved, offset, NEVER), 'sgt', first)} to i64")
    f.unless(f.value(f"icmp eq i64 %next, {end}"), "block")

    f.store(level, 0, settled)
    after = output_at("%next")
    for step in range(1, BLOCK):
        f.store(level, step, after)
    # From the first and the last block with a change to the very steps.
    block = _limited(f, "%first", "sgt", "%last")
    first, last, starting, ending = block, "0", output_at(block), output_at("%last")
    for step in range(BLOCK):
        back = BLOCK - 1 - step
        differs = f.any(f.binary("xor", f.load(back + 1, starting), old))
        first = _chosen(f, differs, f.value(f"add i64 {block}, {back * size}"), first)
        differs = f.any(f.binary("xor", f.load(step, ending), level))
        last = _chosen(f, differs, f.value(f"add i64 %last, {(step + 1) * size}"), last)
    f.line(f"store i64 {first}, ptr {place(FIRST)}\nstore i64 {last}, ptr {place(LAST)}")


def _pointer(f: Function, address: str) -> str:
    return f.value(f"inttoptr i64 {address} to ptr")


def _chosen(f: Function, condition: str, value: str, otherwise: str | int) -> str:
    return f.value(f"select i1 {condition}, i64 {value}, i64 {otherwise}, !unpredictable !{{}}")


def _limited(f: Function, value: str, comparison: str, limit: str) -> str:
    return _chosen(f, f.value(f"icmp {comparison} i64 {value}, {limit}"), limit, value)


def _padded(f: Function, start: str, lowest: str, highest: str) -> tuple[str, str, str]:
    """Where an input's first block is, and the limits of any. One that does not change gets a block here."""
    held, level = f.scratch(BLOCK), f.value(f"load {f.vector}, ptr {_pointer(f, lowest)}, align 4")
    for step in range(BLOCK):
        f.store(level, step, held)
    quiet, held = f.value(f"icmp eq i64 {lowest}, {highest}"), f.value(f"ptrtoint ptr {held} to i64")
    lowest = f.value(f"sub i64 {lowest}, {(BLOCK - 1) * f.elements * 4}")
    return start, _chosen(f, quiet, held, lowest), _chosen(f, quiet, held, highest)


def _windows(f: Function, operation: str, values: list[str], length: int) -> Iterator[str]:
    """For each step of a block, the operation over the last `length` values, to which each step adds one.

    What neighbouring windows share is computed once.
    """

    def windows(ends: range, shared: list[str], covered: range) -> Iterator[str]:
        common = range(ends[-1] - length + 1, ends[0] + 1)
        if parts := shared + [values[index] for index in common if index not in covered]:
            shared = [reduce(partial(f.binary, operation), parts)]
        if len(ends) == 1:
            yield from shared
        else:
            yield from windows(ends[: len(ends) // 2], shared, common)
            yield from windows(ends[len(ends) // 2 :], shared, common)

    return windows(range(len(values), len(values) + BLOCK), [], range(0))


def _count_toggles(f: Function) -> None:
    """Adds to a counter the differences between planes that are `stride` apart, from `at` up to `stop`."""
    at, stride, stop = (f.value(f"ptrtoint ptr %{name} to i64") for name in ("at", "stride", "stop"))
    levels = [f.load(0, "%at")]
    for _ in range(TOGGLES_AT_ONCE):
        at = f.value(f"add i64 {at}, {stride}")
        levels.append(f.load(0, _pointer(f, _limited(f, at, "sgt", stop))))
    carries, bit = [f.binary("xor", *pair) for pair in pairwise(levels)], 0
    while len(carries) > 1:
        total, pairs, carries = f.load(bit), list(zip(carries[::2], carries[1::2], strict=True)), []
        for pair in pairs:
            total, carry = full_adder(f, *pair, total)
            carries.append(carry)
        f.store(total, bit)
        bit += 1
    _carry_through(f, carries[0], range(bit, COUNTER_BITS))


def _add_counter(f: Function) -> None:
    carry = ZEROS
    for bit in range(COUNTER_BITS):
        total, carry = full_adder(f, f.load(bit), f.load(bit, "%counter"), carry)
        f.store(total, bit)
    _carry_through(f, carry, range(COUNTER_BITS, TOTAL_BITS))


def _carry_through(f: Function, carry: str, bits: range) -> None:
    for bit in bits:
        plane = f.load(bit)
        f.store(f.binary("xor", plane, carry), bit)
        carry = f.binary("and", plane, carry)


def load_loops(shapes: Sequence[Shape], lanes: int) -> llvm.ExecutionEngine:
    def write() -> tuple[Iterator[str], None]:
        return write_loops(shapes, lanes, instructions() is Instructions.AVX512), None

    return load_machine_code("cells", digest(shapes, lanes, _CODE), write)[0]
