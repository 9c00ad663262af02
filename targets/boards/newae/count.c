#include <stdint.h>

/* The stock firmware's answer when nothing has gone wrong. */
#define STEPS 2500

void count_up(volatile uint32_t *count)
{
    *count = 0;
    for (unsigned step = 0; step < STEPS; step++)
        *count += 1;
}
