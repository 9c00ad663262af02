/* c0 = p0 u + e0 + m and c1 = p1 u + e1, and back with m = c0 + c1 s. All but m are held as transforms. */
#include "checks.h"
#include "datapath.h"
#include "lattice/arithmetic.h"
#include "lattice/dmr.h"

/* The step that encryption and decryption share: B = A * known. */
static void multiply_by(const uint32_t *known) {
    phase(PHASE_LOADING);
    load(SLOT_B, known);
    phase(PHASE_POINTWISE_PRODUCT);
    multiply(SLOT_B, SLOT_A);
}

static void add_addend(void) {
    phase(PHASE_ADDITION);
    add_to(SLOT_B, SLOT_ADDEND);
}

static void transformed_sample(unsigned slot, sampled_t which, const uint8_t *seed, const uint32_t *message) {
    phase(PHASE_SAMPLING);
    load_sampled(slot, which, seed, message);
    phase(PHASE_FORWARD_TRANSFORM);
    forward(slot);
    note_spots(which, slot);
}

static status_t encrypt(const struct encrypt_in *in, struct encrypt_out *out) {
    for (unsigned prime = 0, limb = 0; prime < PRIME_COUNT; prime++, limb += N) {
        choose_prime(prime);
        for (unsigned half = 0; half < 2; half++) {
            const uint32_t *known = (half ? in->p1 : in->p0) + limb;
            uint32_t *result = (half ? out->c1 : out->c0) + limb;
            if (half == 0 || SLOT_ADDEND == SLOT_A) transformed_sample(SLOT_A, EPHEMERAL, in->seed, NULL);
            multiply_by(known);
            if (product_vanishes()) return raise_alarm();
            transformed_sample(SLOT_ADDEND, ERROR_0 + half, in->seed, half ? NULL : in->m + limb);
            add_addend();
            phase(PHASE_STORING);
            store(result, SLOT_B);
            if (half_is_wrong(result, known, ERROR_0 + half, PRIMES[prime])) return raise_alarm();
        }
    }
    return STATUS_OK;
}

/* Leaves the coefficients of c1 * key + c0 in B. `c0` may be NULL. */
static void unlock(const uint32_t *key, const uint32_t *c1, const uint32_t *c0) {
    phase(PHASE_LOADING);
    load(SLOT_A, key);
    multiply_by(c1);
    if (c0) {
        phase(PHASE_LOADING);
        load(SLOT_ADDEND, c0);
        add_addend();
    }
    phase(PHASE_INVERSE_TRANSFORM);
    inverse(SLOT_B);
}

#ifdef MASK
/* The key is split afresh, and its shares meet only as shares of the plaintext. */
static void unlock_masked(const uint32_t *key, const uint32_t *c1, const uint32_t *c0, uint32_t q) {
    static NOINIT uint32_t share[N], mask[N];
    phase(PHASE_MASKING);
    for (unsigned i = 0; i < N; i++) {
        mask[i] = high_product(random_word(), q);
        uint32_t rest = key[i] - mask[i];
        share[i] = rest + (opaque((int32_t)rest >> 31) & q);
    }
    unlock(share, c1, c0);
    phase(PHASE_UNMASKING);
    store(share, SLOT_B);
    unlock(mask, c1, NULL);
    phase(PHASE_UNMASKING);
    load(SLOT_ADDEND, share);
    add_to(SLOT_B, SLOT_ADDEND);
}
#endif

static status_t decrypt(const struct decrypt_in *in, struct decrypt_out *out) {
    for (unsigned prime = 0, limb = 0; prime < PRIME_COUNT; prime++, limb += N) {
        choose_prime(prime);
#ifdef MASK
        unlock_masked(in->s + limb, in->c1 + limb, in->c0 + limb, PRIMES[prime]);
#else
        unlock(in->s + limb, in->c1 + limb, in->c0 + limb);
#endif
        phase(PHASE_STORING);
        store(out->m + limb, SLOT_B);
    }
    return STATUS_OK;
}

OPERATION(decrypt)
OPERATION(encrypt)
