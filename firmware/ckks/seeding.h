/* Starts the stream of a sampled polynomial. The accelerator's sponge has the Keccak core's registers. */
#pragma once
#include "datapath.h"

#ifdef CKKS_BASE
#define KECCAK_CORE
#define KECCAK_BASE CKKS_BASE
#endif
#include "lattice/hash.h"

static inline void seed_sampler(sampled_t which, const uint8_t *seed) {
    hash_start(SHAKE_256);
    hash_absorb(seed, SEED_WORDS);
    hash_finish(which, 1);
}
