/* Polynomials modulo one prime at a time, in the accelerator (datapath_hw.c) or in software. */
#pragma once
#include "parameters.h"
#include "runtime.h"

/* Each is drawn from SHAKE256 of the seed and its number as one byte. */
typedef enum { EPHEMERAL, ERROR_0, ERROR_1, SAMPLED_POLYNOMIALS } sampled_t;

/* The accelerator has room for two polynomials. Software has a third, and so can keep the ephemeral key. */
#ifdef CKKS_BASE
enum { SLOT_A, SLOT_B, SLOT_ADDEND = SLOT_A };
#else
enum { SLOT_A, SLOT_B, SLOT_ADDEND, SLOTS };
#endif

/* An operation takes the primes in rising order. */
void choose_prime(unsigned index);

void load(unsigned slot, const uint32_t *coefficients);
/* Adds `coefficients` to the sample, unless it is NULL. */
void load_sampled(unsigned slot, sampled_t which, const uint8_t *seed, const uint32_t *coefficients);
void store(uint32_t *coefficients, unsigned slot);

void forward(unsigned slot);
void inverse(unsigned slot);
void multiply(unsigned product, unsigned factor);
void add_to(unsigned sum, unsigned term);
