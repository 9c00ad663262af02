/* Cuts the operands into digits of 24 bits, runs the multiplier stage by stage, and joins the product's. */
#include "lattice/dmr.h"
#include "ssa_core.h"

void target_init(void) {}

/* Three words make four digits. The core ignores the top byte of a digit's word. */
static void load(volatile uint32_t *digits, const uint32_t *words, unsigned count) {
    const uint32_t *end = words + count;
    for (volatile uint32_t *last = digits + SSA_POINTS / 2; digits != last; digits += 4, words += 3) {
        uint32_t low = words < end ? words[0] : 0;
        uint32_t middle = words + 1 < end ? words[1] : 0, high = words + 2 < end ? words[2] : 0;
        digits[0] = low;
        digits[1] = low >> 24 | middle << 8;
        digits[2] = middle >> 16 | high << 16;
        digits[3] = high >> 8;
    }
}

static void store(uint32_t *words, unsigned count) {
    const volatile uint32_t *digits = SSA_BASE + SSA_PRODUCT;
    for (const uint32_t *end = words + count; words < end; digits += 4, words += 3) {
        uint32_t d0 = digits[0], d1 = digits[1], d2 = digits[2], d3 = digits[3];
        words[0] = d0 | d1 << 24;
        if (words + 1 < end) words[1] = d1 >> 8 | d2 << 16;
        if (words + 2 < end) words[2] = d2 >> 16 | d3 << 8;
    }
}

static void run(uint32_t phase_number, uint32_t command) {
    phase(phase_number);
    SSA_BASE[SSA_COMMAND] = command;
    accelerator_wait(SSA_BASE);
}

static status_t mul(const struct mul_in *in, struct mul_out *out) {
    phase(PHASE_LOAD);
    load(SSA_BASE + SSA_OPERAND_A, in->a, WORDS_OF(in->a));
    load(SSA_BASE + SSA_OPERAND_B, in->b, WORDS_OF(in->b));
    run(PHASE_FORWARD_TRANSFORM, SSA_FORWARD);
    run(PHASE_POINTWISE_PRODUCT, SSA_POINTWISE);
    run(PHASE_INVERSE_TRANSFORM, SSA_INVERSE);
    run(PHASE_CARRY_RECOVERY, SSA_CARRY);
    phase(PHASE_STORE);
    store(out->product, WORDS_OF(out->product));
    return STATUS_OK;
}

OPERATION(mul)
