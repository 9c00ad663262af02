/* The operation `repeat`. Every kernel runs from the same addresses, so that only its instruction differs. */
#include "runtime.h"

extern const uint32_t kernels[KERNELS][LENGTH];
extern const int32_t far_offsets[LENGTH];
extern uint32_t kernel_code[COPIES * LENGTH];

/* Runs `rounds` passes each of NOPs, the kernel and NOPs, and returns the kernel's last result. */
uint32_t sequence(const uint32_t operands[LENGTH], uint32_t *scratch, uint32_t rounds);

static uint32_t area[2 * REACH_BYTES / 4];
static uint32_t *const scratch = area + REACH_BYTES / 4;

void target_init(void) {}

void before_trigger(const void *input)
{
    const struct repeat_in *in = input;
    if (in->kernel[0] >= KERNELS)
        return;
    for (size_t copy = 0; copy < COPIES; copy++)
        memcpy(kernel_code + copy * LENGTH, kernels[in->kernel[0]], sizeof kernels[0]);
    for (size_t i = 0; i < LENGTH; i++)
        scratch[far_offsets[i] / 4] = in->operands[i];
    memcpy(scratch, in->operands, sizeof in->operands);
    __asm__ volatile(".word 0x0000100f; nop; nop; nop; nop" ::: "memory"); /* fence.i */
    /* One pass fills the caches. */
    sequence(in->operands, scratch, 1);
}

status_t op_repeat(const struct repeat_in *in, struct repeat_out *out)
{
    if (in->kernel[0] >= KERNELS)
        return STATUS_REJECTED;
    out->result[0] = sequence(in->operands, scratch, ROUNDS);
    return STATUS_OK;
}
