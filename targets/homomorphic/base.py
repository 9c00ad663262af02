"""What the three targets have in common."""

from collections.abc import Mapping
from typing import ClassVar

from sidelab.targets.lattice.base import PolynomialTarget
from sidelab.targets.lattice.protections import DMR
from sidelab.targets.protections.noise import NOISE
from sidelab.targets.target import Protection

#: Code, stack and the runtime's own data.
_FIXED_BYTES = 20 << 10


def ram_for(data_bytes: int) -> int:
    """A power of two, the same with and without protections, so that they share one netlist."""
    return 1 << (data_bytes + _FIXED_BYTES - 1).bit_length()


class HomomorphicTarget(PolynomialTarget):
    protections: ClassVar[tuple[Protection, ...]] = (NOISE, DMR)
    slack: ClassVar[Mapping[str, int]] = {"standard": 2, "lite": 16, "minimal": 128}
