/* poly.h in software. A slot is reordered only when the next operation needs the other order. */
#include "poly.h"
#include "runtime.h"
#include "shuffle.h"
#include "transform.h"

static NOINIT coefficient_t slots[POLY_SLOTS][N] __attribute__((aligned(32)));
static uint8_t orders[POLY_SLOTS];

static coefficient_t *arranged(unsigned slot, order_t order) {
    if (PARTS == 1 && orders[slot] != order) reverse_order(slots[slot]);
    orders[slot] = order;
    return slots[slot];
}

volatile word_t *poly_input(unsigned slot, order_t order) {
    orders[slot] = order;
    return (word_t *)slots[slot];
}

const volatile word_t *poly_output(unsigned slot, order_t order) { return (word_t *)arranged(slot, order); }

void poly_forward(unsigned slot) { transform_forward(arranged(slot, NATURAL)); }
void poly_inverse(unsigned slot) { transform_inverse(arranged(slot, NATURAL)); }

INLINE void multiply(unsigned destination, unsigned left, unsigned right, int accumulate) {
    order_t order = orders[left];
    const coefficient_t *a = slots[left], *b = arranged(right, order);
    coefficient_t *c = accumulate ? arranged(destination, order) : slots[destination];
    orders[destination] = order;
    shuffle(POINTS);
#pragma nounroll
    for (unsigned turn = 0; turn < POINTS; turn++) {
        unsigned point = shuffled(turn), i = PARTS * point;
#if PARTS == 1
        number_t product = scale(a[i], as_factor(b[i]));
        c[i] = accumulate ? add_reduced(c[i], product) : product;
#else
        /* BaseCaseMultiply of FIPS 203. Neighbouring points have opposite signs. */
        number_t a0 = a[i], a1 = a[i + 1];
        factor_t b0 = as_factor(b[i]), b1 = as_factor(b[i + 1]);
        number_t gamma_a1 = scale(a1, twiddle(POINTS / 2 + point / 2));
        gamma_a1 += opaque(-(point % 2)) & (Q - 2 * gamma_a1);
        number_t even = add(scale(a0, b0), scale(gamma_a1, b1)), odd = add(scale(a0, b1), scale(a1, b0));
        c[i] = reduce(accumulate ? add(even, c[i]) : even);
        c[i + 1] = reduce(accumulate ? add(odd, c[i + 1]) : odd);
#endif
    }
}

void poly_multiply(unsigned product, unsigned left, unsigned right) { multiply(product, left, right, 0); }
void poly_multiply_add(unsigned sum, unsigned left, unsigned right) { multiply(sum, left, right, 1); }

INLINE void combine(unsigned destination, unsigned term, int negate) {
    coefficient_t *a = slots[destination];
    const coefficient_t *b = arranged(term, orders[destination]);
#pragma unroll 4
    for (unsigned i = 0; i < N; i++) a[i] = negate ? subtract_reduced(a[i], b[i]) : add_reduced(a[i], b[i]);
}

void poly_add(unsigned sum, unsigned term) { combine(sum, term, 0); }
void poly_subtract(unsigned difference, unsigned term) { combine(difference, term, 1); }
