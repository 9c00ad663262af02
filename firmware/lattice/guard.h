/* Transforms that `zero-last` and `zero-check` watch, products that `product-check` does, and the status that they leave. */
#pragma once
#include "poly.h"
#include "runtime.h"

#if defined(ZERO_LAST) || defined(ZERO_CHECK)
void guarded_forward(unsigned slot);
void guarded_inverse(unsigned slot);
/* STATUS_OK, unless a check has raised the alarm since the last call. */
status_t guard_status(void);
#else
#define guarded_forward poly_forward
#define guarded_inverse poly_inverse
INLINE status_t guard_status(void) { return STATUS_OK; }
#endif

#ifdef PRODUCT_CHECK
/* Products are checked from here until guard_status(). Never with a long-term key: whether a fault changes a
 * product depends on its factors, and the alarm would tell. */
void guard_products(void);
void guarded_multiply(unsigned product, unsigned left, unsigned right, int accumulate);
#else
INLINE void guard_products(void) {}
INLINE void guarded_multiply(unsigned product, unsigned left, unsigned right, int accumulate) {
    (accumulate ? poly_multiply_add : poly_multiply)(product, left, right);
}
#endif
