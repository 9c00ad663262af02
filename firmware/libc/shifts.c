/* The compiler calls these for 64-bit shifts when it optimises for size. Weak, as in string.c. */
#include <stdint.h>

#define SHIFT __attribute__((weak))

typedef union {
    uint64_t whole;
    struct { uint32_t low, high; };
} halves_t;

/* `near` is the result's half for a count below 32, and `far` that for a larger one. */
static uint32_t choose(int count, uint32_t near, uint32_t far) { return near ^ ((near ^ far) & -(count >> 5 & 1)); }

SHIFT uint64_t __ashldi3(uint64_t value, int count)
{
    halves_t x = {value};
    uint32_t bits = count & 31, low = x.low << bits, high = x.high << bits | x.low >> 1 >> (31 - bits);
    return (halves_t){.low = choose(count, low, 0), .high = choose(count, high, low)}.whole;
}

SHIFT uint64_t __lshrdi3(uint64_t value, int count)
{
    halves_t x = {value};
    uint32_t bits = count & 31, high = x.high >> bits, low = x.low >> bits | x.high << 1 << (31 - bits);
    return (halves_t){.low = choose(count, low, high), .high = choose(count, high, 0)}.whole;
}

SHIFT int64_t __ashrdi3(int64_t value, int count)
{
    uint64_t sign = value >> 63;
    return __lshrdi3(value ^ sign, count) ^ sign;
}
