"""Whether an operation is AES, and in which fields and byte orders, from its answers to keys of our own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from sidelab.analysis.ciphers.aes import Aes
from sidelab.targets.fields import Bytes, Field, Integer, Role, Values
from sidelab.targets.target import Operation

#: The outputs for each of some inputs; none where there was no answer.
Compute = Callable[[list[Values]], Sequence[Values]]


class Port(NamedTuple):
    field: Field
    #: For each byte of a block or key in the standard, its place in the field as that is written in hex.
    order: tuple[int, ...]

    def read(self, values: Sequence[Values]) -> np.ndarray:
        """Rows × bytes."""
        encoding, name = self.field.encoding, self.field.name
        digits = "".join(encoding.format(each[name]) for each in values)
        return np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(-1, encoding.size)[:, list(self.order)]

    def arrange(self, value: bytes | np.ndarray) -> bytes:
        """The field as it is written, with zeros where a key is shorter."""
        written = np.zeros(self.field.encoding.size, np.uint8)
        written[list(self.order)] = list(value)
        return written.tobytes()

    def write(self, value: bytes | np.ndarray) -> Any:
        return self.field.encoding.parse(self.arrange(value).hex())


@dataclass(frozen=True)
class AesPorts:
    key: Port
    input: Port
    output: Port
    decrypts: bool
    #: Values of the other public inputs, such as a mode or an IV, with which it is one block of AES.
    others: Values

    @property
    def cipher(self) -> Aes:
        """Entered at the operation's output."""
        return Aes(len(self.key.order), not self.decrypts)

    def inputs(self, blocks: np.ndarray, key: bytes | None = None) -> list[Values]:
        secret = {self.key.field.name: self.key.write(key)} if key else {}
        return [{**self.others, **secret, self.input.field.name: self.input.write(each)} for each in blocks]


def block_fields(
    fields: Sequence[Field], role: Role = Role.PUBLIC, sizes: Sequence[int] = (16,)
) -> list[Field]:
    def is_block(field: Field) -> bool:
        kind = field.encoding
        return isinstance(kind, Bytes) or (isinstance(kind, Integer) and kind.bits == 8 * kind.size)

    return [each for each in fields if each.role is role and each.encoding.size in sizes and is_block(each)]


def find_aes_ports(
    operation: Operation, compute: Compute, known: Values, rng: np.random.Generator
) -> AesPorts | None:
    """`known` has the public inputs that a user has fixed. The others are tried as zeros, and at random."""
    keys = block_fields(operation.inputs, Role.SECRET, Aes.key_sizes)
    public = [each for each in operation.inputs if each.role is Role.PUBLIC]
    zeros = {each.name: each.encoding.unpack(bytes(each.encoding.size)) for each in public}
    trials = []
    for block in block_fields(operation.inputs) if keys and block_fields(operation.outputs) else ():
        for others in [zeros, *[{}] * 8] if len(public) > 1 else [{}]:
            given = {**others, **known, block.name: block.encoding.draw(rng)}
            trials.append((block, operation.draw(rng, given)))
    answers = compute([values for _, values in trials]) if trials else []
    for (block, values), answer in zip(trials, answers, strict=True):
        ends = [port for each in block_fields(operation.outputs) for port in _ports(each) if answer]
        outputs = {port.read([answer]).tobytes(): port for port in reversed(ends)}
        entries = list(_ports(block))
        blocks = np.vstack([port.read([values]) for port in entries])
        for key, decrypts in product([port for each in keys for port in _ports(each)], (False, True)):
            results = Aes(len(key.order), decrypts).apply(key.read([values]).tobytes(), blocks)
            for entry, result in zip(entries, results, strict=True):
                if output := outputs.get(result.tobytes()):
                    others = {each.name: values[each.name] for each in public if each is not block}
                    return AesPorts(key, entry, output, decrypts, others)
    return None


def _ports(field: Field) -> Iterator[Port]:
    """Bytes or words in either order, or a state by its rows. A short key is at either end of its field."""
    size = field.encoding.size
    parts = {(first, each) for each in Aes.key_sizes if each <= size for first in (0, size - each)}
    for first, length in sorted(parts):
        words = np.arange(first, first + length).reshape(-1, 4)
        by_rows = words.reshape(4, -1).T
        for order in words, words[::-1, ::-1], words[:, ::-1], words[::-1], by_rows, by_rows[::-1, ::-1]:
            yield Port(field, tuple(order.ravel().tolist()))
