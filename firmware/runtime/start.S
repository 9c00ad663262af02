/* From reset to main(), and from any trap to on_trap(). */

    .section .text.start, "ax"
    .global _start
_start:
    la sp, _stack_top
    la t0, trap
    csrw mtvec, t0

    /* The bus monitor raises the timer interrupt. */
    li t0, 1 << 7
    csrw mie, t0
    csrsi mstatus, 1 << 3

    /* A reset on a board leaves the RAM as it was. */
    la t0, _bss_start
    la t1, _bss_end
1:  bgeu t0, t1, 2f
    sw zero, (t0)
    addi t0, t0, 4
    j 1b
2:  call main

    .align 2
trap:
    la sp, _stack_top
    call on_trap
