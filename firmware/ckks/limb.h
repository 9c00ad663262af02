/* The software's arithmetic modulo one prime. */
#pragma once
#include <stdint.h>

struct limb {
    void (*forward)(uint32_t *a);
    void (*inverse)(uint32_t *a);
    void (*multiply)(uint32_t *product, const uint32_t *factor);
};
