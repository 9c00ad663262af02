#include "poly.h"

/* A cache line at a time, so that the loads do not wait behind the stores. */
#define BURST 8

void poly_copy(volatile word_t *to, const volatile word_t *from) {
#pragma nounroll
    for (const volatile word_t *end = from + POLY_WORDS; from != end; from += BURST, to += BURST) {
        word_t words[BURST];
#pragma unroll
        for (unsigned i = 0; i < BURST; i++) words[i] = from[i];
#pragma unroll
        for (unsigned i = 0; i < BURST; i++) to[i] = words[i];
    }
}
