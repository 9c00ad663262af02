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
