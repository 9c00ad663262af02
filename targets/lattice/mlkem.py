"""The `mlkem` target: ML-KEM of FIPS 203, with its input checks and implicit rejection."""

import numpy as np

from sidelab.targets.contrasts import FIXED, Contrast, Declassified
from sidelab.targets.fault_attacks import FaultAttack
from sidelab.targets.fields import Bytes, Field, Role, Values
from sidelab.targets.lattice import codec, transform
from sidelab.targets.lattice.attacks.faults import NonceReuse, SkipCompare
from sidelab.targets.lattice.headers import gadget_header
from sidelab.targets.lattice.kem import PRODUCT_PHASES, KemTarget
from sidelab.targets.lattice.mlkem_scheme import (
    BITS,
    LEVELS,
    RING,
    SEED_BYTES,
    MlKem,
    N,
    Q,
    dot,
    matrix,
    sample,
)
from sidelab.targets.sharing import ArithmeticMask, Mask
from sidelab.targets.simple_attacks import SimpleAttack
from sidelab.targets.target import Operation, Recipe, Setting

_SOFTWARE_CYCLES = 2_500_000


class MlKemTarget(KemTarget):
    name = "mlkem"
    summary = "ML-KEM (FIPS 203), on the NTT and Keccak cores or in software"
    settings = (Setting("level", 768, "the parameter set", tuple(LEVELS)), *KemTarget.settings)
    ring = RING
    # Enough for masked ML-KEM-1024, so that all variants share one core.
    slots = 14
    public_name, secret_name, ciphertext_name = "ek", "dk", "c"

    @property
    def scheme(self) -> MlKem:
        return LEVELS[self.values["level"]]

    @property
    def rank(self) -> int:
        return self.scheme.rank

    @property
    def largest_noise(self) -> int:
        return self.scheme.eta1

    def base_recipe(self) -> Recipe:
        scheme = self.scheme
        recipe = super().base_recipe().choosing(masked_core="sidelab.gateware.masking.core:MaskedNttCore")
        return recipe.adding(RANK=scheme.rank, ETA1=scheme.eta1, DU=scheme.du, DV=scheme.dv)

    def generated_files(self) -> dict[str, str]:
        return super().generated_files() | (gadget_header() if self._has_gadgets else {})

    @property
    def _has_gadgets(self) -> bool:
        return self.is_masked and self.in_hardware

    def masked_phases(self, operation: Operation) -> tuple[str, ...]:
        whole = self._has_gadgets and operation.name == "decaps"
        return operation.phases if whole else super().masked_phases(operation)

    def _masks(self) -> tuple[Mask, ...]:
        scheme = self.scheme
        return (
            Mask("k_mask", SEED_BYTES),
            ArithmeticMask("s_mask", scheme.vector_bytes, "dk", bits=BITS, moduli=(Q,)),
            Mask("z_mask", SEED_BYTES, "dk", scheme.dk_bytes - SEED_BYTES),
        ) * self.is_masked

    def define_operations(self) -> tuple[Operation, ...]:
        scheme, seed = self.scheme, Bytes(SEED_BYTES)
        d, z, m = (Field(name, seed, Role.RANDOM) for name in "dzm")
        ek, c = Field("ek", Bytes(scheme.ek_bytes)), Field("c", Bytes(scheme.ciphertext_bytes))
        dk, k = Field("dk", Bytes(scheme.dk_bytes), Role.SECRET), Field("k", seed, Role.SECRET)
        limit = self._cycle_limit(_SOFTWARE_CYCLES)
        decryption = ("unpacking", "forward-transform", "pointwise-product", "inverse-transform", "decoding")
        decaps = self._phases(
            *decryption, "hashing", "re-encryption", "comparison", *["selection"] * self._has_gadgets
        )
        encryption = (*PRODUCT_PHASES, "inverse-transform", "adding-noise", "packing")
        encaps = self._phases("hashing", *encryption, "unpacking", "encoding")
        keygen = self._phases("hashing", *PRODUCT_PHASES, "adding-noise", "packing")
        return (
            Operation(
                "decaps",
                (dk, c),
                (k,),
                self._decaps,
                limit,
                decaps,
                self._complete_decaps,
                (ek,),
                self._masks(),
            ),
            Operation("encaps", (ek, m), (c, k), self._encaps, limit, encaps, self._complete_encaps),
            Operation("keygen", (d, z), (ek, dk), self._keygen, limit, keygen),
        )

    def contrasts(self, operation: Operation) -> tuple[Contrast, ...]:
        """No secret contrast varies a public key, whose every use would show as a leak."""
        by_role = super().contrasts(operation)
        if operation.name == "encaps":
            return by_role
        if operation.name == "keygen":
            # The seed d makes the public matrix too, which is first used after this phase.
            return (Contrast("secret", by_role[0].summary, by_role[0].inputs, "forward-transform"),)
        varied = "secret vector and z" if self.is_masked else "secret vector"
        summary = f"fixed against random {varied}, with the rest of dk and c the same in both groups"
        return (Contrast("secret", summary, self._vary_secret_vector), *by_role[1:])

    def declassified(self, operation: Operation) -> Declassified:
        """dk holds the public key and its hash."""
        parts = {"dk": slice(self.scheme.vector_bytes, -SEED_BYTES)} if operation.name == "decaps" else {}
        return super().declassified(operation)._replace(parts=parts)

    def simple_attacks(self) -> tuple[SimpleAttack, ...]:
        from sidelab.targets.lattice.attacks.decoding import DecodingAttack  # loads the simulator

        return (DecodingAttack(self),)

    def fault_attacks(self) -> tuple[FaultAttack, ...]:
        return (SkipCompare(self), NonceReuse(self))

    def vector(self, key: bytes) -> np.ndarray:
        return self.scheme.vector(key)

    def public_map(self, public_key: bytes, vector: np.ndarray) -> np.ndarray:
        return dot(matrix(public_key[-SEED_BYTES:], self.rank), vector)

    def secret_key(self, vector: np.ndarray, public_key: bytes) -> Values:
        """z serves only to reject, and no attack needs it, so it is left zero."""
        return {"dk": self.scheme.assemble_dk(vector, public_key, bytes(SEED_BYTES))}

    def probing_ciphertext(self, rng: np.random.Generator) -> bytes:
        even = rng.integers(Q, size=(self.rank, N)) * (1 - np.arange(N) % 2)
        return self.scheme.ciphertext(even, np.zeros(N, np.int64))

    def factors(self, ciphertext: bytes) -> np.ndarray:
        return transform.forward(RING, self.scheme.polynomials(ciphertext)[0])[:, 0::2]

    def draw_keys(self, rng: np.random.Generator, given: Values) -> Values:
        dk = given.get("dk") or self.scheme.keygen(rng.bytes(SEED_BYTES), rng.bytes(SEED_BYTES))[1]
        return {"ek": self.scheme.ek_of(dk), "dk": dk}

    def _vary_secret_vector(self, rng: np.random.Generator, fixed: Values, group: int) -> Values:
        scheme, dk = self.scheme, fixed["dk"]
        if group != FIXED:
            secret = transform.forward(RING, sample(rng.bytes(SEED_BYTES), range(scheme.rank), scheme.eta1))
            z = rng.bytes(SEED_BYTES) if self.is_masked else dk[-SEED_BYTES:]
            dk = codec.pack(secret, BITS) + dk[scheme.vector_bytes : -SEED_BYTES] + z
        return {"dk": dk, "c": fixed["c"]}

    def _complete_decaps(self, rng: np.random.Generator, given: Values) -> Values:
        keys = self.draw_keys(rng, given)
        # No ciphertext is valid under a malformed key, so any will do.
        valid = "c" not in given and self.scheme.encaps(keys["ek"], rng.bytes(SEED_BYTES))
        return {**keys, "c": valid[0]} if valid else keys

    def _keygen(self, inputs: Values) -> Values:
        return dict(zip(("ek", "dk"), self.scheme.keygen(inputs["d"], inputs["z"]), strict=True))

    def _encaps(self, inputs: Values) -> Values | None:
        result = self.scheme.encaps(inputs["ek"], inputs["m"])
        return None if result is None else {"c": result[0], "k": result[1]}

    def _decaps(self, inputs: Values) -> Values | None:
        key = self.scheme.decaps(inputs["dk"], inputs["c"])
        return None if key is None else {"k": key}
