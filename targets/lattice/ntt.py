"""The `ntt` target: one negacyclic transform, the subject of the 2019 paper's fault campaigns."""

from dataclasses import replace
from functools import cached_property

from sidelab.gateware.ntt.ring import Ring
from sidelab.lab.errors import UsageError
from sidelab.targets.fault_attacks import PublishedFaults
from sidelab.targets.fields import Field, Polynomial, Role, Values
from sidelab.targets.lattice import protections, transform
from sidelab.targets.lattice.base import RAM_BYTES, LatticeTarget, butterflies_setting
from sidelab.targets.lattice.headers import word_bits
from sidelab.targets.lattice.published_faults import TABLE_II
from sidelab.targets.protections.noise import NOISE
from sidelab.targets.soc import cpu_setting
from sidelab.targets.target import Operation, Recipe, Setting

#: Input, output, slot, tables and the protections' buffers, with room to spare for the code.
_POLYNOMIALS_IN_RAM = 16


class NttTarget(LatticeTarget):
    """`forward` gives the values of `a` at ψ, ψ³, ψ⁵, ..., where ψ is the least root of Xⁿ + 1 mod q."""

    name = "ntt"
    summary = "the number-theoretic transform, in software or on the NTT core"
    settings = (
        Setting(
            "impl",
            "sw",
            "twiddles on the fly, twiddles from tables, or the core",
            ("sw", "sw-lut", "hw"),
            smallest="sw",
        ),
        Setting("n", 1024, "coefficients: a power of two from 256 to 16384", smallest=256),
        Setting("q", 12289, "the modulus: a prime of up to 60 bits that is 1 mod 2n"),
        butterflies_setting(1),
        cpu_setting("standard"),
    )
    protections = (protections.DMR, protections.ZERO_LAST, protections.ZERO_CHECK, protections.SHUFFLE, NOISE)
    slots = 1

    @cached_property
    def ring(self) -> Ring:
        try:
            return Ring(self.values["n"], self.values["q"])
        except ValueError as error:
            raise UsageError(str(error)) from None

    def base_recipe(self) -> Recipe:
        recipe = super().base_recipe().adding("lattice/ntt.c")
        if self.values["impl"] == "sw-lut":
            recipe = recipe.adding(TABLES=1)
        needed = _POLYNOMIALS_IN_RAM * Polynomial(self.ring.n, self.ring.q).size
        return replace(recipe, ram_bytes=max(RAM_BYTES, needed))

    def published_faults(self) -> PublishedFaults:
        return TABLE_II

    def define_operations(self) -> tuple[Operation, ...]:
        ring = self.ring
        order = transform.bit_reversal(ring.n)
        fields = (Field("a", Polynomial(ring.n, ring.q), Role.SECRET),)

        def forward(inputs: Values) -> Values:
            return {"a": transform.forward(ring, inputs["a"])[order]}

        def inverse(inputs: Values) -> Values:
            return {"a": transform.inverse(ring, inputs["a"][order])}

        limit = self._cycle_limit(ring.n * ring.rounds * word_bits(ring) ** 2 // 32)
        phases = self._phases("load", "transform", "store")
        return tuple(
            Operation(reference.__name__, fields, fields, reference, limit, phases)
            for reference in (forward, inverse)
        )
