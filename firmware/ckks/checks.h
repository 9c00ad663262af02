/* The checks of an encryption. The product is all that hides the message. */
#pragma once
#include "datapath.h"
#include "lattice/spots.h"

#ifdef ZERO_CHECK
/* Of a right product, about 2 N / q values are zero. More than this come less than once in 10^13 times. */
#define MOST_ZEROS 8

static const uint32_t *values_of(unsigned slot) {
    static NOINIT uint32_t values[N];
    phase(PHASE_CHECKING);
    store(values, slot);
    return values;
}

static bool product_vanishes(void) {
    const uint32_t *product = values_of(SLOT_B);
    unsigned zeros = N;
#pragma unroll 8
    for (unsigned i = 0; i < N; i++) zeros += nonzero_mask(product[i]);
    return zeros > MOST_ZEROS;
}
#else
INLINE bool product_vanishes(void) { return false; }
#endif

#ifdef PRODUCT_CHECK
static NOINIT uint32_t noted[SAMPLED_POLYNOMIALS][SPOTS];

static void note_spots(sampled_t which, unsigned slot) {
    const uint32_t *values = values_of(slot);
    for (unsigned j = 0; j < SPOTS; j++) noted[which][j] = values[spot(j)];
}

/* Whether the stored `half` is other than known * u + addend at some spot. It takes the same time for all values. */
static bool half_is_wrong(const uint32_t *half, const uint32_t *known, sampled_t addend, uint32_t q) {
    uint32_t inverse = q, wrong = 0;
    phase(PHASE_CHECKING);
    /* Newton's method doubles the three bits that are right at first. */
    for (unsigned step = 0; step < 4; step++) inverse *= 2 - q * inverse;
#pragma nounroll
    for (unsigned j = 0; j < SPOTS; j++) {
        uint64_t excess = (uint64_t)known[spot(j)] * noted[EPHEMERAL][j] + (noted[addend][j] + q - half[spot(j)]);
        /* Only one multiple of q below 2^32 q has that low word. */
        wrong |= high_product((uint32_t)excess * inverse, q) ^ (uint32_t)(excess >> 32);
    }
    return wrong;
}
#else
#define note_spots(which, slot) (void)0
#define half_is_wrong(half, known, addend, q) false
#endif
