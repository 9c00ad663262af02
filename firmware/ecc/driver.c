#include "driver.h"

static const uint16_t code[] = CODE;
static const uint32_t modulus_image[] = MODULUS_IMAGE;
static const struct {
    uint32_t reg, value[FIELD_WORDS];
} constants[] = CONSTANTS;

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

static void fill(uint32_t window, const uint32_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ECC_BASE[window + i] = words[i];
}

void curve_load(void)
{
#pragma unroll 4
    for (size_t i = 0; i < COUNT(code); i++)
        ECC_BASE[BUS_CODE + i] = code[i];
    curve_run(ENTRY_ARRANGE);
    fill(BUS_MODULUS, modulus_image, COUNT(modulus_image));
    for (size_t i = 0; i < COUNT(constants); i++)
        curve_put(constants[i].reg, constants[i].value);
}

void curve_put(uint32_t reg, const uint32_t value[FIELD_WORDS])
{
    ECC_BASE[BUS_SELECT] = reg;
    fill(BUS_DATA, value, FIELD_WORDS);
    for (size_t i = FIELD_WORDS; i < REGISTER_WORDS; i++)
        ECC_BASE[BUS_DATA + i] = 0;
}

void curve_get(uint32_t reg, uint32_t value[FIELD_WORDS])
{
    ECC_BASE[BUS_SELECT] = reg;
    for (size_t i = 0; i < FIELD_WORDS; i++)
        value[i] = ECC_BASE[BUS_DATA + i];
}

void curve_put_key(const uint32_t *scalar, uint32_t bits)
{
    fill(BUS_KEY, scalar, (bits + 31) / 32);
    ECC_BASE[BUS_KEY_LENGTH] = bits;
}

void curve_seed(void)
{
    for (int i = 0; i < SEED_WORDS; i++)
        ECC_BASE[BUS_SEED] = random_word();
}

bool curve_run(uint32_t entry)
{
    ECC_BASE[BUS_START] = entry;
    accelerator_wait(ECC_BASE);
    return !(ECC_BASE[BUS_FLAGS] >> FLAG_INVALID & 1);
}
