/* Two rounds to a pass, which halves the loads and stores. An odd number of rounds leaves round 0 alone. */
#include "transform.h"

#include "shuffle.h"

#define GROUPS (N / 4)

/* Cooley and Tukey's butterflies. With LAZY, coefficients are at most 3 Q between passes. */
INLINE void forward_group(coefficient_t *a, unsigned step, const factor_t w[3], int last) {
    number_t a0 = reduce(a[0]), a1 = a[step];
    number_t t2 = scale(a[2 * step], w[0]), t3 = scale(a[3 * step], w[0]);
    number_t b0 = add(a0, t2), b2 = subtract(a0, t2, 1);
    number_t b1 = scale(add(a1, t3), w[1]), b3 = scale(subtract(a1, t3, 1), w[2]);
    number_t c[4] = {add(b0, b1), subtract(b0, b1, 1), add(b2, b3), subtract(b2, b3, 1)};
#pragma unroll
    for (unsigned i = 0; i < 4; i++) a[i * step] = last ? reduce(c[i]) : c[i];
}

/* Gentleman and Sande's. With LAZY, coefficients are below 2 Q between passes. */
INLINE void inverse_group(coefficient_t *a, unsigned step, const factor_t w[3], int last) {
    number_t a0 = a[0], a1 = a[step], a2 = a[2 * step], a3 = a[3 * step];
    number_t b0 = add(a0, a1), b1 = scale(subtract(a1, a0, 2), w[2]);
    number_t b2 = add(a2, a3), b3 = scale(subtract(a3, a2, 2), w[1]);
    factor_t outer = last ? factor(SCALED_TWIDDLE) : w[0];
    a[0] = last ? scale(add(b0, b2), factor(SCALE)) : reduce(add(b0, b2));
    a[step] = last ? scale(add(b1, b3), factor(SCALE)) : add(b1, b3);
    a[2 * step] = scale(subtract(b2, b0, 4), outer);
    a[3 * step] = scale(subtract(b3, b1, 1), outer);
}

/* Rounds `round` and `round` + 1. The inverse of a block's twiddle is minus that of its mirror image. */
INLINE void two_rounds(coefficient_t *a, unsigned round, int inverse) {
    unsigned step = GROUPS >> round, run = SHUFFLED ? 1 : step;
#pragma nounroll
    for (unsigned turn = 0; turn < GROUPS / run; turn++) {
        unsigned block = SHUFFLED ? shuffled(turn) / step : turn;
        unsigned index = inverse ? (2 << round) - 1 - block : (1 << round) + block;
        factor_t w[3] = {twiddle(index), twiddle(2 * index), twiddle(2 * index + 1)};
        coefficient_t *group = a + 4 * step * block + (SHUFFLED ? shuffled(turn) % step : 0);
#pragma nounroll
        for (coefficient_t *end = group + run; group != end; group++) {
            if (inverse) inverse_group(group, step, w, round == 0);
            else forward_group(group, step, w, round == ROUNDS - 2);
        }
    }
}

INLINE void outer_round(coefficient_t *a, int inverse) {
    factor_t w = inverse ? factor(SCALED_TWIDDLE) : twiddle(1);
#pragma nounroll
    for (unsigned turn = 0; turn < GROUPS; turn++) {
#pragma unroll
        for (unsigned half = 0; half < 2; half++) {
            coefficient_t *pair = a + 2 * shuffled(turn) + half;
            number_t x = pair[0], y = inverse ? pair[N / 2] : scale(pair[N / 2], w);
            pair[0] = inverse ? scale(add(x, y), factor(SCALE)) : add(x, y);
            pair[N / 2] = inverse ? scale(subtract(y, x, 2), w) : subtract(x, y, 1);
        }
    }
}

void transform_forward(coefficient_t *a) {
    shuffle(GROUPS);
    if (ROUNDS % 2) outer_round(a, 0);
#pragma unroll
    for (int round = ROUNDS % 2; round < ROUNDS; round += 2) two_rounds(a, round, 0);
}

void transform_inverse(coefficient_t *a) {
    shuffle(GROUPS);
#pragma unroll
    for (int round = ROUNDS - 2; round >= 0; round -= 2) two_rounds(a, round, 1);
    if (ROUNDS % 2) outer_round(a, 1);
}

INLINE void swap(coefficient_t *a, coefficient_t *b) {
    coefficient_t held = *a;
    *a = *b;
    *b = held;
}

/* Four indices at a time: those that differ only in their first and last bits. */
void reverse_order(coefficient_t *a) {
    unsigned mirror = 0;
#pragma nounroll
    for (unsigned i = 0; i < N / 2; i += 2) {
#ifdef TABLES
        mirror = MIRRORS[i / 2];
#endif
        swap(a + i + 1, a + mirror + N / 2);
        if (i < mirror) {
            swap(a + i, a + mirror);
            swap(a + i + N / 2 + 1, a + mirror + N / 2 + 1);
        }
#ifndef TABLES
        unsigned bit = N / 4;
        while (!((mirror ^= bit) & bit)) bit /= 2;
#endif
    }
}
