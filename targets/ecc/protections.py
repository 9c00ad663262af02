"""The countermeasures of the targets that run on the curve accelerator."""

from dataclasses import replace

from sidelab.targets.protections.noise import NOISE
from sidelab.targets.redundancy import dmr
from sidelab.targets.target import Protection, Recipe

CORE = "ecc"


def _rebuilt(recipe: Recipe, **arguments: object) -> Recipe:
    core = recipe.cores[CORE]
    return replace(
        recipe, cores={**recipe.cores, CORE: replace(core, arguments={**core.arguments, **arguments})}
    )


def _blind(recipe: Recipe) -> Recipe:
    # Orders with long runs of equal bits show through a factor that is shorter than half of them.
    return recipe.adding(BLINDING_WORDS=-(-recipe.options["order_bits"] // 64))


ALWAYS_ADD = Protection(
    "always-add",
    "adds after every doubling, and discards the sum when the bit is 0",
    lambda recipe: recipe.choosing(algorithm="always-add"),
    conflicts=("ladder", "unified"),
)
LADDER = Protection(
    "ladder",
    "Montgomery's ladder: the same operations for every bit, and none of them a dummy",
    lambda recipe: recipe.choosing(algorithm="ladder"),
)
UNIFIED = Protection(
    "unified",
    "one formula for doubling and addition",
    lambda recipe: recipe.choosing(algorithm="unified"),
    conflicts=("ladder",),
)
BLIND_SCALAR = Protection(
    "blind-scalar", "multiplies by k + r·n, with a fresh r half as long as n", _blind, randomized=True
)
RANDOM_Z = Protection(
    "random-z",
    "starts from fresh random projective coordinates",
    lambda recipe: recipe.adding(RANDOM_Z=1),
    randomized=True,
)
RANDOM_ADDRESSES = Protection(
    "random-addresses",
    "writes each result to a random free place in the register file",
    lambda recipe: _rebuilt(recipe, random_addresses=True, registers=64),
    randomized=True,
)
BALANCED_MULTIPLIER = Protection(
    "balanced-multiplier",
    "keeps the multipliers at work between products, so that their activity is even",
    lambda recipe: _rebuilt(recipe, balanced=True),
)
CHECK_POINT = Protection(
    "check-point",
    "rejects an input that is not on the curve, and raises the alarm for such a result",
    lambda recipe: recipe.adding(CHECK_POINT=1),
)
DMR = dmr("multiplies twice, reloading the accelerator in between, and compares")
FOR_ANY_GROUP = (
    ALWAYS_ADD,
    BLIND_SCALAR,
    RANDOM_Z,
    RANDOM_ADDRESSES,
    BALANCED_MULTIPLIER,
    CHECK_POINT,
    DMR,
    NOISE,
)
