/* There is no heap. */
#pragma once

#include <stddef.h>

static inline _Noreturn void abort(void) { __builtin_trap(); }
static inline int abs(int value) { return value < 0 ? -value : value; }
