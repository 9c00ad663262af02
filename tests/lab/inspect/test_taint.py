"""The rules of the secret's flow against plain arithmetic, and the decoder against an assembler."""

import pytest

from sidelab.lab.inspect.operands import Op, decode_operands
from sidelab.lab.inspect.taint import bounds_decide, compare_taint, result_taint, sum_bounds
from sidelab.lab.support.elf import code_spans
from sidelab.lab.support.tools import run_zig


def signed(word):
    return word - (word >> 31 << 32)


RESULTS = {
    Op.ADD: lambda a, b: a + b,
    Op.SUB: lambda a, b: a - b,
    Op.AND: lambda a, b: a & b,
    Op.OR: lambda a, b: a | b,
    Op.XOR: lambda a, b: a ^ b,
    Op.SLL: lambda a, b: a << b % 32,
    Op.SRL: lambda a, b: a >> b % 32,
    Op.SRA: lambda a, b: signed(a) >> b % 32,
    Op.SLT: lambda a, b: signed(a) < signed(b),
    Op.SLTU: lambda a, b: a < b,
    Op.BEQ: lambda a, b: a == b,
    Op.MUL: lambda a, b: a * b,
    Op.MULH: lambda a, b: a * b >> 32,
}
EXACT = Op.ADD, Op.SUB, Op.AND, Op.OR, Op.XOR, Op.SLT, Op.SLTU, Op.BEQ


def variants(value, taint):
    values = [value & ~taint]
    for bit in (1 << place for place in range(32) if taint >> place & 1):
        values += [each | bit for each in values]
    return values


@pytest.mark.parametrize("op", RESULTS, ids=lambda op: op.name)
def test_a_taint_has_every_bit_that_the_secret_can_change(op, rng):
    def few_bits():
        return sum({1 << int(place) for place in rng.choice([0, 1, 2, 4, 5, 16, 30, 31], rng.integers(4))})

    for _ in range(500):
        a, b = (few_bits() ^ int(rng.choice([0, 0xFFFFFFFF, rng.integers(1 << 32)])) for _ in "ab")
        ta, tb, changed = few_bits(), few_bits(), 0
        for result in (RESULTS[op](x, y) for x in variants(a, ta) for y in variants(b, tb)):
            changed |= (result ^ RESULTS[op](a, b)) & 0xFFFFFFFF
        taint = (compare_taint if op is Op.BEQ else result_taint)(op, a, ta, b, tb)
        assert taint == changed if op in EXACT else not changed & ~taint


def test_bounds_hold_every_sum_and_decide_only_what_is_certain(rng):
    for _ in range(500):
        starts = rng.choice([0, (1 << 31) - 4, (1 << 32) - 10], 2) + rng.integers(6, size=2)
        a, b = (range(start, start + int(rng.integers(1, 6))) for start in starts.tolist())
        bounds = a[0], a[-1], b[0], b[-1]
        for op in Op.ADD, Op.SUB:
            low, high = sum_bounds(op, *bounds)
            assert all(low <= RESULTS[op](x, y) % (1 << 32) <= high for x in a for y in b)
        for op in Op.SLT, Op.SLTU, Op.BEQ:
            assert not bounds_decide(op, *bounds) or len({RESULTS[op](x, y) for x in a for y in b}) == 1


def test_compressed_instructions_mean_what_their_full_forms_do():
    lines = ["sub s0, s0, a5", "xor a1, a1, s1", "or a2, a2, a3", "and a4, a4, a0", "add t1, t1, s7"]
    lines += ["add t3, zero, a6", "jalr t2", "ret", "li s9, -7", "lui t0, 0xfffe3", "addi t4, t4, -19"]
    lines += ["addi sp, sp, -512", "j -2048", "jal 1366", "bnez a3, -256", "andi a0, a0, -32"]
    for step in (1 << bit for bit in range(5)):
        lines += [f"{name} a0, a0, {step}" for name in ("slli", "srli", "srai", "andi")]
        lines += [f"{name} a1, {4 * step}(a2)" for name in ("lw", "sw")]
        lines += [f"{name} t1, {scale * step}(sp)" for name in ("lw", "sw") for scale in (4, 8)]
        lines += [f"addi sp, sp, {16 * step}", f"addi a3, sp, {4 * step}", f"addi a3, sp, {32 * step}"]
        lines += [f"j {2 * step}", f"j {64 * step}", f"beqz s1, {2 * step}"]
        lines += [f"beqz s1, {8 * step}"]
    source = "\n".join([".option norelax", ".global _start", "_start:", *lines, ".option norvc", *lines, ""])
    arguments = ["cc", "-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+c", "-nostdlib"]
    ((_, code),) = code_spans(run_zig([*arguments, "-o", "a.elf", "a.S"], {"a.S": source}, "a.elf"))
    assert len(code) == 6 * len(lines)
    for index, line in enumerate(lines):
        short, full = code[2 * index :][:2], code[2 * len(lines) + 4 * index :][:4]
        decoded = [decode_operands(int.from_bytes(each, "little")) for each in (short, full)]
        assert decoded[0] == decoded[1] and decoded[0][0], line
