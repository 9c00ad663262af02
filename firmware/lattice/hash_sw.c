/* hash.h in software. The steps are named as in FIPS 202. */
#include "hash.h"

struct sponge sponge;

INLINE uint64_t rotated(uint64_t lane, unsigned offset) { return lane << offset | lane >> (-offset & 63); }

/* A row at a time, so that its lanes stay in registers. One round just fits the instruction cache. */
static __attribute__((noinline)) void one_round(uint64_t *to, const uint64_t *from, uint64_t constant) {
    uint64_t parities[5], effects[5];
#pragma unroll
    for (unsigned x = 0; x < 5; x++)
        parities[x] = from[x] ^ from[x + 5] ^ from[x + 10] ^ from[x + 15] ^ from[x + 20];
#pragma unroll
    for (unsigned x = 0; x < 5; x++) effects[x] = parities[(x + 4) % 5] ^ rotated(parities[(x + 1) % 5], 1);
#pragma unroll
    for (unsigned y = 0; y < 5; y++) {
        /* Reloading a lane is cheaper than the spill that keeping it would cause. */
        __asm__ volatile("" ::: "memory");
        uint64_t row[5];
#pragma unroll
        for (unsigned x = 0; x < 5; x++) {
            unsigned column = (x + 3 * y) % 5, source = column + 5 * x;
            row[x] = rotated(from[source] ^ effects[column], KECCAK_ROTATIONS[source]);
        }
#pragma unroll
        for (unsigned x = 0; x < 5; x++)
            to[x + 5 * y] = row[x] ^ (~row[(x + 1) % 5] & row[(x + 2) % 5]) ^ (x + y == 0 ? constant : 0);
    }
}

void hash_next_block(void) {
    uint64_t halfway[25];
#pragma nounroll
    for (unsigned round = 0; round < 24; round += 2) {
        one_round(halfway, sponge.lanes, KECCAK_ROUND_CONSTANTS[round]);
        one_round(sponge.lanes, halfway, KECCAK_ROUND_CONSTANTS[round + 1]);
    }
    sponge.next = (word_t *)sponge.lanes;
}

void hash_start(unsigned function) {
#pragma unroll
    for (unsigned i = 0; i < 25; i++) sponge.lanes[i] = opaque(0);
    sponge.next = (word_t *)sponge.lanes;
    sponge.end = sponge.next + KECCAK_RATE_WORDS[function];
    sponge.suffix = KECCAK_SUFFIXES[function];
}

void hash_finish(uint32_t tail, unsigned tail_bytes) {
    *sponge.next ^= tail | sponge.suffix << 8 * tail_bytes;
    sponge.end[-1] ^= 1u << 31;
    hash_next_block();
}
