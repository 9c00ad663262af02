/* A secret polynomial as the sum of SHARES neighbouring slots: two with `mask`, otherwise one. */
#pragma once
#include "guard.h"
#include "poly.h"
#include "runtime.h"

#ifdef MASK
#define SHARES 2
#else
#define SHARES 1
#endif

/* Turns the plain polynomial in `slot` into shares. With the generator off, the first is the secret. */
static inline void shares_split(unsigned slot, order_t order) {
    if (SHARES == 1) return;
    volatile word_t *pairs = poly_input(slot + 1, order);
#pragma nounroll
    for (unsigned i = 0; i < POLY_WORDS; i++) {
        /* Two digits in base Q of a random fraction. Sixteen bits for each would be visibly biased. */
        uint32_t fraction = random_word();
        pairs[i] = high_product(fraction, Q) | high_product(fraction * Q, Q) << 16;
    }
    poly_subtract(slot, slot + 1);
}

/* Comes between work on one share and on the other. Each bank of the core keeps the last row that it read,
 * so this reads one of the blank slot from each. */
static inline void shares_separate(void) {
#ifdef BLANK_SLOT
    const volatile word_t *pairs = poly_output(BLANK_SLOT, NATURAL);
#pragma unroll
    for (unsigned word = 0; word < 2 * PARTS * BUTTERFLIES; word += (PARTS * BUTTERFLIES + 1) / 2) (void)pairs[word];
#endif
}

INLINE void shares_join(unsigned slot) {
    if (SHARES == 2) poly_add(slot, slot + 1);
}

INLINE void shares_transform(void (*transform)(unsigned), unsigned slot) {
    for (unsigned share = 0; share < SHARES; share++) {
        shares_separate();
        transform(slot + share);
    }
    shares_separate();
}

/* The inner product of `count` public slots and as many secrets. One share is finished before the other
 * begins, so that no scratch space goes from one share of a polynomial to its other. */
INLINE void shares_multiply(unsigned result, unsigned known, unsigned secret, unsigned count) {
    for (unsigned share = 0; share < SHARES; share++) {
        shares_separate();
        for (unsigned i = 0; i < count; i++)
            guarded_multiply(result + share, known + i, secret + SHARES * i + share, i > 0);
    }
}
