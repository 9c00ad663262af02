/* Finds a Euclidean addition chain for the scalar; targets/ecc/chains.py explains them.
 * The search runs on the processor, and its time and path depend on the scalar. */
#include "chain.h"

/* Runs Euclid's algorithm by subtractions. Returns the steps to (1, 1), or -1 if it does not get there. */
static int try_chain(const uint32_t *k, const uint32_t *g, uint32_t chain[KEY_WORDS])
{
    uint32_t pair[2][SCALAR_WORDS];
    memcpy(pair[0], k, sizeof pair[0]);
    memcpy(pair[1], g, sizeof pair[1]);
    memset(chain, 0, 4 * KEY_WORDS);
    size_t top = SCALAR_WORDS - 1;
    for (int steps = 0;; steps++) {
        while (top && !(pair[0][top] | pair[1][top]))
            top--;
        size_t differing = top;
        while (differing && pair[0][differing] == pair[1][differing])
            differing--;
        if (pair[0][differing] == pair[1][differing])
            return top == 0 && pair[0][0] == 1 ? steps : -1;
        if (steps == KEY_BITS)
            return -1;
        uint32_t kept = pair[0][differing] > pair[1][differing];
        chain[steps / 32] |= kept << steps % 32;
        subtract(pair[!kept], pair[!kept], pair[kept], top + 1);
    }
}

uint32_t find_chain(const uint32_t k[SCALAR_WORDS], uint32_t chain[KEY_WORDS])
{
    static const uint32_t inverse_golden_ratio[SCALAR_WORDS] = INVERSE_GOLDEN_RATIO;
    uint32_t product[2 * SCALAR_WORDS] = {0}, *g = product + SCALAR_WORDS;
    for (size_t i = 0; i < SCALAR_WORDS; i++)
        add_multiple(product + i, k, inverse_golden_ratio[i]);
    for (;;) {
        for (size_t i = 0; i < SCALAR_WORDS && ++g[i] == 0; i++) {
        }
        int steps = try_chain(k, g, chain);
        if (steps >= 0)
            return steps;
    }
}
