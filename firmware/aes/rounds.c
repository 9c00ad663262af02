#include "cipher.h"

#ifdef MASK
static NOINIT uint8_t tables[TABLES][256];

static void mask_tables(const struct cipher *cipher)
{
    for (int table = 0; table < TABLES; table++) {
        unsigned input_mask = cipher->input_masks[table], output_mask = cipher->output_masks[table];
#pragma nounroll
        for (unsigned x = 0; x < 256; x++)
            tables[table][x ^ input_mask] = cipher->sbox[x] ^ output_mask;
    }
    preload(tables, sizeof tables);
}

#define SUBSTITUTE(i, x) (tables[(i) % TABLES][x] ^ cipher->remasking.bytes[i])
#define ENTRY_MASK(column) cipher->entry_masks.columns[column]
/* The next round's value has the same mask, so it must not replace this one. */
#define CLEAR(place) place = 0
#else
#define SUBSTITUTE(i, x) cipher->sbox[x]
#define ENTRY_MASK(column) 0
#define CLEAR(place)
#endif

#ifdef SHUFFLE
static NOINIT uint8_t order[16];

/* Fisher and Yates's shuffle, inside out, among the bytes of each table, which thus still alternate. */
static void shuffle(void)
{
    for (unsigned item = 0; item < 16; item++) {
        unsigned place = item - TABLES * ((uint64_t)random_word() * (item / TABLES + 1) >> 32);
        order[item] = order[place];
        order[place] = item;
    }
    preload(order, sizeof order);
}

#define BYTE_OF(turn) order[turn]
#else
#define BYTE_OF(turn) (turn)
#endif

/* Volatile, so that the compiler handles one byte or column at a time, as it is written. */
static NOINIT volatile block_t state, shifted;

void transform(const struct cipher *cipher, block_t *output)
{
#if defined(MASK) || defined(SHUFFLE)
    phase(PHASE_SETUP);
#endif
#ifdef MASK
    mask_tables(cipher);
#endif
#ifdef SHUFFLE
    shuffle();
#endif
    phase(PHASE_ROUNDS);
    for (int column = 0; column < 4; column++)
        state.columns[column] = cipher->input.columns[column] ^ ENTRY_MASK(column);
#pragma nounroll
    for (const block_t *key = cipher->round_keys;; key++) {
#pragma nounroll
        for (unsigned turn = 0; turn < 16; turn++) {
            unsigned i = BYTE_OF(turn), x = state.bytes[i] ^ key->bytes[i];
            CLEAR(state.bytes[i]);
            shifted.bytes[cipher->shifted[i]] = SUBSTITUTE(i, x);
        }
        if (key == cipher->round_keys + ROUNDS - 1)
            break;
#pragma nounroll
        for (int column = 0; column < 4; column++) {
            state.columns[column] = mixed(shifted.columns[column], cipher->inverse);
            CLEAR(shifted.columns[column]);
        }
    }
    phase(PHASE_OUTPUT);
    /* This waits for the write, or the pipeline would begin to unmask while the phase is still the rounds'. */
    (void)CONTROL_PHASE;
    for (int column = 0; column < 4; column++) {
        output->columns[column] = shifted.columns[column] ^ cipher->round_keys[ROUNDS].columns[column];
        CLEAR(shifted.columns[column]);
    }
}
