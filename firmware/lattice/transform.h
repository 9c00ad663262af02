/* The transform in software, on an array of N reduced coefficients. */
#pragma once
#include "arithmetic.h"
#include "twiddles.h"

/* Block b of round r multiplies by twiddle 2^r + b. */
INLINE factor_t twiddle(unsigned index) {
#ifdef TABLES
    return factor(TWIDDLES[index]);
#else
    number_t low = TWIDDLES_LOW[index % (1 << TWIDDLE_LOW_BITS)];
    return factor(scale(low, factor(TWIDDLES_HIGH[index >> TWIDDLE_LOW_BITS])));
#endif
}

void transform_forward(coefficient_t *a);
void transform_inverse(coefficient_t *a);
void reverse_order(coefficient_t *a);
