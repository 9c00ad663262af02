/* uint32_t sequence(operands, scratch, rounds). The registers are those of targets/cpu/kernels.py. */

/* The three parts are the same loop, at addresses that count alike, so NOP against NOP differs in nothing. */
.macro part name
    mv t2, s0
    la s1, \name
    mv t0, s1
    j \name
    .balign 512
\name:
1:
    .rept COPIES * LENGTH
    nop
    .endr
    mv t0, s1
    addi t2, t2, -1
    bnez t2, 1b /* To a global name, the assembler would make it a branch and a jump. */
    .rept 4 /* These are fetched past the branch in every pass. */
    nop
    .endr
.endm

    .text
    .option norelax
    .globl sequence, kernel_code
    .balign 32
sequence:
    addi sp, sp, -16
    sw s0, 0(sp)
    sw s1, 4(sp)
    mv s0, a2
    mv t1, a1
    mv t0, a0
    .set offset, 0
    .irp register, a0, a1, a2, a3, a4, a5, a6, a7, t3, t4
    lw \register, offset(t0)
    .set offset, offset + 4
    .endr
    li t5, 0
    li t6, 0

    part nops_before
    part kernel_code
    part nops_after

    mv a0, t6
    lw s0, 0(sp)
    lw s1, 4(sp)
    addi sp, sp, 16
    ret
