"""The countermeasures of the lattice targets. All but `mask` are firmware alone."""

from dataclasses import replace

from sidelab.gateware.accelerator import CoreSpec
from sidelab.targets.redundancy import dmr
from sidelab.targets.target import Protection, Recipe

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
PRODUCT_CHECK = Protection(
    "product-check",
    "zero-check, and each product is computed again at 16 points; not in decapsulation",
    lambda recipe: ZERO_CHECK.apply(recipe).adding(PRODUCT_CHECK=1),
)
SHUFFLE = Protection(
    "shuffle",
    "takes butterflies and pointwise products in a fresh random order",
    lambda recipe: recipe.adding("lattice/shuffle.c", SHUFFLE=1),
    randomized=True,
)


def _mask(recipe: Recipe) -> Recipe:
    """The NTT core gets a slot that never holds a share, and for ML-KEM the masked gadgets."""
    if (core := recipe.cores.get("ntt")) is None:
        return recipe.adding(MASK=1)
    blank, butterflies = core.arguments["slots"], core.arguments["butterflies"]
    factory = recipe.options.get("masked_core", core.factory)
    cores = {**recipe.cores, "ntt": CoreSpec(factory, {**core.arguments, "slots": blank + 1, "masked": True})}
    masked = replace(recipe, cores=cores, masked_cores=("ntt",))
    return masked.adding(MASK=1, BLANK_SLOT=blank, BUTTERFLIES=butterflies)


MASK = Protection(
    "mask",
    "decapsulates with the key in two shares; all of it for ML-KEM on the cores",
    _mask,
    randomized=True,
)
