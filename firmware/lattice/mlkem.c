/* ML-KEM. Names and algorithm numbers follow FIPS 203; RANK is its k. */
#include "codec.h"
#include "dmr.h"
#include "guard.h"
#include "hash.h"
#include "shares.h"

#define ETA2 2
#define POLY_BYTES (4 * PACKED_WORDS(Q_BITS))
#define U_BYTES (4 * PACKED_WORDS(DU))
#define EK_WORDS (RANK * PACKED_WORDS(Q_BITS) + SEED_WORDS)
#define CIPHERTEXT_WORDS (RANK * PACKED_WORDS(DU) + PACKED_WORDS(DV))

#define SECRET(i) (SHARES * (i))
#define SUM SECRET(RANK)
#define PUBLIC(i) (SUM + SHARES + (i))

struct decapsulation_key {
    uint8_t secret[RANK][POLY_BYTES], ek[4 * EK_WORDS];
    word_t ek_hash[SEED_WORDS], z[SEED_WORDS];
};

/* The two halves of G's digest, and the counter of the sampler that the second one seeds. */
struct seeds {
    word_t first[SEED_WORDS], noise[SEED_WORDS];
    uint32_t nonce;
};

/* Decapsulation encrypts too, as one phase and without guards: an alarm there would tell of the key. */
static int reencrypting;

static void step(unsigned number) {
    if (!reencrypting) phase(number);
}

void target_init(void) {}

static void hash_h(void *digest, const void *ek) {
    hash_start(SHA3_256);
    hash_absorb(ek, EK_WORDS);
    hash_finish(0, 0);
    hash_squeeze(digest, SEED_WORDS);
}

static void squeeze_seeds(struct seeds *seeds) {
    hash_squeeze(seeds, 2 * SEED_WORDS);
    seeds->nonce = 0;
}

static void hash_g(struct seeds *seeds, const void *message, const void *ek_hash) {
    hash_start(SHA3_512);
    hash_absorb(message, SEED_WORDS);
    hash_absorb(ek_hash, SEED_WORDS);
    hash_finish(0, 0);
    squeeze_seeds(seeds);
}

/* SampleNTT (Algorithm 7). Its time depends on the public seed alone. */
static void expand_public(unsigned slot, const void *seed, unsigned row, unsigned column) {
    uint16_t kept[N + 8] __attribute__((aligned(4))), *next = kept;
    step(PHASE_EXPANSION);
    hash_start(SHAKE_128);
    hash_absorb(seed, SEED_WORDS);
    hash_finish(column | row << 8, 2);
    while (next < kept + N) {
        word_t words[3];
#pragma unroll
        for (unsigned i = 0; i < 3; i++) words[i] = hash_squeeze_word();
#pragma unroll
        for (unsigned i = 0; i < 8; i++) {
            uint32_t candidate = bits_at(words, Q_BITS * i, Q_BITS);
            if (candidate < Q) *next++ = candidate;
        }
    }
    poly_load(slot, NATURAL, kept);
}

/* SamplePolyCBD (Algorithm 8) of PRF(seed, nonce). */
INLINE void sample(unsigned slot, struct seeds *seeds, unsigned eta) {
    step(PHASE_SAMPLING);
    uint32_t nonce = seeds->nonce++;
    volatile word_t *pairs = poly_input(slot, NATURAL);
    hash_start(SHAKE_256);
    hash_absorb(seeds->noise, SEED_WORDS);
    hash_finish(nonce, 1);
    uint32_t field = (1 << eta) - 1, lowest_bits = ((1 << 4 * eta) - 1) / field;
#pragma nounroll
    for (unsigned group = 0; group < POLY_WORDS / 8; group++) {
        word_t words[3];
#pragma unroll
        for (unsigned i = 0; i < eta; i++) words[i] = hash_squeeze_word();
#pragma unroll
        for (unsigned i = 0; i < 8; i++) {
            uint32_t bits = bits_at(words, 4 * eta * i, 4 * eta), counts = 0;
#pragma unroll
            for (unsigned bit = 0; bit < eta; bit++) counts += bits >> bit & lowest_bits;
            counts |= counts << (16 - 2 * eta);
            *pairs++ = difference_pair(counts & BOTH(field), counts >> eta & BOTH(field));
        }
    }
}

#define OUTLINED static __attribute__((noinline))
OUTLINED void sample_eta1(unsigned slot, struct seeds *seeds) { sample(slot, seeds, ETA1); }
OUTLINED void pack_exactly(void *packed, unsigned slot) { pack(packed, slot, NATURAL, Q_BITS); }
OUTLINED uint32_t unpack_exactly(unsigned slot, const void *packed) { return unpack(slot, NATURAL, packed, Q_BITS); }

OUTLINED void sample_eta2(unsigned slot, struct seeds *seeds) {
    if (ETA1 == ETA2) sample_eta1(slot, seeds);
    else sample(slot, seeds, ETA2);
}

static void sample_secret(struct seeds *seeds, void (*forward)(unsigned)) {
    for (unsigned i = 0; i < RANK; i++) {
        sample_eta1(SECRET(i), seeds);
        shares_split(SECRET(i), NATURAL);
        step(PHASE_FORWARD_TRANSFORM);
        shares_transform(forward, SECRET(i));
    }
}

static void inner_product(void) {
    step(PHASE_POINTWISE_PRODUCT);
    shares_multiply(SUM, PUBLIC(0), SECRET(0), RANK);
}

/* Algorithms 13 and 16. */
static status_t keygen(const struct keygen_in *in, struct keygen_out *out) {
    struct decapsulation_key *dk = (struct decapsulation_key *)out->dk;
    struct seeds seeds;
    phase(PHASE_HASHING);
    hash_start(SHA3_512);
    hash_absorb(in->d, SEED_WORDS);
    hash_finish(RANK, 1);
    squeeze_seeds(&seeds);
    sample_secret(&seeds, poly_forward);
    for (unsigned row = 0; row < RANK; row++) {
        for (unsigned i = 0; i < RANK; i++) expand_public(PUBLIC(i), seeds.first, row, i);
        inner_product();
        sample_eta1(PUBLIC(0), &seeds);
        phase(PHASE_ADDING_NOISE);
        poly_forward(PUBLIC(0));
        shares_join(SUM);
        poly_add(SUM, PUBLIC(0));
        phase(PHASE_PACKING);
        pack_exactly(out->ek + row * POLY_BYTES, SUM);
    }
    for (unsigned i = 0; i < RANK; i++) {
        shares_join(SECRET(i));
        pack_exactly(dk->secret[i], SECRET(i));
    }
    memcpy(out->ek + RANK * POLY_BYTES, seeds.first, sizeof seeds.first);
    memcpy(dk->ek, out->ek, sizeof dk->ek);
    memcpy(dk->z, in->z, sizeof dk->z);
    phase(PHASE_HASHING);
    hash_h(dk->ek_hash, out->ek);
    return STATUS_OK;
}

static void noisy_product(struct seeds *seeds) {
    inner_product();
    step(PHASE_INVERSE_TRANSFORM);
    shares_transform(reencrypting ? poly_inverse : guarded_inverse, SUM);
    sample_eta2(PUBLIC(0), seeds);
    step(PHASE_ADDING_NOISE);
    shares_join(SUM);
    poly_add(SUM, PUBLIC(0));
}

/* Algorithm 14. Returns nonzero if `ek` fails the modulus check. */
static uint32_t encrypt(uint8_t *c, const uint8_t *ek, const void *message, struct seeds *seeds) {
    uint32_t excess = 0;
    sample_secret(seeds, reencrypting ? poly_forward : guarded_forward);
    for (unsigned column = 0; column < RANK; column++) {
        for (unsigned i = 0; i < RANK; i++) expand_public(PUBLIC(i), ek + RANK * POLY_BYTES, i, column);
        noisy_product(seeds);
        step(PHASE_PACKING);
        pack(c + column * U_BYTES, SUM, NATURAL, DU);
    }
    step(PHASE_UNPACKING);
    for (unsigned i = 0; i < RANK; i++) excess |= unpack_exactly(PUBLIC(i), ek + i * POLY_BYTES);
    noisy_product(seeds);
    step(PHASE_ENCODING);
    unpack(PUBLIC(0), NATURAL, message, 1);
    poly_add(SUM, PUBLIC(0));
    step(PHASE_PACKING);
    pack(c + RANK * U_BYTES, SUM, NATURAL, DV);
    return excess;
}

/* The start of Algorithm 15: leaves the product of the secret vector and u in SUM. */
static void multiply_by_key(const struct decaps_in *in) {
    phase(PHASE_UNPACKING);
    for (unsigned i = 0; i < RANK; i++) unpack_exactly(SECRET(i), in->dk + i * POLY_BYTES);
    for (unsigned i = 0; i < RANK; i++) unpack(PUBLIC(i), NATURAL, in->c + i * U_BYTES, DU);
#ifdef MASK
    for (unsigned i = 0; i < RANK; i++) unpack_exactly(SECRET(i) + 1, in->s_mask + i * POLY_BYTES);
#endif
    phase(PHASE_FORWARD_TRANSFORM);
    for (unsigned i = 0; i < RANK; i++) poly_forward(PUBLIC(i));
    inner_product();
    phase(PHASE_INVERSE_TRANSFORM);
    shares_transform(poly_inverse, SUM);
}

/* Algorithm 17, with the check of section 7.2. */
static status_t encaps(const struct encaps_in *in, struct encaps_out *out) {
    word_t ek_hash[SEED_WORDS];
    struct seeds seeds;
    phase(PHASE_HASHING);
    guard_products();
    hash_h(ek_hash, in->ek);
    hash_g(&seeds, in->m, ek_hash);
    uint32_t malformed = encrypt(out->c, in->ek, in->m, &seeds);
    memcpy(out->k, seeds.first, sizeof seeds.first);
    status_t status = guard_status();
    return malformed ? STATUS_REJECTED : status;
}

#if defined(MASK) && defined(NTT_BASE)
#include "mlkem_masked.h"
#else
/* As `pack` with one bit. It runs once, so it is a plain loop. */
static void decode_message(word_t *message, unsigned slot) {
    const volatile word_t *pairs = poly_output(slot, NATURAL);
#pragma nounroll
    for (unsigned word = 0; word < SEED_WORDS; word++) {
        uint32_t bits = 0;
#pragma nounroll
        for (unsigned shift = 0; shift < 32; shift += 2) {
            uint32_t pair = *pairs++;
            bits |= (compress(pair & 0xFFFF, 1) | compress(pair >> 16, 1) << 1) << shift;
        }
        message[word] = bits;
    }
}

/* Algorithm 15. In software the shares end here. */
static void decrypt(word_t *message, const struct decaps_in *in) {
    multiply_by_key(in);
    phase(SHARES == 1 ? PHASE_UNPACKING : PHASE_DECODING);
    unpack(PUBLIC(0), NATURAL, in->c + RANK * U_BYTES, DV);
    shares_join(SUM);
    poly_subtract(PUBLIC(0), SUM);
    phase(PHASE_DECODING);
    decode_message(message, PUBLIC(0));
}

/* Algorithm 18, with the check of section 7.3. That check follows the decryption, so that a capture of
 * the decryption need not wait for it; nothing is released before it. */
static status_t decaps(const struct decaps_in *in, struct decaps_out *out) {
    const struct decapsulation_key *dk = (const struct decapsulation_key *)in->dk;
    word_t message[SEED_WORDS], ek_hash[SEED_WORDS], rejection[SEED_WORDS], again[CIPHERTEXT_WORDS];
    struct seeds seeds;
    decrypt(message, in);
    phase(PHASE_HASHING);
    hash_h(ek_hash, dk->ek);
    if (difference(ek_hash, dk->ek_hash, SEED_WORDS)) return STATUS_REJECTED;
    hash_g(&seeds, message, dk->ek_hash);
    hash_start(SHAKE_256);
#ifdef MASK
    for (unsigned i = 0; i < SEED_WORDS; i++) hash_absorb_word(dk->z[i] ^ ((const word_t *)in->z_mask)[i]);
#else
    hash_absorb(dk->z, SEED_WORDS);
#endif
    hash_absorb(in->c, CIPHERTEXT_WORDS);
    hash_finish(0, 0);
    hash_squeeze(rejection, SEED_WORDS);
    phase(PHASE_RE_ENCRYPTION);
    reencrypting = 1;
    encrypt((uint8_t *)again, dk->ek, message, &seeds);
    reencrypting = 0;
    phase(PHASE_COMPARISON);
    uint32_t invalid = nonzero_mask(difference(again, in->c, CIPHERTEXT_WORDS));
    for (unsigned i = 0; i < SEED_WORDS; i++)
        ((word_t *)out->k)[i] = seeds.first[i] ^ (invalid & (seeds.first[i] ^ rejection[i]));
#ifdef MASK
    for (unsigned i = 0; i < SEED_WORDS; i++) ((word_t *)out->k)[i] ^= ((const word_t *)in->k_mask)[i];
#endif
    return STATUS_OK;
}
#endif

OPERATION(keygen)
OPERATION(encaps)
OPERATION(decaps)
