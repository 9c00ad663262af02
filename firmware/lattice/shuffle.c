#include "shuffle.h"

#include "runtime.h"

NOINIT uint16_t shuffled_items[POINTS];

/* Fisher and Yates's shuffle, inside out. The fraction that one draw leaves over serves the next. */
void shuffle(unsigned count) {
    uint32_t fraction = 0;
#pragma unroll 2
    for (unsigned item = 0; item < count; item++) {
        if (item % 2 == 0) fraction = random_word();
        uint64_t draw = (uint64_t)fraction * (item + 1);
        unsigned place = item - (draw >> 32);
        fraction = draw;
        shuffled_items[item] = shuffled_items[place];
        shuffled_items[place] = item;
    }
}
