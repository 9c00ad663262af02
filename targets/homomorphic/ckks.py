"""The `ckks` target: public-key encryption and decryption at the edge, after RISE."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sidelab.gateware.accelerator import CoreSpec
from sidelab.gateware.ckks import core
from sidelab.gateware.ckks.sampler import COINS, Distribution
from sidelab.gateware.memory_map import core_interrupt
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.fault_attacks import FaultAttack
from sidelab.targets.fields import Bytes, Field, Polynomial, Role, Values
from sidelab.targets.headers import c_array, c_header
from sidelab.targets.homomorphic.base import HomomorphicTarget, ram_for
from sidelab.targets.homomorphic.ckks_scheme import LENGTHS, SEED_BYTES, Ckks
from sidelab.targets.lattice.base import butterflies_setting
from sidelab.targets.lattice.headers import core_headers, ring_headers
from sidelab.targets.lattice.protections import SHUFFLE
from sidelab.targets.sharing import ArithmeticMask
from sidelab.targets.soc import cpu_setting
from sidelab.targets.target import Operation, Protection, Recipe, Setting

MASK = Protection(
    "mask",
    "decrypts from a key in two shares to a plaintext in two",
    lambda recipe: recipe.adding(MASK=1),
    randomized=True,
)
ZERO_CHECK = Protection(
    "zero-check",
    "raises the alarm when the product that hides a message is zero in more places than chance gives",
    lambda recipe: recipe.adding(ZERO_CHECK=1),
)
PRODUCT_CHECK = Protection(
    "product-check",
    "zero-check, and each half of a ciphertext is computed again at 16 points",
    lambda recipe: ZERO_CHECK.apply(recipe).adding(PRODUCT_CHECK=1),
)


@dataclass(frozen=True)
class Residues(Polynomial):
    """A polynomial of the scheme: in JSON and on the wire, the n residues of one prime after another."""

    scheme: Ckks
    #: Whether {"values": [...]} stands for the encoding of those real numbers.
    plaintext: bool = False

    def parse(self, written: Any) -> np.ndarray:
        if self.plaintext and isinstance(written, dict) and set(written) == {"values"}:
            return self.scheme.encode(written["values"])
        flat = super().parse(written.ravel() if isinstance(written, np.ndarray) else written)
        limbs = flat.reshape(-1, self.scheme.n)
        if (too_large := limbs >= self.scheme.q).any():
            index = int(too_large.argmax())
            prime = self.scheme.moduli[index // self.scheme.n]
            raise ValueError(f"coefficient {index} is {flat[index]}, not below its prime {prime}")
        return limbs

    def format(self, value: np.ndarray) -> list[int]:
        return super().format(np.ravel(value))

    def unpack(self, data: bytes) -> np.ndarray:
        return super().unpack(data).reshape(-1, self.scheme.n)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        scheme = self.scheme
        if self.plaintext:
            return scheme.encode(rng.uniform(-1, 1, scheme.n // 2))
        return rng.integers(scheme.q, size=(scheme.primes, scheme.n))


class CkksTarget(HomomorphicTarget):
    name = "ckks"
    summary = "CKKS encryption and decryption, on an accelerator with DMA or in software"
    settings = (
        Setting("impl", "hw", "the accelerator, or software alone", ("hw", "sw"), smallest="sw"),
        Setting("n", Ckks.n, "coefficients of a polynomial", LENGTHS, smallest=1024),
        Setting("primes", Ckks.primes, "RNS primes: 1 to 16"),
        Setting("prime_bits", Ckks.prime_bits, "the size of each prime: 20 to 30"),
        butterflies_setting(1),
        cpu_setting("standard"),
    )
    protections = (*HomomorphicTarget.protections, SHUFFLE, MASK, ZERO_CHECK, PRODUCT_CHECK)

    @cached_property
    def scheme(self) -> Ckks:
        return Ckks(*(self.values[name] for name in ("n", "primes", "prime_bits")))

    def base_recipe(self) -> Recipe:
        scheme = self.scheme
        # Three inputs, two outputs and their twins under `dmr`; and scratch space for any protection.
        needed = 4 * scheme.n * (7 * scheme.primes + 3)
        # The two masks, of which that space holds three polynomials.
        needed += 4 * scheme.n * max(0, 2 * scheme.primes - 3) * self.is_masked
        recipe = Recipe(self.values["cpu"]).adding("ckks/ckks.c", "lattice/compare.c")
        if self.in_hardware:
            arguments = {"n": scheme.n, "moduli": scheme.moduli, "butterflies": self.values["butterflies"]}
            cores = {"ckks": CoreSpec("sidelab.gateware.ckks.core:CkksCore", arguments)}
            return replace(recipe, ram_bytes=ram_for(needed), cores=cores).adding("ckks/datapath_hw.c")
        # Slots and samples, and for each prime its twiddles and its code.
        needed += 18 * scheme.n + scheme.primes * (4 * scheme.n + (16 << 10))
        sources = "ckks/datapath_sw.c", "lattice/poly_copy.c", "lattice/transform.c", "lattice/hash_sw.c"
        return replace(recipe, ram_bytes=ram_for(needed)).adding(*sources, TABLES=1)

    def generated_files(self) -> dict[str, str]:
        scheme = self.scheme
        parameters = {"PRIME_COUNT": scheme.primes, "COINS": COINS}
        files = {"parameters.h": c_header(parameters, c_array("uint32_t", "PRIMES", scheme.moduli))}
        if self.in_hardware:
            return {**files, **core_headers(), **ring_headers(scheme.rings[0]), "ckks_core.h": _core_header()}
        return {**files, **core_headers(), **_limb_files(scheme)}

    def define_operations(self) -> tuple[Operation, ...]:
        scheme = self.scheme
        residues = Residues(scheme.primes * scheme.n, max(scheme.moduli), scheme)
        p0, p1, c0, c1 = (Field(name, residues) for name in ("p0", "p1", "c0", "c1"))
        s, m = Field("s", residues, Role.SECRET), Field("m", replace(residues, plaintext=True), Role.SECRET)
        seed = Field("seed", Bytes(SEED_BYTES), Role.RANDOM)

        def encrypt(inputs: Values) -> Values:
            ciphertext = scheme.encrypt(*(inputs[name] for name in ("p0", "p1", "m", "seed")))
            return dict(zip(("c0", "c1"), ciphertext, strict=True))

        def decrypt(inputs: Values) -> Values:
            return {"m": scheme.decrypt(inputs["s"], inputs["c0"], inputs["c1"])}

        def complete_decryption(rng: np.random.Generator, given: Values) -> Values:
            keys = self.draw_keys(rng, given)
            if "c0" in given and "c1" in given:
                return keys
            return {**keys, **encrypt({**keys, "m": m.encoding.draw(rng), "seed": rng.bytes(SEED_BYTES)})}

        limit = self._cycle_limit(scheme.primes * scheme.n * (200 if self.in_hardware else 3000))
        shared = ("loading", "pointwise-product", "addition")
        masked = ("masking",) * self.is_masked
        masks = tuple(
            ArithmeticMask(name, residues.size, of, moduli=tuple(scheme.moduli))
            for name, of in (("s_mask", "s"), ("m_mask", None)) * self.is_masked
        )
        checked = ("checking",) if "ZERO_CHECK" in self.recipe.defines else ()
        decryption = self._phases(*shared, "inverse-transform", *masked, "storing")
        encryption = self._phases("sampling", "forward-transform", *shared, *checked, "storing")
        return (
            Operation(
                "decrypt", (s, c0, c1), (m,), decrypt, limit, decryption, complete_decryption, (p0, p1), masks
            ),
            Operation(
                "encrypt", (p0, p1, m, seed), (c0, c1), encrypt, limit, encryption, self.draw_public_key
            ),
        )

    def draw_public_key(self, rng: np.random.Generator, given: Values) -> Values:
        keys = given if "p0" in given and "p1" in given else self.draw_keys(rng, given)
        return {"p0": keys["p0"], "p1": keys["p1"]}

    def draw_keys(self, rng: np.random.Generator, given: Values) -> Values:
        """`s`, `p0` and `p1`. A given secret key gets a public key that fits it."""
        if given.keys() >= {"s", "p0", "p1"}:
            return {name: given[name] for name in ("s", "p0", "p1")}
        s = given["s"] if "s" in given else self.scheme.secret_key(rng)
        return dict(zip(("s", "p0", "p1"), (s, *self.scheme.public_key(s, rng)), strict=True))

    def masked_phases(self, operation: Operation) -> tuple[str, ...]:
        return operation.phases if self.is_masked and operation.name == "decrypt" else ()

    def correlation_attacks(self) -> tuple[CorrelationAttack, ...]:
        from sidelab.targets.homomorphic.attacks.ckks_correlation import PlaintextAttack, TransformAttack

        return TransformAttack(self), PlaintextAttack(self)

    def fault_attacks(self) -> tuple[FaultAttack, ...]:
        from sidelab.targets.homomorphic.attacks.ckks_zeroing import KnownProduct, SquareProduct, ZeroProduct

        return ZeroProduct(self), KnownProduct(self), *[SquareProduct(self)] * self.in_hardware


def _core_header() -> str:
    registers = ("COMMAND", "ORDER", "POINTER", "MOVE", "ACKNOWLEDGE")
    return c_header(
        {
            **{f"CKKS_{name}": getattr(core, name) for name in registers},
            **{f"MOVE_{name.upper()}": first for name, (first, _) in core.MOVE_FIELDS.items()},
            **{kind.name: kind.value for kind in (Distribution.TERNARY, Distribution.BINOMIAL)},
            "CKKS_INTERRUPT": core_interrupt(0),
        }
    )


def _limb_files(scheme: Ckks) -> dict[str, str]:
    """A C file for each prime, and ring headers that give each its own constants: by default, the first's."""
    files: dict[str, str] = {}
    for limb, ring in enumerate(scheme.rings):
        files[f"limb_{limb}.c"] = f'#define LIMB {limb}\n#include "ckks/limb_template.h"\n'
        for name, text in ring_headers(ring).items():
            files[name] = files.get(name, "") + f"#if LIMB == {limb}\n{text}#endif\n"
    names = [f"limb_{limb}" for limb in range(scheme.primes)]
    files["limbs.h"] = c_header(
        {},
        '#include "ckks/limb.h"',
        f"extern const struct limb {', '.join(names)};",
        f"static const struct limb *const LIMBS[] = {{&{', &'.join(names)}}};",
    )
    return files
