/* The points at which `product-check` computes a product again. One lies in each sixteenth, at odd and even
 * places in turn, so no fault spoils a long run of points, or all those of one butterfly, unseen. */
#pragma once
#include "arithmetic.h"

#define SPOTS 16

INLINE unsigned spot(unsigned number) { return number * (POINTS / SPOTS) + number % (POINTS / SPOTS); }
