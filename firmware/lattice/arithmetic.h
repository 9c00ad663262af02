/* Arithmetic modulo Q in constant time.
 *
 * A twiddle w is stored as -w * 2^WORD_BITS mod Q, its Montgomery form. Below 2^14, a product fits one
 * word: two multiplications then give a reduced result, and sums may stay unreduced until the next one.
 */
#pragma once
#include <stdint.h>

#include "ring.h"

#define INLINE static inline __attribute__((always_inline))
#define LAZY (Q < 1 << 14)

/* Byte strings and polynomials move as whole words. */
typedef uint32_t __attribute__((may_alias)) word_t;

/* Hides a mask from the optimiser, which would turn its use into a branch. */
INLINE uint32_t opaque(uint32_t value) {
    __asm__("" : "+r"(value));
    return value;
}

/* All ones unless `value` is zero. */
INLINE uint32_t nonzero_mask(uint32_t value) { return opaque((int32_t)opaque(value | -value) >> 31); }

#if WORD_BITS == 32
typedef uint32_t number_t;

INLINE number_t high_product(number_t a, number_t b) { return (uint64_t)a * b >> 32; }

/* -Q..Q-1 to 0..Q-1 */
INLINE number_t lift(number_t a) { return a + (opaque((int32_t)a >> 31) & Q); }
#else
typedef uint64_t number_t;

INLINE number_t high_product(number_t a, number_t b) {
    uint64_t a0 = (uint32_t)a, a1 = a >> 32, b0 = (uint32_t)b, b1 = b >> 32;
    uint64_t middle = a1 * b0 + (a0 * b0 >> 32);
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (uint32_t)middle) >> 32);
}

INLINE number_t lift(number_t a) { return a + ((int64_t)(int32_t)opaque((int64_t)a >> 63) & Q); }
#endif

INLINE number_t add_reduced(number_t a, number_t b) { return lift(a + b - Q); }
INLINE number_t subtract_reduced(number_t a, number_t b) { return lift(a - b); }

typedef struct {
    number_t montgomery, over_q;
} factor_t;

INLINE factor_t factor(number_t montgomery) { return (factor_t){montgomery, montgomery * Q_INVERSE}; }

#if LAZY
/* a * w in 0..Q-1, for a < 16 Q: a * montgomery is then below 2^32, so it has no high word to subtract. */
INLINE number_t scale(number_t a, factor_t w) { return high_product(a * opaque(w.over_q), Q); }
INLINE number_t reduce(number_t a) { return scale(a, factor(MONTGOMERY_ONE)); }
INLINE number_t add(number_t a, number_t b) { return a + b; }
/* b is at most `bound` * Q. */
INLINE number_t subtract(number_t a, number_t b, unsigned bound) { return a + bound * Q - b; }
#else
INLINE number_t scale(number_t a, factor_t w) {
    return lift(high_product(a * w.over_q, Q) - high_product(a, w.montgomery));
}
INLINE number_t reduce(number_t a) { return a; }
INLINE number_t add(number_t a, number_t b) { return add_reduced(a, b); }
INLINE number_t subtract(number_t a, number_t b, unsigned bound) {
    (void)bound;
    return subtract_reduced(a, b);
}
#endif

INLINE factor_t as_factor(number_t a) { return factor(scale(a, factor(MONTGOMERY_SQUARE))); }
