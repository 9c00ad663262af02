/* Weak, so that firmware may bring its own. */
#include "string.h"

#define REPLACEABLE __attribute__((weak, no_builtin))

REPLACEABLE void *memmove(void *to, const void *from, size_t size)
{
    unsigned char *out = to;
    const unsigned char *in = from;
    if (out < in)
        for (size_t i = 0; i < size; i++)
            out[i] = in[i];
    else
        while (size--)
            out[size] = in[size];
    return to;
}

REPLACEABLE int memcmp(const void *left, const void *right, size_t size)
{
    const unsigned char *a = left, *b = right;
    for (size_t i = 0; i < size; i++)
        if (a[i] != b[i])
            return a[i] - b[i];
    return 0;
}

REPLACEABLE size_t strlen(const char *text)
{
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}
