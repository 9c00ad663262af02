/* Polynomials in numbered slots, which either poly_sw.c or the NTT core holds. Coefficients are reduced. */
#pragma once
#include "arithmetic.h"

#define POLY_WORDS (N * sizeof(coefficient_t) / sizeof(word_t))

/* The forward transform turns natural order into bit-reversed order, so REVERSED shows it sorted. */
typedef enum { NATURAL, REVERSED } order_t;

/* The slot's coefficients, to be overwritten whole or to be read. Valid until the next call. */
volatile word_t *poly_input(unsigned slot, order_t order);
const volatile word_t *poly_output(unsigned slot, order_t order);

void poly_forward(unsigned slot);
void poly_inverse(unsigned slot);

/* Factors need only be below 2^Q_BITS. With an incomplete transform, a product is neither of them. */
void poly_multiply(unsigned product, unsigned left, unsigned right);
void poly_multiply_add(unsigned sum, unsigned left, unsigned right);
void poly_add(unsigned sum, unsigned term);
void poly_subtract(unsigned difference, unsigned term);

void poly_copy(volatile word_t *to, const volatile word_t *from);

INLINE void poly_load(unsigned slot, order_t order, const void *coefficients) {
    poly_copy(poly_input(slot, order), coefficients);
}

INLINE void poly_store(void *coefficients, unsigned slot, order_t order) {
    poly_copy(coefficients, poly_output(slot, order));
}
