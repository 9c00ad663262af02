/* The order in which a loop of the software visits its items. */
#pragma once
#include "arithmetic.h"

#ifdef SHUFFLE
#define SHUFFLED 1
extern uint16_t shuffled_items[];

/* Draws a new order of `count` items. With the generator off, it is the plain one. */
void shuffle(unsigned count);

INLINE unsigned shuffled(unsigned turn) { return shuffled_items[turn]; }
#else
#define SHUFFLED 0
INLINE void shuffle(unsigned count) { (void)count; }
INLINE unsigned shuffled(unsigned turn) { return turn; }
#endif
