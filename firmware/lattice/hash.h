/* One running Keccak sponge, in hash_sw.c or in the Keccak core: start, absorb, finish, then squeeze. */
#pragma once
#include "arithmetic.h"
#include "keccak.h"
#include "runtime.h"

#ifdef KECCAK_CORE
INLINE void hash_start(unsigned function) { KECCAK_BASE[KECCAK_START] = function; }
INLINE void hash_absorb_word(uint32_t word) { KECCAK_BASE[KECCAK_ABSORB] = word; }
INLINE uint32_t hash_squeeze_word(void) { return KECCAK_BASE[KECCAK_SQUEEZE]; }

INLINE void hash_finish(uint32_t tail, unsigned tail_bytes) {
    KECCAK_BASE[KECCAK_FINISH] = tail | tail_bytes << KECCAK_TAIL_LENGTH_SHIFT;
}
#else
extern struct sponge {
    word_t *next, *end;
    uint32_t suffix;
    uint64_t lanes[25];
} sponge;

void hash_start(unsigned function);
/* `tail` holds the message's last 0 to 3 bytes. */
void hash_finish(uint32_t tail, unsigned tail_bytes);
void hash_next_block(void);

INLINE void hash_absorb_word(uint32_t word) {
    *sponge.next++ ^= word;
    if (sponge.next == sponge.end) hash_next_block();
}

INLINE uint32_t hash_squeeze_word(void) {
    if (sponge.next == sponge.end) hash_next_block();
    return *sponge.next++;
}
#endif

#define SEED_WORDS 8

static inline void hash_absorb(const void *message, unsigned words) {
#pragma nounroll
    for (const word_t *next = message, *end = next + words; next != end; next++) hash_absorb_word(*next);
}

static inline void hash_squeeze(void *digest, unsigned words) {
#pragma nounroll
    for (word_t *next = digest, *end = next + words; next != end; next++) *next = hash_squeeze_word();
}
