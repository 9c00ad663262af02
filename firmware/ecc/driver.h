/* The curve accelerator's registers. Numbers are arrays of 32-bit words, the lowest first. */
#pragma once

#include "runtime.h"
#include "curve_program.h"

/* Loads the program, the address table, the modulus and the program's constants. */
void curve_load(void);
void curve_put(uint32_t reg, const uint32_t value[FIELD_WORDS]);
void curve_get(uint32_t reg, uint32_t value[FIELD_WORDS]);
void curve_put_key(const uint32_t *scalar, uint32_t bits);
/* Gives the core's random generator, if it has one, a fresh state. */
void curve_seed(void);
/* Runs the program from `entry` to its HALT, and returns whether it left the flag INVALID clear. */
bool curve_run(uint32_t entry);
