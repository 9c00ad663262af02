#pragma once

#include "numbers.h"

/* Returns the chain's length, which is at most KEY_BITS. Its first step is its highest bit. */
uint32_t find_chain(const uint32_t k[SCALAR_WORDS], uint32_t chain[KEY_WORDS]);
