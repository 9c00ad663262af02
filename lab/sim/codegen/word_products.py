"""Machine code for a product on the processor's own multiplier, with one word for each lane."""

from sidelab.lab.sim.codegen.ir import ZEROS, Function, splat
from sidelab.lab.sim.codegen.transposes import write_transpose
from sidelab.lab.sim.codegen.units import Place


def write_product(
    f: Function, place: Place, left_bits: int, right_bits: int, width: int, signed: bool
) -> None:
    """At `%rows` are both operands, an enable and the result."""
    sizes = [[min(32, bits - low) for low in range(0, bits, 32)] for bits in (left_bits, right_bits, width)]
    firsts, words = (0, left_bits, left_bits + right_bits + 1), [f.scratch(32 * len(each)) for each in sizes]

    def places(number: int, limb: int) -> tuple[str, str]:
        return f.plane(firsts[number] + 32 * limb, "%rows"), f.plane(32 * limb, words[number])

    for operand in range(2):
        for limb, bits in enumerate(sizes[operand]):
            f.call(place.shared(write_transpose, bits, 32), *places(operand, limb), "null")
    with f.loop(32) as vector:
        factors = []
        for operand in range(2):
            limbs = [
                f.load(32 * limb, f.plane(vector, words[operand])) for limb in range(len(sizes[operand]))
            ]
            if signed:
                spare = splat(32 - sizes[operand][-1])
                limbs[-1] = f.binary("ashr", f.binary("shl", limbs[-1], spare), spare)
            factors.append(limbs)
        for limb, word in enumerate(_multiply(f, factors[0], factors[1], len(sizes[2]), signed)):
            f.store(word, 32 * limb, f.plane(vector, words[2]))
    for limb, bits in enumerate(sizes[2]):
        f.call(place.shared(write_transpose, 32, bits), *places(2, limb)[::-1], "null")


def _multiply(f: Function, left: list[str], right: list[str], limbs: int, signed: bool) -> list[str]:
    """The lowest `limbs` words of the product."""
    if limbs == 1:
        return [f.binary("mul", left[0], right[0])]
    # x86 multiplies the even words of two vectors to double words, so the odd ones take a second turn.
    wide, is_short = f"<{f.elements // 2} x i64>", len(left) == len(right) == 1 and limbs == 2

    def binary(operation: str, a: str, b: str = "splat (i64 32)") -> str:
        return f.value(f"{operation} {wide} {a}, {b}")

    def widen(word: str, odd: int) -> str:
        word = f.value(f"bitcast {f.vector} {word} to {wide}")
        return binary("ashr" if signed and is_short else "lshr", word if odd else binary("shl", word))

    if signed and not is_short:
        left, right = ([*each, *[f.binary("ashr", each[-1], splat(31))] * limbs] for each in (left, right))
    halves = []
    for odd in range(2):
        total = [ZEROS] * limbs
        for i, a in enumerate(left[:limbs]):
            carry = ZEROS
            for k, b in enumerate(right[: limbs - i], i):
                product = binary("mul", widen(a, odd), widen(b, odd))
                product = binary("add", binary("add", product, total[k]), carry)
                total[k], carry = binary("and", product, "splat (i64 4294967295)"), binary("lshr", product)
            if k + 1 < limbs:
                total[k + 1] = carry
        halves.append(total)
    joined = (binary("or", even, binary("shl", odd)) for even, odd in zip(*halves, strict=True))
    return [f.value(f"bitcast {wide} {word} to {f.vector}") for word in joined]
