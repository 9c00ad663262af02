/* Arithmetic on arrays of words, the lowest first, with no branch on their values. */
#pragma once

#include "runtime.h"
#include "curve_program.h"

/* Returns the borrow. */
static inline bool subtract(uint32_t *difference, const uint32_t *a, const uint32_t *b, size_t words)
{
    uint32_t borrow = 0;
    for (size_t i = 0; i < words; i++) {
        uint32_t word = a[i] - b[i], below = a[i] < b[i];
        difference[i] = word - borrow;
        borrow = below | (word < borrow);
    }
    return borrow;
}

/* sum += factor·number, for SCALAR_WORDS words of each. The word of `sum` above them is overwritten. */
static inline void add_multiple(uint32_t *sum, const uint32_t *number, uint32_t factor)
{
    uint64_t column = 0;
    for (size_t i = 0; i < SCALAR_WORDS; i++) {
        column = (column >> 32) + sum[i] + (uint64_t)factor * number[i];
        sum[i] = column;
    }
    sum[SCALAR_WORDS] = column >> 32;
}
