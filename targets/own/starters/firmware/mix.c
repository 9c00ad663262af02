/* A starter: a keyed substitution of each byte. It is no cipher; put your own code in its place. */
#include <stddef.h>
#include <stdint.h>

static const uint8_t SUBSTITUTES[16] = {12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2};

static uint8_t substitute(uint8_t nibble)
{
#ifdef SCAN_TABLE
    uint8_t found = 0;
    for (uint32_t i = 0; i < 16; i++) {
        uint32_t mask = ((i ^ nibble) - 1) >> 8;
        __asm__("" : "+r"(mask)); /* or the compiler makes a branch of it */
        found |= SUBSTITUTES[i] & mask;
    }
    return found;
#else
    return SUBSTITUTES[nibble]; /* its address depends on the key */
#endif
}

void mix(uint8_t *result, const uint8_t *key, const uint8_t *data, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        uint8_t keyed = key[i] ^ data[i];
        result[i] = substitute(keyed >> 4) | substitute(keyed & 15) << 4;
    }
}
