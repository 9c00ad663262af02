/* The bare transform, with both sides in natural order. */
#include "dmr.h"
#include "guard.h"

void target_init(void) {}

INLINE order_t input_order(int inverse) { return inverse ? REVERSED : NATURAL; }

INLINE void transform(const void *in, void *out, int inverse) {
    phase(PHASE_LOAD);
    poly_load(0, input_order(inverse), in);
    phase(PHASE_TRANSFORM);
    (inverse ? guarded_inverse : guarded_forward)(0);
    phase(PHASE_STORE);
    poly_store(out, 0, input_order(!inverse));
}

#ifdef DMR
static NOINIT coefficient_t result[N] __attribute__((aligned(32)));

/* Nonzero if a coefficient is not below Q. The way back would reduce it and hide the fault. */
static uint32_t unreduced(const coefficient_t *a) {
    number_t signs = 0;
#pragma unroll 8
    for (unsigned i = 0; i < N; i++) signs |= a[i] | ((number_t)(Q - 1) - a[i]);
    return signs >> (WORD_BITS - 1);
}

#ifdef POLY_SLOTS
/* The way back sorts by a loop of its own: a lasting fault in reverse_order() would undo itself. */
static void copy_mirrored(volatile void *to, const volatile void *from) {
    for (unsigned i = 0, mirror = 0; i < N / 2; i++) {
        ((volatile coefficient_t *)to)[mirror] = ((const volatile coefficient_t *)from)[i];
        ((volatile coefficient_t *)to)[mirror + 1] = ((const volatile coefficient_t *)from)[i + N / 2];
        for (unsigned bit = N / 2; bit > 1 && !((mirror ^= bit) & bit);) bit /= 2;
    }
}

INLINE const volatile void *way_back(void *spare, int inverse) {
    if (inverse) {
        poly_load(0, NATURAL, result);
        poly_forward(0);
        copy_mirrored(spare, poly_output(0, NATURAL));
        return spare;
    }
    copy_mirrored(poly_input(0, NATURAL), result);
    poly_inverse(0);
    return poly_output(0, NATURAL);
}
#else
INLINE const volatile void *way_back(void *spare, int inverse) {
    poly_load(0, input_order(!inverse), result);
    (inverse ? poly_forward : poly_inverse)(0);
    return poly_output(0, input_order(inverse));
}
#endif

/* The second computation runs backwards, from the result to the input. It shares no butterfly with the
 * first and meets the twiddles in another order, so a lasting fault in those cannot cancel out.
 * The checks find both buffers by their addresses, since a spoilt pointer would mislead them as it did the work. */
INLINE status_t checked(const void *in, void *out, int inverse) {
    presume_fault();
    transform(in, result, inverse);
    phase(PHASE_REDUNDANCY);
    uint32_t sum = seal_output(result, POLY_WORDS), wrong = unreduced(result);
    wrong |= difference(way_back(out, inverse), &command.input, POLY_WORDS);
    poly_copy(out, (word_t *)result);
    wrong |= input_damage(POLY_WORDS) | image_damage();
    wrong |= sum ^ seal_output(&command.output, POLY_WORDS);
    return confirm(wrong, guard_status());
}
#else
INLINE status_t checked(const void *in, void *out, int inverse) {
    transform(in, out, inverse);
    return guard_status();
}
#endif

status_t op_forward(const struct forward_in *in, struct forward_out *out) { return checked(in->a, out->a, 0); }
status_t op_inverse(const struct inverse_in *in, struct inverse_out *out) { return checked(in->a, out->a, 1); }
