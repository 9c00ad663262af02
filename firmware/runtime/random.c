/* The protections' generator: the key stream of ChaCha8, with the command's entropy as the key,
 * a zero nonce, and blocks counted from zero. */
#include "command.h"

#ifndef RANDOM_DOUBLE_ROUNDS
#define RANDOM_DOUBLE_ROUNDS 4
#endif

static NOINIT uint32_t block[16];
static uint32_t words_drawn;

void random_restart(void) { words_drawn = 0; }

static inline uint32_t rotate(uint32_t x, int bits) { return x << bits | x >> (32 - bits); }

#define HALF(a, b, d, bits) x[a] += x[b], x[d] = rotate(x[d] ^ x[a], bits)
#define QUARTER(a, b, c, d) HALF(a, b, d, 16), HALF(c, d, b, 12), HALF(a, b, d, 8), HALF(c, d, b, 7)

static __attribute__((noinline)) void refill(uint32_t counter)
{
    const uint32_t *key = command.entropy;
    const uint32_t start[16] = {
        /* "expand 32-byte k" */
        0x61707865, 0x3320646e, 0x79622d32, 0x6b206574,
        key[0], key[1], key[2], key[3], key[4], key[5], key[6], key[7], counter,
    };
    uint32_t x[16], any = 0;
#pragma unroll
    for (int i = 0; i < 16; i++)
        x[i] = start[i];
#pragma nounroll
    for (int round = 0; round < RANDOM_DOUBLE_ROUNDS; round++) {
        QUARTER(0, 4, 8, 12), QUARTER(1, 5, 9, 13), QUARTER(2, 6, 10, 14), QUARTER(3, 7, 11, 15);
        QUARTER(0, 5, 10, 15), QUARTER(1, 6, 11, 12), QUARTER(2, 7, 8, 13), QUARTER(3, 4, 9, 14);
    }
    for (int i = 0; i < 8; i++)
        any |= key[i];
    /* Switched off, it does the same work, so that a control differs only in the values. */
    uint32_t enabled = -(uint32_t)(any != 0);
    __asm__("" : "+r"(enabled));
#pragma unroll
    for (int i = 0; i < 16; i++)
        block[i] = (x[i] + start[i]) & enabled;
}

uint32_t random_word(void)
{
    uint32_t index = words_drawn++;
    if (index % 16 == 0)
        refill(index / 16);
    return block[index % 16];
}
