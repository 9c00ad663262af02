/* AES (FIPS 197) on bytes, with the S-box in a table. Decryption is the equivalent inverse cipher of 5.3.5. */
#pragma once
#include "runtime.h"

#define ROUNDS (KEY_BYTES / 4 + 6)

#ifdef MASK
/* Neighbouring bytes take different tables, or their masks would cancel where one follows the other. */
#define TABLES 2
#else
#define TABLES 1
#endif

/* Row r of column c is byte 4c + r. */
typedef union {
    uint8_t bytes[16];
    uint32_t columns[4];
} block_t;

/* All that one run of the cipher reads, so that two runs share nothing that a fault could spoil. */
struct cipher {
    bool inverse;
    block_t input, round_keys[ROUNDS + 1];
    uint8_t sbox[256], shifted[16];
#ifdef MASK
    uint8_t input_masks[TABLES], output_masks[TABLES];
    /* The state's masks before SubBytes, and what turns a table's mask into the state's after it. */
    block_t entry_masks, remasking;
#endif
};

/* Expands the key. With MASK it also draws the masks, and hides the round keys under them. */
void prepare(struct cipher *cipher, const uint8_t *key, const uint8_t *input, bool inverse);

void transform(const struct cipher *cipher, block_t *output);

/* The data cache takes in only what is read, and a miss would show where a look-up went. */
static inline void preload(const volatile void *data, unsigned bytes)
{
    for (unsigned offset = 0; offset < bytes + 31; offset += 32)
        (void)((const volatile uint8_t *)data)[offset < bytes ? offset : bytes - 1];
}

static inline uint32_t rotate_down(uint32_t column, int rows)
{
    return column >> 8 * rows | column << (32 - 8 * rows);
}

/* Four products with x in GF(2^8). The polynomial 0x1b is made of shifts, which every processor has. */
static inline uint32_t doubled(uint32_t column)
{
    uint32_t carries = column >> 7 & 0x01010101;
    carries |= carries << 1;
    return (column & 0x7f7f7f7f) << 1 ^ carries ^ carries << 3;
}

/* MixColumns. Its inverse is the same after a product with 4x^2 + 5 (The Design of Rijndael, 4.1.3). */
static inline uint32_t mixed(uint32_t column, bool inverse)
{
    if (inverse)
        column ^= doubled(doubled(column ^ rotate_down(column, 2)));
    uint32_t next = rotate_down(column, 1), pairs = column ^ next;
    return doubled(pairs) ^ next ^ rotate_down(pairs, 2);
}
