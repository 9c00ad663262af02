/* There is no heap. */
#pragma once

#include <stddef.h>

/* An illegal instruction. That of __builtin_trap() writes to a CSR, which VexRiscv lets pass. */
static inline _Noreturn void abort(void)
{
    for (;;)
        __asm__ volatile(".word 0");
}

static inline int abs(int value) { return value < 0 ? -value : value; }
