"""Where a block cipher's input, output and key lie among known values, and whether a key fits them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from sidelab.analysis.ciphers import Cipher
from sidelab.lab.errors import UsageError
from sidelab.targets.attacks.correlation import Evidence
from sidelab.targets.fields import Field, Integer, Role
from sidelab.targets.target import Operation


@dataclass(frozen=True)
class Blocks:
    """The names of an operation's values. An integer holds its first byte in its highest bits."""

    size: int
    input: str = "plaintext"
    output: str = "ciphertext"
    key: str = "key"
    #: For values of twice the block's size: whether the rest is padding, or the input's holds the output too.
    layout: Literal["whole", "padded", "joined"] = "whole"
    #: Known only for an operation.
    key_bytes: int | None = None
    key_is_integer: bool = False

    @classmethod
    def of_operation(cls, kind: type[Cipher], operation: Operation) -> Self:
        """By their roles and sizes."""
        size = (kind.block_bytes,)
        key = _find_field(kind, operation.inputs, Role.SECRET, kind.key_sizes, "secret input")
        given = _find_field(kind, operation.inputs, Role.PUBLIC, size, "public input").name
        output = _find_field(kind, operation.outputs, Role.PUBLIC, size, "public output").name
        # A block that is encrypted in place has one name for both.
        output = f"output_{output}" if output == given else output
        is_integer = isinstance(key.encoding, Integer)
        return cls(kind.block_bytes, given, output, key.name, "whole", key.encoding.size, is_integer)

    def swapped(self) -> Self:
        return replace(self, input=self.output, output=self.input)

    def name_of(self, output: bool) -> str:
        return self.output if output and self.layout != "joined" else self.input

    def read(self, evidence: Evidence, output: bool, spread: bool = False) -> np.ndarray:
        """Traces × bytes. If `spread`, some runs of rows from all over a file, whose key may change."""
        name = self.name_of(output)
        values: Any = evidence.public(name)
        if spread and isinstance(values, np.ndarray):
            values = values[np.arange(len(values)) % max(64, len(values) // 16) < 64]
        blocks = as_bytes(
            values[:64] if spread and not isinstance(values, np.ndarray) else values, name, self.size
        )
        if self.layout == "whole":
            return blocks
        return blocks[:, self.size :] if output and self.layout == "joined" else blocks[:, : self.size]

    def pairs(self, evidence: Evidence, from_output: bool) -> "Pairs | None":
        try:
            texts, others = (self.read(evidence, output, True) for output in (from_output, not from_output))
        except UsageError:
            return None
        # Captures that never read the answer leave it blank.
        whole = texts.shape == others.shape and texts.shape[1] == self.size
        return Pairs(texts, others) if whole and (texts if from_output else others).any() else None

    def key_of(self, value: Any) -> bytes:
        return as_bytes([value], self.key, self.key_bytes or 16).tobytes()

    def as_key(self, key: bytes) -> int | bytes:
        return int.from_bytes(key) if self.key_is_integer else key


@dataclass(frozen=True)
class Pairs:
    """Some blocks at the attacked end of the cipher, and those at the other."""

    texts: np.ndarray
    others: np.ndarray

    def fit(self, cipher: Cipher, key: bytes) -> bool:
        """One block is proof, in whichever row it stands."""
        return not set(map(bytes, cipher.apply(key, self.texts))).isdisjoint(map(bytes, self.others))

    def choose(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Some that are far apart and not blank, the middle one first."""
        rows = np.flatnonzero(self.texts.any(axis=1) & self.others.any(axis=1))
        rows = rows if len(rows) else np.arange(len(self.texts))
        places = (len(rows) // 2 + np.arange(count) * len(rows) // count) % len(rows)
        return [(self.texts[row], self.others[row]) for row in rows[places]]


def as_bytes(values: Any, name: str, integer_bytes: int) -> np.ndarray:
    """Traces × bytes."""
    if not isinstance(values, np.ndarray):
        blocks = bytearray()
        for value in values:
            blocks += value.to_bytes(integer_bytes) if isinstance(value, int) else bytes(value)
        return np.frombuffer(blocks, np.uint8).reshape(len(values), -1)
    if values.dtype.kind not in "iu" or values.min() < 0 or values.max() > 255:
        raise UsageError(f"each {name} must consist of bytes, 0..255")
    return values.astype(np.uint8, copy=False).reshape(len(values), -1)


def _find_field(
    kind: type[Cipher], fields: Sequence[Field], role: Role, sizes: Sequence[int], what: str
) -> Field:
    found = [field for field in fields if field.role is role and field.encoding.size in sizes]
    if len(found) != 1:
        bits = " or ".join(f"{8 * size} bits" for size in sizes)
        raise UsageError(
            f"a model of {kind.family} needs an operation with one {what} of {bits}; this has {len(found)}"
        )
    return found[0]
