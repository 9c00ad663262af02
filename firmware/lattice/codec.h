/* Packing and compression, the same in NewHope and ML-KEM. A word holds a pair of coefficients.
 * The width is a constant at each call, so that every shift is fixed once the loops are unrolled. */
#pragma once
#include "poly.h"

#define BOTH(value) ((value) * 0x10001u)
#define PACKED_WORDS(bits) (N * (bits) / 32)
/* This many pairs fill whole words, whatever their width. */
#define PAIRS_AT_ONCE 16

/* The differences modulo Q of two pairs of counts, as a binomial sampler needs them. */
INLINE uint32_t difference_pair(uint32_t plus, uint32_t minus) {
    uint32_t biased = plus + BOTH(0x8000) - minus;
    return biased + (~biased >> 15 & BOTH(1)) * opaque(Q) - BOTH(0x8000);
}

/* `count` < 32 bits of a little-endian bit string. */
INLINE uint32_t bits_at(const word_t *words, unsigned offset, unsigned count) {
    uint32_t value = words[offset / 32] >> offset % 32;
    if (offset % 32 + count > 32) value |= words[offset / 32 + 1] << (32 - offset % 32);
    return value & ((1u << count) - 1);
}

/* x / Q for x < 2^30, where the reciprocal's 32 bits make it exact. */
INLINE uint32_t quotient(uint32_t x) { return high_product(x, (1ull << (31 + Q_BITS)) / Q + 1) >> (Q_BITS - 1); }

/* round(x 2^bits / Q) mod 2^bits. */
INLINE uint32_t compress(uint32_t x, unsigned bits) {
    return bits == Q_BITS ? x : quotient((x << bits) + Q / 2) & ((1u << bits) - 1);
}

INLINE uint32_t decompress(uint32_t y, unsigned bits) {
    return bits == Q_BITS ? y : (opaque(y) * Q + (1u << (bits - 1))) >> bits;
}

/* Compresses unless `bits` is Q_BITS. */
INLINE void pack(void *packed, unsigned slot, order_t order, unsigned bits) {
    const volatile word_t *pairs = poly_output(slot, order);
    word_t *next = packed;
#pragma nounroll
    for (const volatile word_t *end = pairs + POLY_WORDS; pairs != end; pairs += PAIRS_AT_ONCE) {
        uint32_t pending = 0;
#pragma unroll
        for (unsigned i = 0; i < PAIRS_AT_ONCE; i++) {
            uint32_t pair = pairs[i], filled = 2 * bits * i % 32;
            uint32_t joined = compress(pair & 0xFFFF, bits) | compress(pair >> 16, bits) << bits;
            pending |= joined << filled;
            if (filled + 2 * bits >= 32) {
                *next++ = pending;
                pending = joined >> (32 - filled);
            }
        }
    }
}

/* Decompresses unless `bits` is Q_BITS. At that width a coefficient may be Q or more, which is harmless in
 * a factor of a product, and the result is then nonzero. */
INLINE uint32_t unpack(unsigned slot, order_t order, const void *packed, unsigned bits) {
    volatile word_t *pairs = poly_input(slot, order);
    uint32_t excess = 0;
#pragma nounroll
    for (const word_t *next = packed, *end = next + PACKED_WORDS(bits); next != end; next += bits) {
        word_t words[Q_BITS];
#pragma unroll
        for (unsigned i = 0; i < bits; i++) words[i] = next[i];
#pragma unroll
        for (unsigned i = 0; i < PAIRS_AT_ONCE; i++) {
            uint32_t low = bits_at(words, 2 * bits * i, bits), high = bits_at(words, (2 * i + 1) * bits, bits);
            uint32_t pair = decompress(low, bits) | decompress(high, bits) << 16;
            excess |= pair + BOTH(0x8000 - Q);
            *pairs++ = pair;
        }
    }
    return excess & BOTH(0x8000);
}
