"""What the lattice targets have in common: a ring, and polynomials in software or in the NTT core."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from sidelab.gateware.accelerator import CoreSpec
from sidelab.gateware.ntt.engine import BUTTERFLIES
from sidelab.gateware.ntt.ring import Ring
from sidelab.targets.lattice import protections
from sidelab.targets.lattice.headers import core_headers, ring_headers
from sidelab.targets.soc import SocTarget
from sidelab.targets.target import Operation, Recipe, Setting

#: One size for all, so that every software variant runs on the same netlist.
RAM_BYTES = 64 * 1024


def butterflies_setting(default: int) -> Setting:
    return Setting(
        "butterflies", default, "parallel butterflies of the NTT core, with impl=hw", BUTTERFLIES, smallest=1
    )


class PolynomialTarget(SocTarget):
    """What the homomorphic targets have in common with these."""

    #: By processor: the most cycles that an execution may take for each one that is estimated.
    slack: ClassVar[Mapping[str, int]]

    @property
    def in_hardware(self) -> bool:
        return self.values.get("impl", "hw") == "hw"

    @property
    def is_masked(self) -> bool:
        return any(protection.name == protections.MASK.name for protection in self.protect)

    def masked_phases(self, operation: Operation) -> tuple[str, ...]:
        """Those in which `mask` claims that nothing leaks at the first order."""
        return ()

    def remarks(self, operation: Operation) -> dict[str, str]:
        left = [name for name in operation.phases if name not in self.masked_phases(operation)]
        return {"Unmasked phases": ", ".join(left)} if self.is_masked and left else {}

    def _phases(self, *names: str) -> tuple[str, ...]:
        return (*names, "redundancy") if protections.DMR in self.protect else names

    def _cycle_limit(self, cycles: int) -> int:
        """A generous bound for work that takes `cycles` on `standard` without protections."""
        return cycles * self.slack[self.values["cpu"]] * (1 + len(self.protect))


class LatticeTarget(PolynomialTarget):
    slack: ClassVar[Mapping[str, int]] = {"standard": 4, "lite": 64, "minimal": 512}
    #: The polynomials that the firmware holds at once.
    slots: ClassVar[int]

    @property
    @abstractmethod
    def ring(self) -> Ring: ...

    def base_recipe(self) -> Recipe:
        recipe = Recipe(self.values["cpu"], RAM_BYTES).adding("lattice/poly_copy.c", "lattice/compare.c")
        if not self.in_hardware:
            return recipe.adding("lattice/poly_sw.c", "lattice/transform.c", POLY_SLOTS=self.slots)
        arguments = {
            "n": self.ring.n,
            "moduli": (self.ring.q,),
            "butterflies": self.values["butterflies"],
            "slots": self.slots,
            "incomplete": self.ring.incomplete,
        }
        core = CoreSpec("sidelab.gateware.ntt.core:NttCore", arguments)
        return replace(recipe, cores={"ntt": core}).adding("lattice/poly_hw.c")

    def generated_files(self) -> dict[str, str]:
        return {**ring_headers(self.ring), **core_headers()}
