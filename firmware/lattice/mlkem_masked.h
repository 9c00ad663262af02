/* Algorithm 18 on the masked gadgets, as a part of mlkem.c. The processor sees shares only as it brings the
 * key, one share after the other, and as it takes the result. No bit of the comparison is ever unmasked. */
#pragma once
#include "gadgets.h"

#define SEED_LANES (SEED_WORDS / 2)
#define NOISE PUBLIC(0)

enum {
    KEY = LANES_FREE,
    COINS = KEY + SEED_LANES,
    MESSAGE = COINS + SEED_LANES,
    REJECTION = MESSAGE + SEED_LANES,
    KEY_MASK = REJECTION + SEED_LANES,
    MISMATCHES = KEY_MASK + SEED_LANES,
    INVALID = MISMATCHES + N / LANE_BITS,
    SPARE,
    STREAM,
};

/* Coefficient `index` of a packed polynomial. It may read the byte after the last. */
INLINE uint32_t packed_at(const uint8_t *packed, unsigned index, unsigned bits) {
    const uint8_t *first = packed + index * bits / 8;
    uint32_t window = first[0] | (8 % bits ? first[1] << 8 : 0) | (bits > 10 ? first[2] << 16 : 0);
    return window >> index * bits % 8 & ((1u << bits) - 1);
}

/* The least value that compresses to `level`, which may be 2^bits. */
INLINE uint32_t least_of(uint32_t level, unsigned bits) {
    uint32_t halves = (2 * level - 1) & ((2u << bits) - 1);
    return (opaque(halves) * Q >> (bits + 1)) + 1;
}

/* A message bit is set if v - SUM is nearer to Q / 2 than to 0, that is, if SUM is in an interval. */
static void decode_masked(const uint8_t *v) {
    gadget_begin_tests(SUM, MESSAGE);
#pragma clang loop unroll_count(2)
    for (unsigned i = 0; i < N; i++) {
        uint32_t value = decompress(packed_at(v, i, DV), DV);
        gadget_test(MESSAGE, lift(value - 3 * Q / 4), lift(value - Q / 4), 0);
    }
    accelerator_wait(NTT_BASE);
}

/* Sets some bit of INVALID unless SUM compresses to `packed`. */
INLINE void compare_masked(const uint8_t *packed, unsigned bits) {
    phase(PHASE_COMPARISON);
    gadget_begin_tests(SUM, MISMATCHES);
#pragma nounroll
    for (unsigned i = 0; i < N; i++) {
        uint32_t level = packed_at(packed, i, bits);
        gadget_test(MISMATCHES, least_of(level, bits), least_of(level + 1, bits), 1);
    }
    for (unsigned i = 0; i < N / LANE_BITS; i++) lane_or(INVALID, MISMATCHES + i);
}

OUTLINED void sample_masked(unsigned slot, unsigned nonce, unsigned eta) {
    const unsigned rate = RATE_LANES(SHAKE_256), needed = 2 * eta * N / LANE_BITS;
    sponge_clear();
    lanes_copy(LANES_STATE, COINS, SEED_LANES);
    sponge_finish(SHAKE_256, SEED_LANES, nonce, 1);
    if (needed > rate) {
        lanes_copy(STREAM, LANES_STATE, rate);
        sponge_permute();
        lanes_copy(STREAM + rate, LANES_STATE, needed - rate);
    }
    gadget_sample(slot, needed > rate ? STREAM : LANES_STATE, eta);
}

static void add_noise(void) {
    for (unsigned share = 0; share < SHARES; share++) {
        shares_separate();
        poly_add(SUM + share, NOISE + share);
    }
    shares_separate();
}

static void noisy_product_masked(unsigned nonce) {
    inner_product();
    shares_transform(poly_inverse, SUM);
    sample_masked(NOISE, nonce, ETA2);
    add_noise();
}

/* Algorithm 14, whose every polynomial is compared with the ciphertext's as soon as it is there. */
static void reencrypt_masked(const uint8_t *ek, const uint8_t *c) {
    phase(PHASE_RE_ENCRYPTION);
    lanes_clear(INVALID, 1);
    for (unsigned i = 0; i < RANK; i++) {
        sample_masked(SECRET(i), i, ETA1);
        shares_transform(poly_forward, SECRET(i));
    }
    for (unsigned column = 0; column < RANK; column++) {
        for (unsigned i = 0; i < RANK; i++) expand_public(PUBLIC(i), ek + RANK * POLY_BYTES, i, column);
        noisy_product_masked(RANK + column);
        compare_masked(c + column * U_BYTES, DU);
        phase(PHASE_RE_ENCRYPTION);
    }
    for (unsigned i = 0; i < RANK; i++) unpack_exactly(PUBLIC(i), ek + i * POLY_BYTES);
    noisy_product_masked(2 * RANK);
    gadget_sample(NOISE, MESSAGE, 0);
    add_noise();
    compare_masked(c + RANK * U_BYTES, DV);
}

/* KEY and COINS = G(MESSAGE, H(ek)), and REJECTION = J(REJECTION, c), which holds z until then. */
static void hash_masked(const word_t *ek_hash, const uint8_t *c) {
    sponge_clear();
    lanes_copy(LANES_STATE, MESSAGE, SEED_LANES);
    lanes_add(LANES_STATE + SEED_LANES, 0, ek_hash, SEED_LANES);
    sponge_finish(SHA3_512, 2 * SEED_LANES, 0, 0);
    lanes_copy(KEY, LANES_STATE, 2 * SEED_LANES);

    sponge_clear();
    lanes_copy(LANES_STATE, REJECTION, SEED_LANES);
    unsigned filled = SEED_LANES, left = CIPHERTEXT_WORDS / 2;
    for (unsigned room; left >= (room = RATE_LANES(SHAKE_256) - filled); c += 8 * room, left -= room, filled = 0) {
        lanes_add(LANES_STATE + filled, 0, c, room);
        sponge_permute();
    }
    lanes_add(LANES_STATE, 0, c, left);
    sponge_finish(SHAKE_256, left, 0, 0);
    lanes_copy(REJECTION, LANES_STATE, SEED_LANES);
}

/* Spreads any set bit of INVALID over the lane, chooses the key with it, and adds the host's mask. */
static void select_masked(word_t *masked_key) {
    for (unsigned distance = 1; distance < LANE_BITS; distance *= 2) {
        lane_execute(SPARE, OPERAND(A, INVALID), distance);
        lane_or(INVALID, SPARE);
    }
    for (unsigned i = 0; i < SEED_LANES; i++) {
        lane_xor(SPARE, KEY + i, REJECTION + i);
        lane_chi(SPARE, REJECTION + i, INVALID, SPARE);
        lane_xor(KEY + i, SPARE, KEY_MASK + i);
    }
    memset(masked_key, 0, 4 * SEED_WORDS);
    for (unsigned share = 0; share < SHARES; share++) lanes_take(masked_key, share, KEY, SEED_LANES);
}

static status_t decaps(const struct decaps_in *in, struct decaps_out *out) {
    const struct decapsulation_key *dk = (const struct decapsulation_key *)in->dk;
    word_t ek_hash[SEED_WORDS];
    multiply_by_key(in);
    phase(PHASE_DECODING);
    gadgets_seed();
    decode_masked(in->c + RANK * U_BYTES);
    phase(PHASE_HASHING);
    lanes_clear(REJECTION, 2 * SEED_LANES);
    lanes_add(REJECTION, 0, dk->z, SEED_LANES);
    lanes_add(KEY_MASK, 0, in->k_mask, SEED_LANES);
    lanes_add(REJECTION, 1, in->z_mask, SEED_LANES);
    hash_h(ek_hash, dk->ek);
    if (difference(ek_hash, dk->ek_hash, SEED_WORDS)) return STATUS_REJECTED;
    hash_masked(dk->ek_hash, in->c);
    reencrypting = 1;
    reencrypt_masked(dk->ek, in->c);
    reencrypting = 0;
    phase(PHASE_SELECTION);
    select_masked((word_t *)out->k);
    return STATUS_OK;
}
