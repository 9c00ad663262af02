/* What the generated caller of a user's function gives to support.c. */
#pragma once

#include <stdint.h>

/* Calls the user's `setup`, if there is one. */
void sidelab_setup(void);

/* The serial protocol packs the fields, and in the RAM a guard follows each. Offsets are from the start of
 * command.input. A size of zero ends the list. */
extern const struct sidelab_field {
    uint32_t packed, start, size;
} sidelab_fields[];
