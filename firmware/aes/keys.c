/* What happens before the trigger: the key arrives unshared, so no trace may hold this. */
#include "cipher.h"
#include "sboxes.h"

static uint32_t substituted(uint32_t word)
{
    uint32_t result = 0;
    for (int shift = 0; shift < 32; shift += 8)
        result |= (uint32_t)SBOX[word >> shift & 0xff] << shift;
    return result;
}

static void expand(uint32_t *words, const uint8_t *key)
{
    const unsigned length = KEY_BYTES / 4;
    uint32_t constant = 1;
    memcpy(words, key, KEY_BYTES);
    for (unsigned i = length, place = 0; i < 4 * (ROUNDS + 1); i++, place = place + 1 < length ? place + 1 : 0) {
        uint32_t word = words[i - 1];
        if (place == 0) {
            word = substituted(rotate_down(word, 1)) ^ constant;
            constant = doubled(constant);
        } else if (length == 8 && place == 4) {
            word = substituted(word);
        }
        words[i] = words[i - length] ^ word;
    }
}

#ifdef MASK
/* After Herbst, Oswald and Mangard (ACNS 2006), but with a mask of its own for each byte of the state. */
static void mask_keys(struct cipher *cipher)
{
    block_t masks;
    uint32_t of_tables = random_word();
    for (int table = 0; table < TABLES; table++, of_tables >>= 16) {
        cipher->input_masks[table] = of_tables;
        cipher->output_masks[table] = of_tables >> 8;
    }
    for (int column = 0; column < 4; column++) {
        masks.columns[column] = random_word();
        cipher->entry_masks.columns[column] = mixed(masks.columns[column], cipher->inverse);
        cipher->round_keys[ROUNDS].columns[column] ^= masks.columns[column];
    }
    for (int i = 0; i < 16; i++) {
        cipher->remasking.bytes[i] = cipher->output_masks[i % TABLES] ^ masks.bytes[cipher->shifted[i]];
        for (int round = 0; round < ROUNDS; round++)
            cipher->round_keys[round].bytes[i] ^= cipher->entry_masks.bytes[i] ^ cipher->input_masks[i % TABLES];
    }
}
#endif

void prepare(struct cipher *cipher, const uint8_t *key, const uint8_t *input, bool inverse)
{
    uint32_t words[4 * (ROUNDS + 1)];
    expand(words, key);
    for (int round = 0; round <= ROUNDS; round++)
        for (int column = 0; column < 4; column++) {
            uint32_t word = words[4 * (inverse ? ROUNDS - round : round) + column];
            bool inner = round > 0 && round < ROUNDS;
            cipher->round_keys[round].columns[column] = inverse && inner ? mixed(word, true) : word;
        }
    /* A later call would overwrite the bare round keys on the stack, within the trace. */
    memset(words, 0, sizeof words);
    __asm__ volatile("" : : "r"(words) : "memory");
    for (int i = 0; i < 16; i++)
        cipher->shifted[i] = (inverse ? 5 * i : 13 * i) % 16;
    cipher->inverse = inverse;
#ifdef MASK
    mask_keys(cipher);
#endif
    memcpy(cipher->input.bytes, input, 16);
    memcpy(cipher->sbox, inverse ? INVERSE_SBOX : SBOX, 256);
}
