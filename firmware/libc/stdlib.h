/* There is no heap. */
#pragma once

#include <stddef.h>

/* Ends the execution as a trap. Calls are not merged, so that each keeps its line. */
__attribute__((nomerge)) _Noreturn void abort(void) __asm__("sidelab_abort");

static inline int abs(int value) { return value < 0 ? -value : value; }
