"""What the three targets have in common."""

from typing import ClassVar

from sidelab.targets.lattice.protections import DMR
from sidelab.targets.protections.noise import NOISE
from sidelab.targets.soc import SocTarget
from sidelab.targets.target import Protection

#: Code, stack and the runtime's own data.
_FIXED_BYTES = 20 << 10


def ram_for(data_bytes: int) -> int:
    """A power of two, the same with and without protections, so that they share one netlist."""
    return 1 << (data_bytes + _FIXED_BYTES - 1).bit_length()


class HomomorphicTarget(SocTarget):
    protections: ClassVar[tuple[Protection, ...]] = (NOISE, DMR)

    def _phases(self, *names: str) -> tuple[str, ...]:
        return (*names, "redundancy") if DMR in self.protect else names

    def _cycle_limit(self, cycles: int) -> int:
        """A generous bound for work that takes at most `cycles` on `standard` without protections."""
        slowdown = {"standard": 2, "lite": 16, "minimal": 128}[self.values["cpu"]]
        return cycles * slowdown * (1 + len(self.protect))
