/* The masked gadgets of the NTT core (gateware/masking). A lane holds 64 bits in two Boolean shares. */
#pragma once
#include "arithmetic.h"
#include "keccak.h"
#include "masked_core.h"
#include "poly.h"
#include "runtime.h"

#define LANE_BITS 64
#define OPERAND(name, value) ((uint32_t)(value) << LANES_##name##_SHIFT)

/* A zero state stays zero, so the gadgets' generator is off whenever the firmware's is. */
static inline void gadgets_seed(void) {
#pragma nounroll
    for (unsigned i = 0; i < MASKED_SEED_WORDS; i++) NTT_BASE[MASKED_SEED] = random_word();
}

INLINE void lane_execute(unsigned destination, uint32_t operands, unsigned rotation) {
    NTT_BASE[MASKED_EXECUTE + destination + (rotation << MASKED_LANE_BITS)] = operands;
}

INLINE void lane_xor(unsigned destination, unsigned b, unsigned c) {
    lane_execute(destination, OPERAND(B, b) | OPERAND(C, c), 0);
}

/* destination = a ^ ~b & c */
INLINE void lane_chi(unsigned destination, unsigned a, unsigned b, unsigned c) {
    lane_execute(destination, OPERAND(A, a) | OPERAND(B, b) | OPERAND(C, c) | OPERAND(CHI, 1), 0);
}

INLINE void lane_or(unsigned lane, unsigned other) { lane_chi(lane, lane, lane, other); }

/* Adds two words to one share of a lane. Public words may go to either. */
INLINE void lane_add(unsigned lane, unsigned share, uint32_t low, uint32_t high) {
    NTT_BASE[MASKED_LOW] = low;
    NTT_BASE[MASKED_HIGH] = high;
    lane_execute(lane, OPERAND(A, lane) | OPERAND(PUT, 1 << share), 0);
}

static __attribute__((noinline)) void lanes_clear(unsigned first, unsigned count) {
#pragma nounroll
    for (unsigned lane = first; lane < first + count; lane++) lane_execute(lane, 0, 0);
}

static __attribute__((noinline)) void lanes_copy(unsigned to, unsigned from, unsigned count) {
#pragma nounroll
    for (unsigned i = 0; i < count; i++) lane_execute(to + i, OPERAND(A, from + i), 0);
}

/* One word at a time, so that the processor keeps no more than the last of a share. */
static __attribute__((noinline)) void lanes_add(unsigned first, unsigned share, const void *words, unsigned count) {
    const volatile word_t *next = words;
#pragma nounroll
    for (unsigned lane = first; lane < first + count; lane++, next += 2) lane_add(lane, share, next[0], next[1]);
}

/* XORs one share of the lanes onto `words`. */
static __attribute__((noinline)) void lanes_take(void *words, unsigned share, unsigned first, unsigned count) {
    word_t *next = words;
#pragma nounroll
    for (unsigned lane = first; lane < first + count; lane++) {
        lane_execute(0, OPERAND(A, lane) | OPERAND(TAKE, 1 << share), 0);
        *next++ ^= NTT_BASE[MASKED_LOW];
        *next++ ^= NTT_BASE[MASKED_HIGH];
    }
}

/* The sponge. Its state is in the lanes from LANES_STATE on. */
#define RATE_LANES(function) (KECCAK_RATE_WORDS[function] / 2u)

INLINE void sponge_clear(void) { lanes_clear(LANES_STATE, 25); }

INLINE void sponge_permute(void) {
    NTT_BASE[MASKED_PERMUTE] = 0;
    accelerator_wait(NTT_BASE);
}

/* The last block has `filled` whole lanes, and then 0 to 3 public bytes. */
INLINE void sponge_finish(unsigned function, unsigned filled, uint32_t tail, unsigned tail_bytes) {
    lane_add(LANES_STATE + filled, 0, tail | KECCAK_SUFFIXES[function] << 8 * tail_bytes, 0);
    lane_add(LANES_STATE + RATE_LANES(function) - 1, 0, 0, 1u << 31);
    sponge_permute();
}

/* Fills a pair of slots from the lanes' bits: with binomial noise, or for η = 0 with bits times (Q + 1) / 2. */
INLINE void gadget_sample(unsigned slot, unsigned first_lane, unsigned eta) {
    poly_input(slot, NATURAL);
    NTT_BASE[MASKED_SAMPLE] = first_lane | eta << MASKED_LANE_BITS;
    accelerator_wait(NTT_BASE);
}

/* Starts to test a pair of slots, which leaves a bit for each coefficient from `first_lane` on. */
INLINE void gadget_begin_tests(unsigned slot, unsigned first_lane) {
    lanes_clear(first_lane, N / LANE_BITS);
    poly_input(slot, NATURAL);
}

/* Whether the next coefficient lies from `low` up to, but without, `high`, going round Q. Both are at most Q. */
INLINE void gadget_test(unsigned first_lane, uint32_t low, uint32_t high, uint32_t negate) {
    uint32_t invert = (high < low) ^ negate;
    NTT_BASE[MASKED_TEST] = first_lane | (invert | low << 1 | high << (1 + Q_BITS)) << MASKED_LANE_BITS;
}
