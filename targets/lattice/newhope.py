"""The `newhope` target: NewHope1024-CPA-KEM, the scheme of the 2019 paper."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sidelab.targets.fault_attacks import FaultAttack
from sidelab.targets.fields import Bytes, Field, Role, Values
from sidelab.targets.lattice import codec, transform
from sidelab.targets.lattice import newhope_scheme as scheme
from sidelab.targets.lattice.attacks.faults import NonceReuse, ZeroInverse, ZeroProduct
from sidelab.targets.lattice.kem import PRODUCT_PHASES, KemTarget
from sidelab.targets.lattice.newhope_scheme import POLY_BYTES, SEED_BYTES, N, Q
from sidelab.targets.sharing import ArithmeticMask
from sidelab.targets.target import Operation

_SOFTWARE_CYCLES = 2_000_000


@dataclass(frozen=True)
class Packed(Bytes):
    """A byte string that starts with a packed polynomial."""

    def parse(self, written: Any) -> bytes:
        data = super().parse(written)
        coefficients = scheme.polynomial(data)
        if coefficients[index := int(np.argmax(coefficients >= Q))] >= Q:
            raise ValueError(f"coefficient {index} is {coefficients[index]}, not in 0..{Q - 1}")
        return data

    def draw(self, rng: np.random.Generator) -> bytes:
        return codec.pack(rng.integers(Q, size=N), scheme.BITS) + rng.bytes(self.length - POLY_BYTES)


COINS = Field("coins", Bytes(SEED_BYTES), Role.RANDOM)
PK = Field("pk", Packed(POLY_BYTES + SEED_BYTES))
SK = Field("sk", Packed(POLY_BYTES), Role.SECRET)
CT = Field("ct", Packed(POLY_BYTES + N * scheme.COMPRESSED_BITS // 8))
SS = Field("ss", Bytes(SEED_BYTES), Role.SECRET)


def _keygen(inputs: Values) -> Values:
    return dict(zip(("pk", "sk"), scheme.keygen(inputs["coins"]), strict=True))


def _encaps(inputs: Values) -> Values:
    return dict(zip(("ct", "ss"), scheme.encaps(inputs["pk"], inputs["coins"]), strict=True))


def _decaps(inputs: Values) -> Values:
    return {"ss": scheme.decaps(inputs["sk"], inputs["ct"])}


class NewHopeTarget(KemTarget):
    name = "newhope"
    summary = "NewHope1024-CPA-KEM, on the NTT and Keccak cores or in software"
    ring = scheme.RING
    slots = 4
    public_name, secret_name, ciphertext_name = PK.name, SK.name, CT.name
    largest_noise = scheme.ETA

    def define_operations(self) -> tuple[Operation, ...]:
        limit = self._cycle_limit(_SOFTWARE_CYCLES)
        instance = ("hashing", *PRODUCT_PHASES, "adding-noise", "packing")
        decaps = self._phases("unpacking", "pointwise-product", "inverse-transform", "decoding", "hashing")
        encaps = self._phases(*instance, "unpacking", "inverse-transform", "encoding")
        masks = (
            ArithmeticMask("sk_mask", POLY_BYTES, SK.name, bits=scheme.BITS, moduli=(Q,)),
        ) * self.is_masked
        return (
            Operation("decaps", (SK, CT), (SS,), _decaps, limit, decaps, self._complete_decaps, (PK,), masks),
            Operation("encaps", (PK, COINS), (CT, SS), _encaps, limit, encaps, self._complete_encaps),
            Operation("keygen", (COINS,), (PK, SK), _keygen, limit, self._phases(*instance)),
        )

    def fault_attacks(self) -> tuple[FaultAttack, ...]:
        return (ZeroInverse(self), NonceReuse(self), *[ZeroProduct(self)] * self.in_hardware)

    def draw_keys(self, rng: np.random.Generator, given: Values) -> Values:
        if "sk" not in given:
            return _keygen({"coins": rng.bytes(SEED_BYTES)})
        if "pk" in given:
            return {"pk": given["pk"], "sk": given["sk"]}
        secret, noise = scheme.polynomial(given["sk"]), scheme.sample(rng.bytes(SEED_BYTES), 0)
        return {"pk": scheme.public_key(secret, rng.bytes(SEED_BYTES), noise), "sk": given["sk"]}

    def _complete_decaps(self, rng: np.random.Generator, given: Values) -> Values:
        keys = self.draw_keys(rng, given)
        return keys if "ct" in given else {**keys, "ct": scheme.encaps(keys["pk"], rng.bytes(SEED_BYTES))[0]}

    def vector(self, key: bytes) -> np.ndarray:
        return scheme.polynomial(key)[None]

    def reordered(self, vector: np.ndarray) -> np.ndarray:
        return vector[..., transform.bit_reversal(N)]

    def public_map(self, public_key: bytes, vector: np.ndarray) -> np.ndarray:
        return scheme.expand(public_key[POLY_BYTES:]) * vector % Q

    def secret_key(self, vector: np.ndarray, public_key: bytes) -> Values:
        return {"sk": codec.pack(vector, scheme.BITS)}

    def probing_ciphertext(self, rng: np.random.Generator) -> bytes:
        return CT.encoding.draw(rng)

    def factors(self, ciphertext: bytes) -> np.ndarray:
        return self.reordered(self.vector(ciphertext))
