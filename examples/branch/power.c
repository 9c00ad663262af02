/* base ^ exponent modulo 65521, with a planted leak. */
#include <stdint.h>

/* 2^16 is 15 more than the modulus, so a product folds down with no division and no branch. */
static __attribute__((noinline)) uint32_t multiply(uint32_t a, uint32_t b)
{
    uint32_t product = a * b;
    for (int fold = 0; fold < 3; fold++)
        product = (product >> 16) * 15 + (product & 0xffff);
    return (product + ((product + 15) >> 16) * 15) & 0xffff;
}

uint16_t power(uint16_t base, const uint8_t *exponent, uint32_t length)
{
    uint32_t result = 1;
    for (uint32_t i = 0; i < 8 * length; i++) {
        uint32_t bit = exponent[i / 8] >> (7 - i % 8) & 1;
        result = multiply(result, result);
#ifdef CONSTANT_TIME
        uint32_t mask = -bit;
        __asm__("" : "+r"(mask)); /* or the compiler makes a branch of it again */
        result ^= (result ^ multiply(result, base)) & mask;
#else
        if (bit) /* the planted branch */
            result = multiply(result, base);
#endif
    }
    return result;
}
