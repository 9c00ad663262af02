"""Machine code for the inner loops of a simulation with delays. Each handles all lanes at once.

A waveform is a run of planes, one for each time step. Before its first plane and after its last it holds.
"""

from collections.abc import Sequence
from functools import partial, reduce

import llvmlite.binding as llvm

from sidelab._cache import code_digest
from sidelab.lab.sim.codegen.counters import full_adder
from sidelab.lab.sim.codegen.ir import ONES, ZEROS, Function, Instructions
from sidelab.lab.sim.kernel import instructions, load_machine_code
from sidelab.lab.support.cache import digest
from sidelab.lab.timing.structure import Logic

#: A cell's loop keeps its recent values in registers, so longer delays than this many steps take another way.
LONGEST_DELAY = 16
#: A cell's loop is given these addresses and numbers, and then three addresses for each input.
STEPS, OUTPUT, SETTLED, FIRST, LAST, INPUTS = range(6)
COUNTER_BITS, TOTAL_BITS, TOGGLES_AT_ONCE = 8, 32, 4
NEVER = 1 << 40
_CODE = code_digest(__name__)
#: The logic, its number of inputs, and the delays of a rising and of a falling output.
Shape = tuple[Logic, int, int, int]


def write_module(shapes: Sequence[Shape], lanes: int, ternary: bool) -> str:
    """The functions `count`, `add`, and `cell0` and so on."""
    counting = Function("count", lanes, ternary, "%base", *(f"%at{i}" for i in range(TOGGLES_AT_ONCE + 1)))
    adding = Function("add", lanes, ternary, "%base", "%counter")
    cells = [Function(f"cell{number}", lanes, ternary) for number in range(len(shapes))]
    _count_toggles(counting)
    _add_counter(adding)
    for function, shape in zip(cells, shapes, strict=True):
        _evaluate_cell(function, *shape)
    vector = counting.vector
    pternlog = f"declare {vector} @llvm.x86.avx512.pternlog.d.{lanes}({vector}, {vector}, {vector}, i32)\n"
    attributes = f'attributes #0 = {{ "min-legal-vector-width"="{lanes}" "prefer-vector-width"="{lanes}" }}\n'
    functions = "".join(function.text() for function in (counting, adding, *cells))
    return functions + (pternlog if ternary else "") + attributes


def _evaluate_cell(f: Function, logic: Logic, inputs: int, rise: int, fall: int) -> None:
    """Writes the old output and then one plane for each step, and notes the first and last that differ.

    The delay is inertial: the output takes a level once the logic has given it for that level's whole delay.
    """

    def place(index: int) -> str:
        return f.value(f"getelementptr i64, ptr %base, i64 {index}")

    def argument(index: int, kind: str = "i64") -> str:
        return f.value(f"load {kind}, ptr {place(index)}")

    def limited(value: str, comparison: str, limit: str) -> str:
        beyond = f.value(f"icmp {comparison} i64 {value}, {limit}")
        return f.value(f"select i1 {beyond}, i64 {limit}, i64 {value}, !unpredictable !{{}}")

    size, output, settled = f.elements * 4, argument(OUTPUT, "ptr"), argument(SETTLED, "ptr")
    waves = [[argument(INPUTS + 3 * index + part) for part in range(3)] for index in range(inputs)]
    end, old = f.value(f"mul i64 {argument(STEPS)}, {size}"), f.load(0, settled)
    f.store(old, 0, output)
    f.begin("step")
    offset = f.value("phi i64 [0, %entry], [%next, %step]")
    first = f.value(f"phi i64 [{NEVER}, %entry], [%first, %step]")
    last = f.value("phi i64 [0, %entry], [%last, %step]")
    before = f.value(f"phi {f.vector} [{old}, %entry], [%level, %step]")
    recent = ["%logic"]
    while len(recent) < max(rise, fall):
        recent.append(f.value(f"phi {f.vector} [{old}, %entry], [{recent[-1]}, %step]"))
    values = []
    for start, lowest, highest in waves:
        address = limited(limited(f.value(f"add i64 {start}, {offset}"), "slt", lowest), "sgt", highest)
        values.append(f.load(0, f.value(f"inttoptr i64 {address} to ptr")))
    for table, operands in logic:
        given = [values[operand] for operand in operands]
        values.append(f.gate(table, *given) if given else ONES if table else ZEROS)
    f.line(f"%logic = bitcast {f.vector} {values[-1]} to {f.vector}")
    level = "%logic"
    if max(rise, fall) > 1:
        high = reduce(partial(f.binary, "and"), recent[:rise][::-1])
        not_low = reduce(partial(f.binary, "or"), recent[:fall][::-1])
        level = f.binary("or", high, f.binary("and", before, not_low))
    f.line(f"%level = bitcast {f.vector} {level} to {f.vector}")
    f.line(f"%next = add i64 {offset}, {size}")
    f.store("%level", 0, f.value(f"getelementptr i8, ptr {output}, i64 %next"))
    moved = f.any(f.binary("xor", "%level", before))
    f.line(f"%last = select i1 {moved}, i64 %next, i64 {last}, !unpredictable !{{}}")
    since = f.value(f"select i1 {moved}, i64 {offset}, i64 {NEVER}, !unpredictable !{{}}")
    f.line(f"%first = bitcast i64 {limited(since, 'sgt', first)} to i64")
    f.unless(f.value(f"icmp eq i64 %next, {end}"), "step")
    f.store("%level", 0, settled)
    f.line(f"store i64 %first, ptr {place(FIRST)}\nstore i64 %last, ptr {place(LAST)}")


def _count_toggles(f: Function) -> None:
    """Adds the differences between five planes in a row to a counter."""
    levels = [f.load(0, f"%at{index}") for index in range(TOGGLES_AT_ONCE + 1)]
    toggles = [f.binary("xor", *levels[index : index + 2]) for index in range(TOGGLES_AT_ONCE)]
    ones, first = full_adder(f, f.load(0), *toggles[:2])
    ones, second = full_adder(f, ones, *toggles[2:])
    twos, carry = full_adder(f, f.load(1), first, second)
    f.store(ones, 0)
    f.store(twos, 1)
    _carry_through(f, carry, range(2, COUNTER_BITS))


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
    def write() -> tuple[str, None]:
        return write_module(shapes, lanes, instructions() is Instructions.AVX512), None

    return load_machine_code("cells", digest(shapes, lanes, _CODE), write)[0]
