"""The `polymul` target: products modulo any monic polynomial, and Gaussian samples, after the 2018 paper."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import shake_256
from math import prod
from typing import Any

import numpy as np

from sidelab.gateware.accelerator import DMA_ADDRESS_BITS, CoreSpec
from sidelab.gateware.polymul import core
from sidelab.gateware.polymul.basis import MAX_BLOCK, Basis, Command
from sidelab.gateware.polymul.sampler import UNIFORM_BITS, thresholds
from sidelab.lab.errors import UsageError
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.fields import Bytes, Encoding, Field, Integer, Role, Values, parse_coefficients
from sidelab.targets.headers import c_array, c_header
from sidelab.targets.homomorphic import monic
from sidelab.targets.homomorphic.attacks.chosen_factor import DIGEST
from sidelab.targets.homomorphic.base import HomomorphicTarget, ram_for
from sidelab.targets.lattice.headers import core_headers
from sidelab.targets.soc import cpu_setting
from sidelab.targets.target import Operation, Recipe, Setting

MAX_DEGREE = 32768


@dataclass(frozen=True)
class WidePolynomial(Encoding):
    """`length` coefficients below `modulus`: a list of integers, each in words of its own on the wire."""

    length: int
    modulus: int
    coefficient: Integer
    element_bytes = 4

    @property
    def count(self) -> int:
        return self.length * self.coefficient.count

    def parse(self, written: Any) -> list[int]:
        return parse_coefficients(written, self.length, self.modulus)

    def format(self, value: list[int]) -> list[int]:
        return value

    def pack(self, value: list[int]) -> bytes:
        return b"".join(map(self.coefficient.pack, value))

    def unpack(self, data: bytes) -> list[int]:
        size = self.coefficient.size
        return [self.coefficient.unpack(data[start : start + size]) for start in range(0, len(data), size)]

    def draw(self, rng: np.random.Generator) -> list[int]:
        # With 64 more bits, the remainders are as good as uniform.
        wider = WidePolynomial(self.length, 0, Integer(self.coefficient.bits + 64))
        return [value % self.modulus for value in wider.unpack(rng.bytes(wider.size))]

    def free_bits(self) -> bytes | None:
        return None if self.modulus & (self.modulus - 1) else self.pack([self.modulus - 1] * self.length)


def gaussian(seed: bytes, count: int, sigma: float) -> np.ndarray:
    """The samples that the device draws from `seed`."""
    uniform = np.frombuffer(shake_256(seed).digest(8 * count), "<i8")
    rising = np.array(thresholds(sigma)[::-1], np.int64)
    magnitudes = len(rising) - np.searchsorted(rising, uniform & (1 << UNIFORM_BITS) - 1, side="right")
    return np.where(uniform < 0, -magnitudes, magnitudes)


class PolymulTarget(HomomorphicTarget):
    name = "polymul"
    summary = "polynomial products modulo any monic polynomial, in RNS on a schoolbook core"
    settings = (
        Setting("degree", 64, f"that of the modulus, and so the number of coefficients: 1 to {MAX_DEGREE}"),
        Setting("bits", 32, "of a coefficient: 1 to 1024"),
        Setting("modulus", "x^n+1", "a monic polynomial, such as x^n-x-1 or cyclotomic:85"),
        Setting("q", 0, "what coefficients are taken modulo; 0 stands for 2^bits"),
        Setting("multipliers", 4, f"of the core: a power of two up to {MAX_BLOCK}", smallest=1),
        Setting("block", 0, "coefficients that the core holds of an operand; 0 chooses about half of them"),
        Setting("sigma", "3.2", "the deviation of `sample`: 1 to 100"),
        cpu_setting("standard"),
    )

    @cached_property
    def basis(self) -> Basis:
        degree, multipliers = self.values["degree"], self.values["multipliers"]
        half = min(MAX_BLOCK, max(2, multipliers, (1 << (degree - 1).bit_length()) // 2))
        return Basis(self.values["bits"], self.values["block"] or half, multipliers)

    @property
    def q(self) -> int:
        return self.values["q"] or 1 << self.values["bits"]

    @property
    def sigma(self) -> float:
        try:
            return float(self.values["sigma"])
        except ValueError:
            raise UsageError(f"setting sigma takes a number, not {self.values['sigma']!r}") from None

    @property
    def blocks(self) -> int:
        return -(-self.values["degree"] // self.basis.block)

    @property
    def _truncates(self) -> bool:
        """Whether q is a power of two in a coefficient's last word, so that higher words do not matter."""
        return (
            self.q & (self.q - 1) == 0 and Integer(self.q.bit_length() - 1).count == self.basis.operand_words
        )

    @property
    def sum_words(self) -> int:
        """A sum has at most `degree` products of operands, and as many from the reduction; and a sign."""
        bits = max(2 * self.basis.bits + (2 * self.values["degree"]).bit_length(), 16) + 1
        return self.basis.operand_words if self._truncates else Integer(bits).count

    def base_recipe(self) -> Recipe:
        degree = self.values["degree"]
        if not 1 <= degree <= MAX_DEGREE:
            raise UsageError(f"degree must be from 1 to {MAX_DEGREE}, not {degree}")
        try:
            basis, self.largest_sample = self.basis, len(thresholds(self.sigma))
        except ValueError as error:
            raise UsageError(str(error)) from None
        if not 2 <= self.q <= 1 << basis.bits:
            raise UsageError(f"q must be from 2 to 2^bits = 2^{basis.bits}, not {self.q}")
        self.lower_terms = monic.parse_monic(self.values["modulus"], degree)
        # Two operands, the product and its twin under `dmr`, a dense modulus, and the sums.
        words = degree * (5 * basis.operand_words + 1) + 2 * self.blocks * basis.block * self.sum_words
        if (ram_bytes := ram_for(4 * words)) > 4 << DMA_ADDRESS_BITS:
            raise UsageError(f"these settings need {ram_bytes >> 20} MiB of RAM, and the SoC has at most 16")
        arguments = {"bits": basis.bits, "block": basis.block, "multipliers": basis.multipliers}
        cores = {
            "polymul": CoreSpec(
                "sidelab.gateware.polymul.core:PolymulCore", {**arguments, "sigma": self.sigma}
            ),
            "keccak": CoreSpec("sidelab.gateware.keccak:KeccakCore"),
        }
        return Recipe(self.values["cpu"], ram_bytes, cores).adding("polymul/polymul.c", "lattice/compare.c")

    def generated_files(self) -> dict[str, str]:
        basis, q, words, sum_words = self.basis, self.q, self.basis.operand_words, self.sum_words

        def numbers(name: str, count: int, *values: int) -> str:
            return c_array("uint32_t", name, (v >> 32 * i & 0xFFFFFFFF for v in values for i in range(count)))

        registers = ("COMMAND", "UNIFORM_LOW", "UNIFORM_HIGH", "SAMPLE")
        defines = {
            **{f"POLYMUL_{name}": getattr(core, name) for name in registers},
            **{f"POLYMUL_{name.upper()}": core.window(basis, name) for name in ("a", "b", "product")},
            **{f"POLYMUL_{command.name}": command.value for command in Command},
            **({"Q_TOP_MASK": f"{q - 1 >> 32 * (words - 1)}u"} if self._truncates else {}),
            "DEGREE": self.values["degree"],
            "BLOCK": basis.block,
            "WORDS": words,
            "PRODUCT_WORDS": basis.product_words,
            "SUM_WORDS": sum_words,
            "FOLDED_TERMS": len(self.lower_terms),
            "LARGEST_SAMPLE": self.largest_sample,
        }
        header = c_header(
            defines,
            c_array("uint16_t", "FOLDED_POWERS", self.lower_terms),
            numbers("FOLDED_FACTORS", words, *(-factor % q for factor in self.lower_terms.values())),
            numbers("Q_RECIPROCAL", sum_words, (1 << 32 * sum_words) // q),
            numbers("MINUS_Q", sum_words, -q),
            numbers("MINUS_LARGEST_SAMPLE", words, -self.largest_sample % q),
        )
        return {"polymul_core.h": header, "keccak.h": core_headers()["keccak.h"]}

    def define_operations(self) -> tuple[Operation, ...]:
        degree, basis, q = self.values["degree"], self.basis, self.q
        polynomial = WidePolynomial(degree, q, Integer(basis.bits))
        a, product, e = (Field(name, polynomial, Role.SECRET) for name in ("a", "product", "e"))

        def mul(inputs: Values) -> Values:
            return {"product": monic.multiply(inputs["a"], inputs["b"], self.lower_terms, q)}

        def sample(inputs: Values) -> Values:
            return {"e": [value % q for value in gaussian(inputs["seed"], degree, self.sigma).tolist()]}

        words = self.sum_words
        per_block = sum(prod(basis.loops(command)) for command in Command) + 100 * (basis.block * words + 10)
        reducing = 100 * degree * words**2 * (len(self.lower_terms) + 8)
        steps = self._phases("load", "conversion", "schoolbook", "recovery", "recombination", "reduction")
        limit = self._cycle_limit(
            self.blocks**2 * per_block + reducing + degree * self.largest_sample + 10_000
        )
        seed = Field("seed", Bytes(32), Role.RANDOM)
        return (
            Operation("mul", (a, Field("b", polynomial)), (product,), mul, limit, steps, published=(DIGEST,)),
            Operation("sample", (seed,), (e,), sample, limit, self._phases("seeding", "sampling")),
        )

    def fault_scope(self) -> str:
        return "polymul"

    def correlation_attacks(self) -> tuple[CorrelationAttack, ...]:
        from sidelab.targets.homomorphic.attacks.polymul_correlation import RecombinationAttack

        # A short coefficient and its double have products of exactly one weight.
        return (RecombinationAttack(self),) if self.q >= 1 << 24 else ()
