"""The subroutine `invert`: inverse = 1/inverse, in a time that does not depend on it."""

import re

from sidelab.gateware.curve.fields import FiniteField
from sidelab.gateware.curve.listing import Listing

REGISTER = "inverse"


def emit_inversion(listing: Listing, field: FiniteField) -> None:
    listing.emit("invert:")
    if listing.config.inverter:
        listing.operate("invert", REGISTER, REGISTER, "r_squared")
        listing.emit("RET")
    else:
        _exponentiate(listing, field.size - 2)


def _exponentiate(listing: Listing, exponent: int) -> None:
    """Builds the exponent's first run of ones by doubling its length, and the others from its stages."""
    digits = f"{exponent:b}"
    first_run = len(digits) - len(digits.lstrip("1"))
    # A link (n, length) squares n times, and multiplies by the power whose exponent is `length` ones.
    links, lengths = [], [1]
    for bit in f"{first_run:b}"[1:]:
        for length in (lengths[-1], 1)[: 1 + int(bit)]:
            links.append((length, length))
            lengths.append(lengths[-1] + length)
    later = []
    for zeros, ones in re.findall("(0+)(1*)", digits):
        squarings, left = len(zeros), len(ones)
        while left:
            length = max(length for length in lengths if length <= left)
            later.append((squarings + length, length))
            squarings, left = 0, left - length
        if squarings:
            later.append((squarings, 0))

    kept = sorted({1} | {length for _, length in later if length})
    places = {length: f"t{number}" for number, length in enumerate(kept, 1)}
    for index, (squarings, length) in enumerate(links + later):
        if index < len(lengths) and (lengths[index] in places or lengths[index] == length):
            listing.copy(places.get(lengths[index], "t0"), REGISTER)
        listing.emit(f"SETC {squarings}", "CALL square")
        if length:
            listing.operate("mul0", REGISTER, REGISTER, places.get(length, "t0"))
    listing.emit("RET", "square:")
    listing.operate(listing.config.units_for("multiply", True)[0], REGISTER, REGISTER, REGISTER)
    listing.emit("LOOP square", "RET")
