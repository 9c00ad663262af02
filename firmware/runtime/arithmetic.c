/* Multiplication and division for what the CPU has no instruction for. The linker drops the unused. */
#include "runtime.h"

/* Constant time. The empty assembly keeps the compiler from making a branch or a product of it. */
#define SHIFT_AND_ADD(type, a, b)                        \
    type product = 0;                                    \
    for (size_t bit = 0; bit < 8 * sizeof(type); bit++) { \
        int32_t mask = -(int32_t)(b & 1);                \
        __asm__("" : "+r"(mask));                        \
        product += a & (type)(int64_t)mask;              \
        a <<= 1;                                         \
        b >>= 1;                                         \
    }                                                    \
    return product

uint32_t __mulsi3(uint32_t a, uint32_t b) { SHIFT_AND_ADD(uint32_t, a, b); }
uint64_t __muldi3(uint64_t a, uint64_t b) { SHIFT_AND_ADD(uint64_t, a, b); }

/* Not constant time: for public values. */
static uint64_t divide(uint64_t dividend, uint64_t divisor, uint64_t *remainder)
{
    uint64_t rest = 0;
    for (int bit = 0; bit < 64; bit++) {
        bool overflow = rest >> 63;
        rest = rest << 1 | dividend >> 63;
        dividend <<= 1;
        if (overflow || rest >= divisor) {
            rest -= divisor;
            dividend |= 1;
        }
    }
    *remainder = rest;
    return dividend;
}

static uint64_t magnitude(int64_t x) { return x < 0 ? -(uint64_t)x : (uint64_t)x; }

uint64_t __udivdi3(uint64_t a, uint64_t b) { return divide(a, b, &(uint64_t){0}); }

uint64_t __umoddi3(uint64_t a, uint64_t b)
{
    uint64_t remainder;
    divide(a, b, &remainder);
    return remainder;
}

int64_t __divdi3(int64_t a, int64_t b)
{
    uint64_t quotient = __udivdi3(magnitude(a), magnitude(b));
    return (a < 0) != (b < 0) ? -quotient : quotient;
}

int64_t __moddi3(int64_t a, int64_t b)
{
    uint64_t remainder = __umoddi3(magnitude(a), magnitude(b));
    return a < 0 ? -remainder : remainder;
}

uint32_t __udivsi3(uint32_t a, uint32_t b) { return __udivdi3(a, b); }
uint32_t __umodsi3(uint32_t a, uint32_t b) { return __umoddi3(a, b); }
int32_t __divsi3(int32_t a, int32_t b) { return __divdi3(a, b); }
int32_t __modsi3(int32_t a, int32_t b) { return __moddi3(a, b); }
