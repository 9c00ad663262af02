/* NewHope1024-CPA-KEM, the variant of 2020. Its transforms are sorted and its noise counts as
 * bit-reversed, so both pass through the REVERSED view of a slot. */
#include "codec.h"
#include "dmr.h"
#include "guard.h"
#include "hash.h"
#include "shares.h"

#define BLOCK 64
#define KEY_BYTES (4 * PACKED_WORDS(Q_BITS))
#define COMPRESSED_BITS 3
#define QUARTER (POLY_WORDS / 4)

/* The last share of a product overwrites its public factor. */
enum { SECRET = 0, PRODUCT = 2, OTHER = 3 };
enum { KEYGEN_PREFIX = 1, ENCAPS_PREFIX = 2 };

struct seeds {
    word_t first[SEED_WORDS], noise[SEED_WORDS];
    uint32_t nonce;
};

void target_init(void) {}

static void expand_coins(struct seeds *seeds, const void *coins, uint32_t prefix) {
    const word_t *words = coins;
    phase(PHASE_HASHING);
    hash_start(SHAKE_256);
    for (unsigned i = 0; i < SEED_WORDS; i++) {
        hash_absorb_word(words[i] << 8 | prefix);
        prefix = words[i] >> 24;
    }
    hash_finish(prefix, 1);
    hash_squeeze(seeds, 2 * SEED_WORDS);
    seeds->nonce = 0;
}

static void derive_secret(void *shared, const word_t *message) {
    phase(PHASE_HASHING);
    hash_start(SHAKE_256);
    hash_absorb(message, SEED_WORDS);
    hash_finish(0, 0);
    hash_squeeze(shared, SEED_WORDS);
}

/* GenA. Its time depends on the public seed alone. */
static void expand_public(unsigned slot, const void *seed) {
    phase(PHASE_EXPANSION);
    volatile word_t *pairs = poly_input(slot, REVERSED);
    for (unsigned block = 0; block < N / BLOCK; block++) {
        uint16_t kept[BLOCK + 1], *next = kept;
        hash_start(SHAKE_128);
        hash_absorb(seed, SEED_WORDS);
        hash_finish(block, 1);
        while (next < kept + BLOCK) {
            uint32_t word = hash_squeeze_word(), low = word & 0xFFFF, high = word >> 16;
            if (low < 5 * Q) *next++ = low;
            if (high < 5 * Q) *next++ = high;
        }
#pragma unroll 4
        for (unsigned i = 0; i < BLOCK; i += 2) *pairs++ = reduce(kept[i]) | reduce(kept[i + 1]) << 16;
    }
}

static __attribute__((noinline)) void sample(unsigned slot, order_t order, struct seeds *seeds) {
    phase(PHASE_SAMPLING);
    volatile word_t *pairs = poly_input(slot, order);
    uint32_t nonce = seeds->nonce++;
    for (unsigned block = 0; block < N / BLOCK; block++) {
        hash_start(SHAKE_256);
        hash_absorb(seeds->noise, SEED_WORDS);
        hash_finish(nonce | block << 8, 2);
#pragma unroll 4
        for (unsigned i = 0; i < BLOCK / 2; i++) {
            uint32_t counts = hash_squeeze_word();
            counts -= counts >> 1 & 0x55555555;
            counts = (counts & 0x33333333) + (counts >> 2 & 0x33333333);
            counts += counts >> 4;
            *pairs++ = difference_pair(counts & BOTH(15), counts >> 8 & BOTH(15));
        }
    }
}

static void encode_message(unsigned slot, const word_t *message) {
    volatile word_t *pairs = poly_input(slot, NATURAL);
    for (unsigned i = 0; i < QUARTER; i++) {
        uint32_t bits = message[i / 16] >> 2 * (i % 16) & 3;
        uint32_t pair = opaque((bits | bits << 15) & BOTH(1)) * (Q / 2);
#pragma unroll
        for (unsigned copy = 0; copy < 4; copy++) pairs[i + copy * QUARTER] = pair;
    }
}

INLINE uint32_t distance_from_half(uint32_t x) {
    uint32_t sign = opaque((int32_t)(x - Q / 2) >> 31);
    return ((x - Q / 2) ^ sign) - sign;
}

static void decode_message(word_t *message, unsigned slot) {
    const volatile word_t *pairs = poly_output(slot, NATURAL);
    for (unsigned word = 0; word < SEED_WORDS; word++) {
        uint32_t bits = 0;
#pragma nounroll
        for (unsigned i = 0; i < 16; i++, pairs++) {
            uint32_t low = -Q, high = -Q;
#pragma unroll
            for (unsigned copy = 0; copy < 4; copy++) {
                uint32_t pair = pairs[copy * QUARTER];
                low += distance_from_half(pair & 0xFFFF);
                high += distance_from_half(pair >> 16);
            }
            bits = bits >> 2 | low >> 31 << 30 | (high & 1u << 31);
        }
        message[word] = bits;
    }
}

static __attribute__((noinline)) void pack_transform(void *packed, unsigned slot) {
    phase(PHASE_PACKING);
    pack(packed, slot, REVERSED, Q_BITS);
}

static __attribute__((noinline)) void unpack_transform(unsigned slot, const void *packed) {
    phase(PHASE_UNPACKING);
    unpack(slot, REVERSED, packed, Q_BITS);
}

/* Leaves the transform of a fresh secret s in SECRET, and packs a s + e. */
static void make_instance(void *packed, const void *seed, struct seeds *seeds, void (*forward)(unsigned)) {
    sample(SECRET, REVERSED, seeds);
    shares_split(SECRET, REVERSED);
    phase(PHASE_FORWARD_TRANSFORM);
    shares_transform(forward, SECRET);
    expand_public(OTHER, seed);
    phase(PHASE_POINTWISE_PRODUCT);
    shares_multiply(PRODUCT, OTHER, SECRET, 1);
    phase(PHASE_ADDING_NOISE);
    shares_join(PRODUCT);
    sample(OTHER, REVERSED, seeds);
    phase(PHASE_ADDING_NOISE);
    forward(OTHER);
    poly_add(PRODUCT, OTHER);
    pack_transform(packed, PRODUCT);
}

/* Leaves the shares of `packed` times SECRET in PRODUCT, transformed back. */
static void multiply_by_secret(const void *packed, void (*inverse)(unsigned)) {
    unpack_transform(OTHER, packed);
    phase(PHASE_POINTWISE_PRODUCT);
    shares_multiply(PRODUCT, OTHER, SECRET, 1);
    phase(PHASE_INVERSE_TRANSFORM);
    shares_transform(inverse, PRODUCT);
}

static status_t keygen(const struct keygen_in *in, struct keygen_out *out) {
    struct seeds seeds;
    expand_coins(&seeds, in->coins, KEYGEN_PREFIX);
    make_instance(out->pk, seeds.first, &seeds, poly_forward);
    memcpy(out->pk + KEY_BYTES, seeds.first, sizeof seeds.first);
    shares_join(SECRET);
    pack_transform(out->sk, SECRET);
    return STATUS_OK;
}

static status_t encaps(const struct encaps_in *in, struct encaps_out *out) {
    struct seeds seeds;
    guard_products();
    expand_coins(&seeds, in->coins, ENCAPS_PREFIX);
    make_instance(out->ct, in->pk + KEY_BYTES, &seeds, guarded_forward);
    multiply_by_secret(in->pk, guarded_inverse);
    sample(SECRET, NATURAL, &seeds);
    phase(PHASE_ADDING_NOISE);
    shares_join(PRODUCT);
    poly_add(PRODUCT, SECRET);
    phase(PHASE_ENCODING);
    encode_message(OTHER, seeds.first);
    poly_add(PRODUCT, OTHER);
    phase(PHASE_PACKING);
    pack(out->ct + KEY_BYTES, PRODUCT, NATURAL, COMPRESSED_BITS);
    derive_secret(out->ss, seeds.first);
    return guard_status();
}

static status_t decaps(const struct decaps_in *in, struct decaps_out *out) {
    word_t message[SEED_WORDS];
    unpack_transform(SECRET, in->sk);
#ifdef MASK
    unpack_transform(SECRET + 1, in->sk_mask);
#endif
    multiply_by_secret(in->ct, poly_inverse);
    phase(PHASE_UNPACKING);
    unpack(SECRET, NATURAL, in->ct + KEY_BYTES, COMPRESSED_BITS);
    phase(PHASE_DECODING);
    shares_join(PRODUCT);
    poly_subtract(PRODUCT, SECRET);
    decode_message(message, PRODUCT);
    derive_secret(out->ss, message);
    return STATUS_OK;
}

OPERATION(keygen)
OPERATION(encaps)
OPERATION(decaps)
