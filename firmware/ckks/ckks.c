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
/* The host's mask is added to the first share of the plaintext before the second is. `scratch` takes that sum.
 * The mask passes through A, which would otherwise go from one share of the key to the other. */
static void unlock_masked(const struct decrypt_in *in, unsigned limb, uint32_t *scratch) {
    unlock(in->s + limb, in->c1 + limb, in->c0 + limb);
    phase(PHASE_MASKING);
    load(SLOT_A, in->m_mask + limb);
    add_to(SLOT_B, SLOT_A);
    store(scratch, SLOT_B);
    unlock(in->s_mask + limb, in->c1 + limb, NULL);
    phase(PHASE_MASKING);
    load(SLOT_A, scratch);
    add_to(SLOT_B, SLOT_A);
}
#endif

static status_t decrypt(const struct decrypt_in *in, struct decrypt_out *out) {
    for (unsigned prime = 0, limb = 0; prime < PRIME_COUNT; prime++, limb += N) {
        choose_prime(prime);
#ifdef MASK
        unlock_masked(in, limb, out->m + limb);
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
