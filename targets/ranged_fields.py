"""Fields whose numbers lie in a range: one number, or a vector of coefficients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sidelab.lab.batches import byte_rows
from sidelab.targets.fields import Encoding, Integer

#: Wider numbers are Python's own, so that no sum of shares overflows.
_NARROW_BITS = 32


def numbers_of(rows: np.ndarray, count: int, bits: int) -> np.ndarray:
    """(row, number), from bytes that hold `count` numbers of `bits` each, the lowest first."""
    if bits in (8, 16, 32, 64):
        numbers = np.ascontiguousarray(rows[:, : count * bits // 8]).view(f"<u{bits // 8}")
    else:
        digits = np.unpackbits(rows, axis=1, count=count * bits, bitorder="little")
        octets = np.packbits(digits.reshape(len(rows), count, bits), axis=2, bitorder="little")
        octets = octets.astype(np.int64 if bits <= _NARROW_BITS else object)
        numbers = (octets << np.arange(0, bits, 8).astype(octets.dtype)).sum(axis=2)
    return numbers.astype(np.int64 if bits <= _NARROW_BITS else object)


def rows_of(numbers: np.ndarray, bits: int, size: int) -> np.ndarray:
    """The inverse of `numbers_of`, padded to `size` bytes. No number may be negative."""
    width = -(-bits // 8)
    if numbers.dtype == object:
        octets = byte_rows([int(number).to_bytes(width, "little") for number in numbers.flat], width)
    else:
        octets = numbers.astype("<u8").reshape(-1, 1).view(np.uint8)[:, :width]
    if bits % 8:
        digits = np.unpackbits(octets, axis=1, count=bits, bitorder="little")
        octets = np.packbits(digits.reshape(len(numbers), -1), axis=1, bitorder="little")
    rows = octets.reshape(len(numbers), -1)
    return np.pad(rows, [(0, 0), (0, size - rows.shape[1])])


@dataclass(frozen=True)
class Interval:
    """The numbers from `low` to `high`, which are stored modulo `wrap`."""

    low: int
    high: int
    wrap: int

    @property
    def random_bytes(self) -> int:
        """For each number. The spare ones keep the bias of a remainder below 2^-32, or 2^-64."""
        return 8 if self.wrap <= 1 << _NARROW_BITS else self.wrap.bit_length() // 8 + 9

    def from_random(self, random: np.ndarray) -> np.ndarray:
        """(row, number), from `random_bytes` uniform bytes for each. Zeros give `low`."""
        span, size = self.high - self.low + 1, self.random_bytes
        if self.wrap <= 1 << _NARROW_BITS:
            offsets = (np.ascontiguousarray(random).view("<u8") % np.uint64(span)).astype(np.int64)
        else:
            offsets = numbers_of(random, random.shape[1] // size, 8 * size) % span
        return (offsets + self.low) % self.wrap

    def stored(self, number: int) -> int:
        """Of a number in the range, or of its stored form. Raises ValueError for any other."""
        meanings = (number, number - self.wrap) if number < self.wrap else (number,)
        if not any(self.low <= each <= self.high for each in meanings):
            raise ValueError(f"{number} is not in the range {self.low}..{self.high}")
        return number % self.wrap


class Ranged(Encoding):
    """Its numbers, each in `element_bits` on the wire, are uniform in an interval."""

    interval: Interval
    numbers: int
    element_bits: int

    @property
    def random_bytes(self) -> int:
        return self.numbers * self.interval.random_bytes

    def from_random(self, random: np.ndarray) -> np.ndarray:
        """A uniform value in wire form, for each row of `random_bytes` uniform bytes."""
        return rows_of(self.interval.from_random(random), self.element_bits, self.size)

    def draw(self, rng: np.random.Generator) -> Any:
        random = np.frombuffer(rng.bytes(self.random_bytes), np.uint8)
        return self.unpack(self.from_random(random[None]).tobytes())

    def free_bits(self) -> Any:
        return None

    def with_extreme(self, value: Any, turn: int, rng: np.random.Generator) -> Any:
        """With half of its numbers zero, or at an end of the range, by `turn`."""
        low, high, wrap = self.interval.low, self.interval.high, self.interval.wrap
        extremes = list(dict.fromkeys([min(max(0, low), high), high, low]))
        numbers = numbers_of(np.frombuffer(self.pack(value), np.uint8)[None], self.numbers, self.element_bits)
        chosen = rng.permutation(self.numbers) < (self.numbers + 1) // 2
        numbers[0, chosen] = extremes[turn % len(extremes)] % wrap
        return self.unpack(rows_of(numbers, self.element_bits, self.size).tobytes())


@dataclass(frozen=True)
class RangedInteger(Ranged, Integer):
    interval: Interval

    def __post_init__(self) -> None:
        vars(self).update(numbers=1, element_bits=self.bits)

    def parse(self, written: Any) -> int:
        return self.interval.stored(written if type(written) is int else super().parse(written))


@dataclass(frozen=True)
class Vector(Ranged):
    """`numbers` coefficients of `bits` each: a list in JSON, and an array in Python."""

    numbers: int
    bits: int
    interval: Interval
    #: Whether they are in two's complement.
    signed: bool = False

    def __post_init__(self) -> None:
        element_bytes = next(size for size in (1, 2, 4, 8) if self.bits <= 8 * size)
        vars(self).update(element_bytes=element_bytes, element_bits=8 * element_bytes)

    @property
    def count(self) -> int:
        return self.numbers

    def parse(self, written: Any) -> np.ndarray:
        numbers = written.tolist() if isinstance(written, np.ndarray) else written
        if not isinstance(numbers, list) or not all(type(number) is int for number in numbers):
            raise ValueError(f"expected a list of {self.numbers} integers, got {written!r:.40}")
        if len(numbers) != self.numbers:
            raise ValueError(f"expected {self.numbers} coefficients, got {len(numbers)}")
        return self.unpack(self.pack(np.array(list(map(self.interval.stored, numbers)), np.uint64)))

    def format(self, value: np.ndarray) -> list[int]:
        return np.asarray(value).tolist()

    def pack(self, value: np.ndarray) -> bytes:
        stored = np.asarray(value).astype(np.uint64) & np.uint64((1 << self.bits) - 1)
        return stored.astype(f"<u{self.element_bytes}").tobytes()

    def unpack(self, data: bytes) -> np.ndarray:
        numbers = np.frombuffer(data, f"<u{self.element_bytes}").astype(np.uint64)
        if self.signed:
            return numbers.astype(np.int64) << 64 - self.bits >> 64 - self.bits
        return numbers.astype(np.int64) if self.bits < 64 else numbers
