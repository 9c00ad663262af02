/* Zeros alone prove nothing: a right result ends in one once in Q times, and a sparse input may give
 * many. So the alarm also needs a broken invariant. Two numbers can be read off both a polynomial and
 * its transform: the value at the first point, and the sum of all values. */
#include "guard.h"

#include "dmr.h"
#include "spots.h"
#include "transform.h"

struct invariants {
    number_t first[PARTS], sum[PARTS];
};

static NOINIT coefficient_t copy[N];
static status_t status = STATUS_OK;
static bool watching;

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

#ifdef PRODUCT_CHECK
/* The view in which the KEMs load their factors. Software would have to sort a slot for the other. */
#define VIEW (PARTS == 1 ? REVERSED : NATURAL)

typedef number_t spots_t[SPOTS][PARTS];

static void read_spots(spots_t values, unsigned slot) {
    const volatile word_t *pairs = poly_output(slot, VIEW);
#pragma nounroll
    for (unsigned j = 0; j < SPOTS; j++) {
        unsigned first = PARTS * spot(j);
        uint32_t pair = pairs[first / 2] >> 16 * (first % 2);
        for (unsigned part = 0; part < PARTS; part++) values[j][part] = pair >> 16 * part & 0xFFFF;
    }
}

/* sum += a b, modulo X^PARTS - gamma. */
INLINE void multiply_at(number_t *sum, const number_t *a, const number_t *b, unsigned point) {
    factor_t b0 = as_factor(b[0]);
#if PARTS == 1
    sum[0] = add_reduced(sum[0], scale(a[0], b0));
#else
    factor_t b1 = as_factor(b[1]);
    number_t gamma_a1 = scale(a[1], twiddle(POINTS / 2 + point / 2));
    if (point % 2) gamma_a1 = Q - gamma_a1;
    sum[0] = reduce(add(sum[0], add(scale(a[0], b0), scale(gamma_a1, b1))));
    sum[1] = reduce(add(sum[1], add(scale(a[0], b1), scale(a[1], b0))));
#endif
}

void guarded_multiply(unsigned product, unsigned left, unsigned right, int accumulate) {
    spots_t a, b, due, found;
    if (watching) {
        memset(due, 0, sizeof due);
        if (accumulate) read_spots(due, product);
        read_spots(a, left);
        read_spots(b, right);
#pragma nounroll
        for (unsigned j = 0; j < SPOTS; j++) multiply_at(due[j], a[j], b[j], spot(j));
    }
    (accumulate ? poly_multiply_add : poly_multiply)(product, left, right);
    if (!watching) return;
    read_spots(found, product);
    if (difference(due, found, SPOTS * PARTS)) status = raise_alarm();
    /* The other share comes next, and must not overwrite this one. */
    memset(b, 0, sizeof b), memset(due, 0, sizeof due), memset(found, 0, sizeof found);
    __asm__ volatile("" : : "r"(b), "r"(due), "r"(found) : "memory");
}

void guard_products(void) { watching = true; }
#endif

status_t guard_status(void) {
    watching = false;
    status_t found = status;
    status = STATUS_OK;
    return found;
}
