/* The two functions of the C library that compilers call by themselves. */
#include "runtime.h"

typedef uint32_t __attribute__((may_alias)) word_t;

__attribute__((no_builtin)) void *memcpy(void *restrict to, const void *restrict from, size_t size)
{
    uint8_t *out = to, *end = out + size;
    const uint8_t *in = from;
    if (((uintptr_t)out | (uintptr_t)in) % 4 == 0)
        for (uint8_t *words_end = out + size / 4 * 4; out != words_end; out += 4, in += 4)
            *(word_t *)out = *(const word_t *)in;
    while (out != end)
        *out++ = *in++;
    return to;
}

__attribute__((no_builtin)) void *memset(void *to, int value, size_t size)
{
    uint8_t *out = to, *end = out + size;
    uint32_t word = (uint8_t)value;
    word |= word << 8;
    word |= word << 16;
    if ((uintptr_t)out % 4 == 0)
        for (uint8_t *words_end = out + size / 4 * 4; out != words_end; out += 4)
            *(word_t *)out = word;
    while (out != end)
        *out++ = value;
    return to;
}
