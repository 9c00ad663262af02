#include "dmr.h"

uint32_t difference(const volatile void *first, const volatile void *second, unsigned words) {
    uint32_t differing = 0;
#pragma nounroll
    for (const volatile word_t *a = first, *b = second, *end = a + words; a != end; a += 8, b += 8) {
#pragma unroll
        for (unsigned i = 0; i < 8; i++) differing |= a[i] ^ b[i];
    }
    return differing;
}

/* The two runs' first shares differ by what their second shares do, and that is fresh randomness. The words
 * are taken in order, so no register goes from a share to its partner. */
uint32_t difference_of_shares(volatile word_t *twin, const volatile word_t *shares, unsigned words) {
    uint32_t differing = 0;
#pragma nounroll
    for (unsigned i = 0; i < 2 * words; i++) twin[i] ^= shares[i];
#pragma nounroll
    for (unsigned i = 0; i < words; i++) differing |= twin[i] ^ twin[words + i];
    return differing;
}
