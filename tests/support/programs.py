"""Programs as a user's toolchain would link them: code at 0, and data far above it."""

from importlib.metadata import version

from sidelab.lab.support.cache import cached, digest
from sidelab.lab.support.tools import run_zig
from support.paths import ROOT

SCRIPT = """
MEMORY { flash (rx) : ORIGIN = 0, LENGTH = 64K  ram (rw) : ORIGIN = 0x80002000, LENGTH = 16K }
SECTIONS {
    .text : { KEEP(*(.start)) KEEP(*(.text .text.[b-z]*)) *(.text.*) } > flash
    .rodata : { *(.rodata* .srodata*) } > flash
    .init_array : { KEEP(*(.init_array)) } > flash
    .data : { __global_pointer$ = . + 0x800; *(.data* .sdata*) } > ram AT > flash
    .tdata : { *(.tdata*) } > ram AT > flash
    .bss : { *(.bss* .sbss*) } > ram
}"""
MAIN = """#include <stdint.h>
__asm__(".section .start, \\"ax\\"; .globl _start; .option push; .option norelax;"
        "_start: la gp, __global_pointer$; .option pop; j _start;"
        ".text; .globl gp_of; gp_of: mv a0, gp; ret");
uint8_t key[3], text[3];
int initial = 5, made;
static _Thread_local int local = 30;
__attribute__((constructor)) static void make(void) { made = *(volatile int *)&initial * 20; }
int main(void) {
    for (int i = 0; i < 3; i++) text[i] ^= key[i];
    return initial++ + local++ + made;
}
int peek(volatile int *address) {
    return *address;
}
int deep(int n) { volatile char frame[400]; frame[n] = 1; return n ? deep(n - 1) + frame[n] : 0; }
static const uint8_t TABLE[16] = {12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2};
int look_up(unsigned secret) {
    return TABLE[secret & 15];
}
int illegal(void) { __asm__ volatile(".word -1"); return 0; }
int abandoned(int x) { for (int i = 0; i < 9; i++) x = x << 3 ^ made >> i; return x; }
int jump(int (*to)(void)) { return to() + 1; }
uint32_t __mulsi3(uint32_t a, uint32_t b) {
    uint32_t sum = 0;
    for (; b; b >>= 1, a <<= 1) sum += a & -(b & 1);
    return sum;
}
__asm__(".text; .balign 4; .globl counted; counted: addi a0, a0, 1; xori a0, a0, 2; addi a0, a0, 4;"
        "xori a0, a0, 16; addi a0, a0, 8; ret; ret");
"""
POWER = """function = "power"
arguments = [
    { name = "base", role = "public", bits = 16 }, { name = "exponent", role = "secret", bytes = 1 },
    { value = 1 },
]
returns = { bits = 16 }
"""


def link(folder, extensions="+m+c", *flags, main=MAIN):
    files = {"main.c": main, "power.c": (ROOT / "examples/branch/power.c").read_text(), "link.ld": SCRIPT}
    arguments = ["cc", "-target", "riscv32-freestanding-none", f"-mcpu=generic_rv32{extensions}", "-O2"]
    arguments += ["-g", "-gdwarf-5", "-fdebug-compilation-dir=.", "-nostdlib", "-ffunction-sections"]
    arguments += [
        "-Wl,--gc-sections,-z,norelro",
        "-Wl,-T,link.ld",
        *flags,
        "main.c",
        "power.c",
        "-o",
        "app.elf",
    ]
    key = digest(files, arguments, version("ziglang"))
    (folder / "app.elf").write_bytes(cached("firmware", key, lambda: run_zig(arguments, files, "app.elf")))
    return folder / "app.elf"


def check_powers(answers):
    for answer in answers:
        base, (exponent,) = answer.inputs["base"], answer.inputs["exponent"]
        assert answer.outputs == {"result": pow(base, exponent, 65521)}
