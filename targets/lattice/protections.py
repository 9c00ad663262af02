"""The countermeasures of the lattice targets. All are firmware, so they share their target's gateware."""

from sidelab.targets.protections.redundancy import dmr
from sidelab.targets.target import Protection

#: With `mask`, only these phases never hold a secret polynomial whole.
MASKED_PHASES = ("forward-transform", "pointwise-product", "inverse-transform")

DMR = dmr("computes twice, and withholds the output unless both results agree")
ZERO_LAST = Protection(
    "zero-last",
    "raises the alarm when a transform wrongly ends in zero; not in decapsulation",
    lambda recipe: recipe.adding("lattice/guard.c", ZERO_LAST=1),
)
ZERO_CHECK = Protection(
    "zero-check",
    "raises the alarm when any part of a transform is wrongly zero; not in decapsulation",
    lambda recipe: recipe.adding("lattice/guard.c", ZERO_CHECK=1),
)
SHUFFLE = Protection(
    "shuffle",
    "takes butterflies and pointwise products in a fresh random order",
    lambda recipe: recipe.adding("lattice/shuffle.c", SHUFFLE=1),
    randomized=True,
)
MASK = Protection(
    "mask",
    "transforms and multiplies the secret polynomial as two arithmetic shares",
    lambda recipe: recipe.adding(MASK=1),
    randomized=True,
)
