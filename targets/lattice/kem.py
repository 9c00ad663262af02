"""What NewHope and ML-KEM have in common, as targets and as their attacks see them."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np

from sidelab.gateware.accelerator import CoreSpec
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.contrasts import Declassified
from sidelab.targets.fields import Values
from sidelab.targets.lattice import protections, transform
from sidelab.targets.lattice.base import LatticeTarget, butterflies_setting
from sidelab.targets.protections.noise import NOISE
from sidelab.targets.soc import cpu_setting
from sidelab.targets.target import Operation, Recipe, Setting

#: Of a fresh secret times the public matrix, in key generation and in encapsulation.
PRODUCT_PHASES = ("sampling", "forward-transform", "expansion", "pointwise-product")


class KemTarget(LatticeTarget):
    """A key-encapsulation mechanism. With impl=hw it has the Keccak core too.

    A vector is an array of `rank` transforms, in the order in which keys hold them.
    """

    settings: ClassVar[tuple[Setting, ...]] = (
        Setting(
            "impl", "hw", "with the NTT and Keccak cores, or in software alone", ("hw", "sw"), smallest="sw"
        ),
        butterflies_setting(1),
        cpu_setting("standard"),
    )
    protections = (
        protections.DMR,
        protections.ZERO_LAST,
        protections.ZERO_CHECK,
        protections.PRODUCT_CHECK,
        protections.SHUFFLE,
        protections.MASK,
        NOISE,
    )
    #: The names of the fields.
    public_name: ClassVar[str]
    secret_name: ClassVar[str]
    ciphertext_name: ClassVar[str]

    def declassified(self, operation: Operation) -> Declassified:
        """Key generation derives the public seed from the coins."""
        from sidelab.gateware.keccak import START  # Migen is slow to import

        functions = ("expand_public",) if operation.name == "keygen" else ()
        return Declassified(functions=functions, restarts={"keccak": START})

    @property
    def rank(self) -> int:
        return 1

    def base_recipe(self) -> Recipe:
        recipe = super().base_recipe().adding(f"lattice/{self.name}.c")
        if not self.in_hardware:
            return recipe.adding("lattice/hash_sw.c", TABLES=1)
        cores = {**recipe.cores, "keccak": CoreSpec("sidelab.gateware.keccak:KeccakCore")}
        return replace(recipe, cores=cores).adding(KECCAK_CORE=1)

    def masked_phases(self, operation: Operation) -> tuple[str, ...]:
        if not self.is_masked or operation.name != "decaps":
            return ()
        return operation.phases[: operation.phases.index("decoding")]

    def correlation_attacks(self) -> tuple[CorrelationAttack, ...]:
        # It loads the simulator, which listing the targets should not.
        from sidelab.targets.lattice.attacks.pointwise import MaskedProductAttack, ProductAttack

        return (ProductAttack(self), *[MaskedProductAttack(self)] * (protections.MASK in self.protect))

    def fault_scope(self) -> str:
        return ",".join(["cpu", *self.recipe.cores])

    def fault_inputs(self, operation: Operation, rng: np.random.Generator, index: int) -> Values:
        """Every other ciphertext is invalid: by turns in one bit, and altogether."""
        if operation.name != "decaps" or index % 2 == 0:
            return {}
        inputs = operation.draw(rng)
        ciphertext = bytearray(inputs[self.ciphertext_name])
        ciphertext[-1 - int(rng.integers(128))] ^= 1 << int(rng.integers(8))
        unrelated = operation.inputs[-1].encoding.draw(rng)
        return {**inputs, self.ciphertext_name: bytes(ciphertext) if index % 4 == 1 else unrelated}

    @abstractmethod
    def draw_keys(self, rng: np.random.Generator, given: Values) -> Values:
        """A key pair. A given secret key gets a public key that fits it."""

    def _complete_encaps(self, rng: np.random.Generator, given: Values) -> Values:
        name = self.public_name
        return {} if name in given else {name: self.draw_keys(rng, {})[name]}

    @abstractmethod
    def vector(self, key: bytes) -> np.ndarray:
        """The vector with which either key starts."""

    def reordered(self, vector: np.ndarray) -> np.ndarray:
        """From the order of keys to that in which the forward transform leaves its values, or back."""
        return vector

    @abstractmethod
    def public_map(self, public_key: bytes, vector: np.ndarray) -> np.ndarray:
        """The public matrix times a vector."""

    @abstractmethod
    def secret_key(self, vector: np.ndarray, public_key: bytes) -> Values:
        """The field of a secret key that decapsulates with `vector`."""

    @abstractmethod
    def probing_ciphertext(self, rng: np.random.Generator) -> bytes:
        """A random ciphertext whose transform has a single nonzero coefficient at each point."""

    @abstractmethod
    def factors(self, ciphertext: bytes) -> np.ndarray:
        """Those coefficients, polynomial × point."""

    @property
    @abstractmethod
    def largest_noise(self) -> int:
        """The magnitude that no coefficient of a secret, or of a public key's noise, exceeds."""

    def is_secret_of(self, secret_key: Values, public_key: bytes) -> bool:
        """Whether the public key is the matrix times this secret plus noise, and both are small."""
        secret = self.vector(secret_key[self.secret_name])
        noise = self.vector(public_key) - self.public_map(public_key, secret)
        small = transform.inverse(self.ring, self.reordered(np.stack([secret, noise]) % self.ring.q))
        return bool(np.abs(transform.centred(small, self.ring.q)).max() <= self.largest_noise)
