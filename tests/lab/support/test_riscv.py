"""Compressed instructions decode as the full ones that they stand for."""

import numpy as np

from sidelab.lab.support import riscv
from sidelab.lab.support.elf import code_spans
from sidelab.lab.support.tools import run_zig

FORMS = """addi {a}, sp, 8; lw {a}, 4({b}); sw {a}, 4({b}); addi {r}, {r}, 3; jal ra, .; li {r}, 5;
lui {a}, 9;
addi sp, sp, 32; srli {a}, {a}, 3; andi {a}, {a}, 3; xor {a}, {a}, {b}; j .; beqz {a}, .; bnez {a}, .;
slli {r}, {r}, 2; lw {r}, 8(sp); sw {r}, 8(sp); jr {r}; jalr {r}; mv {r}, {a}; add {r}, {r}, {a}; ret;"""


def decoded(text, extensions):
    arguments = ["cc", "-target", "riscv32-freestanding-none", f"-mcpu=generic_rv32{extensions}", "-nostdlib"]
    files = {"a.S": f".option norelax; .globl _start; _start: {text}\n"}
    ((_, code),) = code_spans(run_zig([*arguments, "a.S", "-o", "a.elf"], files, "a.elf"))
    return riscv.decode(riscv.words_at(code, 2)[np.array(riscv.instruction_offsets(code, set())) // 2])


def test_both_lengths_agree(rng):
    registers = zip(*rng.integers(8, 16, (2, 20)), rng.integers(3, 32, 20), strict=True)
    text = "".join(FORMS.format(a=f"x{a}", b=f"x{b}", r=f"x{r}") for a, b, r in registers)
    full, short = decoded(text, ""), decoded(text, "+c")
    assert set(full["bytes"]) == {4} and set(short["bytes"]) == {2} and len(set(full["kind"])) == 5
    for name in ("kind", "base", "stored", "target"):
        assert full[name].tolist() == short[name].tolist()
