"""Machine code between 32 planes and the 32 vectors that hold one word for each lane."""

from sidelab.lab.netlist.cells import MUX
from sidelab.lab.sim.codegen.ir import ZEROS, Function, splat


def write_transpose(f: Function, given: int, wanted: int) -> None:
    """Transposes the 32 × 32 bits at each place in the vectors at `%base`, to `%rows`. Missing ones are zero.

    Bits change places within groups of eight vectors, and bytes between the groups. Each fits the registers,
    and they commute, so the order is the one that leaves out the groups which are zero or unwanted.
    """
    between = f.scratch(32)
    if given < 32:
        _swap_bits(f, "%base", between, given, 32)
        _swap_bytes(f, between, "%rows", -(-given // 8), 4)
    else:
        _swap_bytes(f, "%base", between, 4, -(-wanted // 8))
        _swap_bits(f, between, "%rows", 32, wanted)


def _swap_bits(f: Function, source: str, target: str, given: int, wanted: int) -> None:
    def swap_group(first: int | str, loaded: int, stored: int) -> None:
        rows = [f.load(row, f.plane(first, source)) if row < loaded else ZEROS for row in range(8)]
        for row, vector in enumerate(_exchange(f, rows, 1)[:stored]):
            f.store(vector, row, f.plane(first, target))

    whole = min(given, wanted) // 8 * 8
    if whole:
        with f.loop(whole, 8) as first:
            swap_group(first, 8, 8)
    if whole < min(given, wanted):
        swap_group(whole, given - whole, wanted - whole)


def _swap_bytes(f: Function, source: str, target: str, given: int, wanted: int) -> None:
    """`given` and `wanted` are numbers of groups."""
    with f.loop(8) as row:
        rows = [f.load(8 * group, f.plane(row, source)) if group < given else ZEROS for group in range(4)]
        for group, vector in enumerate(_exchange(f, rows, 8, from_highest=wanted < 4)[:wanted]):
            f.store(vector, 8 * group, f.plane(row, target))


def _exchange(f: Function, rows: list[str], bits: int, from_highest: bool = False) -> list[str]:
    """Transposes squares of fields, each of `bits` bits."""
    distances = [1 << stage for stage in range(len(rows).bit_length() - 1)]
    for distance in distances[::-1] if from_highest else distances:
        for low in (low for low in range(len(rows)) if not low & distance):
            rows[low], rows[low + distance] = _swap(f, rows[low], rows[low + distance], distance * bits)
    return rows


def _swap(f: Function, a: str, b: str, bits: int) -> tuple[str, str]:
    """The odd fields of `a` change places with the even ones of `b`."""
    mask, by = splat(sum(1 << bit for bit in range(32) if not bit & bits)), splat(bits)
    if b == ZEROS:
        return (
            (a, b) if a == b else (f.binary("and", a, mask), f.binary("and", f.binary("lshr", a, by), mask))
        )
    if f.ternary:
        return f.gate(MUX, f.binary("shl", b, by), a, mask), f.gate(MUX, b, f.binary("lshr", a, by), mask)
    if bits == 16:
        return _blend(f, a, f.binary("shl", b, by)), _blend(f, f.binary("lshr", a, by), b)
    differing = f.binary("and", f.binary("xor", f.binary("lshr", a, by), b), mask)
    return f.binary("xor", a, f.binary("shl", differing, by)), f.binary("xor", b, differing)


def _blend(f: Function, low: str, high: str) -> str:
    """The low half of each word from one, and the high half from the other."""
    return f.binary("or", f.binary("and", low, splat(0xFFFF)), f.binary("and", high, splat(-0x10000)))
