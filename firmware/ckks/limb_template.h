/* Compiled once for each LIMB, since the transform wants its modulus as a constant. */
#define JOINED(name, number) name##_##number
#define NUMBERED(name, number) JOINED(name, number)
#define transform_forward NUMBERED(transform_forward, LIMB)
#define transform_inverse NUMBERED(transform_inverse, LIMB)
#define reverse_order NUMBERED(reverse_order, LIMB)

#include "lattice/transform.c"
#include "limb.h"

static void multiply_pointwise(uint32_t *product, const uint32_t *term) {
    shuffle(N);
#pragma nounroll
    for (unsigned turn = 0; turn < N; turn++) {
        unsigned i = shuffled(turn);
        product[i] = scale(term[i], as_factor(product[i]));
    }
}

const struct limb NUMBERED(limb, LIMB) = {transform_forward, transform_inverse, multiply_pointwise};
