/* Transforms that `zero-last` and `zero-check` watch, and the status that they leave. */
#pragma once
#include "poly.h"
#include "runtime.h"

#if defined(ZERO_LAST) || defined(ZERO_CHECK)
void guarded_forward(unsigned slot);
void guarded_inverse(unsigned slot);
/* STATUS_OK, unless a transform has raised the alarm since the last call. */
status_t guard_status(void);
#else
#define guarded_forward poly_forward
#define guarded_inverse poly_inverse
INLINE status_t guard_status(void) { return STATUS_OK; }
#endif
