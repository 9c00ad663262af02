/* Packing and compression, the same in NewHope and ML-KEM. A word holds a pair of coefficients.
 * The width is a constant at each call, so that every shift is fixed once the loops are unrolled. */
#pragma once
#include "poly.h"

#define BOTH(value) ((value) * 0x10001u)
#define PACKED_WORDS(bits) (N * (bits) / 32)
/* This many pairs fill whole words, whatever their width. */
#define PAIRS_AT_ONCE 16

/* Each half from 0..2Q-1 to 0..Q-1. */
INLINE uint32_t fold_pair(uint32_t pair) { return pair - ((pair + BOTH(0x8000 - Q)) >> 15 & BOTH(1)) * Q; }

/* The differences of two pairs of counts, as a binomial sampler needs them. */
INLINE uint32_t difference_pair(uint32_t plus, uint32_t minus) { return fold_pair(plus + BOTH(Q) - minus); }

/* `count` < 32 bits of a little-endian bit string. */
INLINE uint32_t bits_at(const word_t *words, unsigned offset, unsigned count) {
    uint32_t value = words[offset / 32] >> offset % 32;
    if (offset % 32 + count > 32) value |= words[offset / 32 + 1] << (32 - offset % 32);
    return value & ((1u << count) - 1);
}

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

/* Decompresses, or at Q_BITS reduces. Returns nonzero if a coefficient was not below Q. */
INLINE uint32_t unpack(unsigned slot, order_t order, const void *packed, unsigned bits) {
    volatile word_t *pairs = poly_input(slot, order);
    uint32_t excess = 0;
#pragma nounroll
    for (const word_t *next = packed, *end = next + PACKED_WORDS(bits); next != end; next += bits) {
#pragma unroll
        for (unsigned i = 0; i < PAIRS_AT_ONCE; i++) {
            uint32_t joined = bits_at(next, 2 * bits * i, 2 * bits);
            uint32_t pair = decompress(joined & ((1u << bits) - 1), bits) | decompress(joined >> bits, bits) << 16;
            uint32_t reduced = bits == Q_BITS ? fold_pair(pair) : pair;
            excess |= reduced ^ pair;
            *pairs++ = reduced;
        }
    }
    return excess;
}
