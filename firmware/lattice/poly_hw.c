/* poly.h on the NTT core. */
#include "ntt_core.h"
#include "poly.h"
#include "runtime.h"

static void execute(unsigned opcode, unsigned destination, unsigned left, unsigned right) {
#ifdef SHUFFLE
    NTT_BASE[NTT_ORDER] = random_word();
#endif
    NTT_BASE[NTT_COMMAND] = opcode << NTT_OPCODE_SHIFT | destination << NTT_DESTINATION_SHIFT |
                            left << NTT_LEFT_SHIFT | right << NTT_RIGHT_SHIFT |
                            destination << NTT_ADDEND_SHIFT;
    accelerator_wait(NTT_BASE);
}

volatile word_t *poly_input(unsigned slot, order_t order) {
    NTT_BASE[NTT_SELECT] = 2 * slot + order;
    return NTT_BASE + NTT_WINDOW;
}

const volatile word_t *poly_output(unsigned slot, order_t order) { return poly_input(slot, order); }

void poly_forward(unsigned slot) { execute(NTT_FORWARD, slot, 0, 0); }
void poly_inverse(unsigned slot) { execute(NTT_INVERSE, slot, 0, 0); }
void poly_add(unsigned sum, unsigned term) { execute(NTT_ADD, sum, term, 0); }
void poly_subtract(unsigned difference, unsigned term) { execute(NTT_SUBTRACT, difference, term, 0); }

void poly_multiply(unsigned product, unsigned left, unsigned right) {
    execute(NTT_MULTIPLY, product, left, right);
}

void poly_multiply_add(unsigned sum, unsigned left, unsigned right) {
    execute(NTT_MULTIPLY_ADD, sum, left, right);
}
