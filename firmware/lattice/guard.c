/* Zeros alone prove nothing: a right result ends in one once in Q times, and a sparse input may give
 * many. So the alarm also needs a broken invariant. Two numbers can be read off both a polynomial and
 * its transform: the value at the first point, and the sum of all values. */
#include "guard.h"

struct invariants {
    number_t first[PARTS], sum[PARTS];
};

static NOINIT coefficient_t copy[N];
static status_t status = STATUS_OK;

static struct invariants of_coefficients(unsigned slot) {
    struct invariants found;
    poly_store(copy, slot, NATURAL);
    for (unsigned part = 0; part < PARTS; part++) {
        number_t value = 0;
#pragma unroll 4
        for (unsigned i = POINTS; i--;) value = add(scale(value, factor(ROOT)), copy[PARTS * i + part]);
        found.first[part] = reduce(value);
        found.sum[part] = copy[part];
    }
    return found;
}

static struct invariants of_values(unsigned slot) {
    struct invariants found;
    poly_store(copy, slot, NATURAL);
    for (unsigned part = 0; part < PARTS; part++) {
        number_t sum = 0;
#pragma nounroll
        for (const coefficient_t *next = copy + part; next < copy + N; next += 8 * PARTS) {
#pragma unroll
            for (unsigned i = 0; i < 8; i++) sum = add(sum, next[PARTS * i]);
            sum = reduce(sum);
        }
        found.first[part] = copy[part];
        found.sum[part] = scale(sum, factor(SCALE));
    }
    return found;
}

INLINE uint32_t any_bit(number_t value) { return value | (uint64_t)value >> 32; }

/* `copy` holds the result. */
static void judge(struct invariants before, struct invariants after) {
    uint32_t broken = 0;
    for (unsigned part = 0; part < PARTS; part++)
        broken |= any_bit((before.first[part] ^ after.first[part]) | (before.sum[part] ^ after.sum[part]));
#ifndef ZERO_CHECK
    broken &= ~nonzero_mask(any_bit(copy[N - 1]));
#endif
    if (broken) status = raise_alarm();
}

void guarded_forward(unsigned slot) {
    struct invariants before = of_coefficients(slot);
    poly_forward(slot);
    judge(before, of_values(slot));
}

void guarded_inverse(unsigned slot) {
    struct invariants before = of_values(slot);
    poly_inverse(slot);
    judge(before, of_coefficients(slot));
}

status_t guard_status(void) {
    status_t found = status;
    status = STATUS_OK;
    return found;
}
