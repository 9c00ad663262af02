"""A field as a user's design holds it: in Boolean or arithmetic shares, and as one number or a vector."""

import re
from dataclasses import dataclass

import numpy as np

from sidelab.targets.fields import Encoding, Field, Integer, Role
from sidelab.targets.own.toml_tables import MAX_FIELD_BITS, Section
from sidelab.targets.ranged_fields import Interval, RangedInteger, Vector, numbers_of, rows_of

#: Those of an entry that `read_value` reads.
VALUE_KEYS = ("modulus", "range", "count", "signed", "renewed", "random")
MAX_SHARES = 64
_MAX_ELEMENT_BITS = 64
#: Of a number with a modulus or a range. Python does not print much wider ones in decimal.
_MAX_RANGED_BITS = 12_288


@dataclass(frozen=True)
class Value:
    """A share is `bits` wide, and holds `count` numbers side by side, the lowest first."""

    field: Field
    bits: int
    count: int = 1
    #: The shares add up to the value modulo this. Without it, their XOR is the value.
    modulus: int | None = None
    #: Whether the numbers of a share are in two's complement.
    signed: bool = False
    #: Whether a secret gets new shares for a second operation, where a stored key would keep them.
    renewed: bool = False

    @property
    def shares(self) -> int:
        return self.field.shares

    @property
    def words(self) -> int:
        """Of 32 bits, for each share."""
        return -(-self.bits // 32)

    @property
    def random_bytes(self) -> int:
        """How many `split` takes for each row."""
        each = self.count * self._masks.random_bytes if self.modulus else 4 * self.words
        return (self.shares - 1) * each

    def split(self, packed: np.ndarray, random: np.ndarray) -> np.ndarray:
        """(row, share, word), from the wire form and uniform bytes. With zeros, share 0 is the value."""
        rows, size = len(packed), 4 * self.words
        if self.modulus:
            masks = self._masks.from_random(random).reshape(rows, self.shares - 1, self.count)
            first = (self._numbers(packed) - masks.sum(axis=1)) % self.modulus
            numbers = np.concatenate([first[:, None], masks], axis=1).reshape(-1, self.count)
            return rows_of(numbers, self._width, size).view("<u4").reshape(rows, self.shares, self.words)
        if isinstance(self.field.encoding, Vector):
            packed = rows_of(self._numbers(packed), self._width, size)
        shares = np.concatenate([packed, random], axis=1).view("<u4").reshape(rows, self.shares, self.words)
        for mask in range(1, self.shares):
            shares[:, 0] ^= shares[:, mask]
        return shares

    def join(self, shares: np.ndarray) -> np.ndarray:
        """The inverse of `split`: the field's wire form, as (row, word)."""
        if self.modulus:
            octets = np.ascontiguousarray(shares, "<u4").view(np.uint8).reshape(-1, 4 * self.words)
            each = numbers_of(octets, self.count, self._width).reshape(len(shares), self.shares, self.count)
            if self.signed:
                each = each - (each >> self._width - 1 << self._width)
            numbers = each.sum(axis=1) % self.modulus
        else:
            joined = np.bitwise_xor.reduce(shares, axis=1) if self.shares > 1 else shares[:, 0]
            if not isinstance(self.field.encoding, Vector):
                return joined
            numbers = numbers_of(np.ascontiguousarray(joined, "<u4").view(np.uint8), self.count, self._width)
        return rows_of(numbers, self._wire_width, self.field.padded_size).view("<u4")

    def note(self) -> str:
        """What decides its meaning and shows in no generated code, so that it can enter a design's hash."""
        notes = ["is renewed"] if self.renewed else []
        if isinstance(self.field.encoding, RangedInteger | Vector):
            notes.append(f"is {self.field.encoding}, modulo {self.modulus}, signed {self.signed}")
        return "".join(f"// {self.field.name} {note}\n" for note in notes)

    @property
    def _width(self) -> int:
        return self.bits // self.count

    @property
    def _wire_width(self) -> int:
        encoding = self.field.encoding
        return encoding.element_bits if isinstance(encoding, Vector) else self.bits

    @property
    def _masks(self) -> Interval:
        assert self.modulus
        return Interval(0, self.modulus - 1, self.modulus)

    def _numbers(self, packed: np.ndarray) -> np.ndarray:
        return numbers_of(packed, self.count, self._wire_width)


def read_value(
    section: Section,
    name: str,
    role: Role,
    bits: int,
    shares: int,
    *,
    output: bool,
    plain: Encoding | None = None,
    unmasked: bool = False,
) -> Value:
    """Of an entry whose `shares` have `bits` each. `plain` is its encoding if any bits will do.

    `unmasked` says that even an output without shares is by default meant not to change with the masks.
    """
    entries = section.entries
    if bits > MAX_FIELD_BITS:
        section.fail(f"it has more than the limit of {MAX_FIELD_BITS:,} bits")
    if "renewed" in entries and (output or role is not Role.SECRET or shares < 2):
        section.fail("renewed is for a secret input that has shares")
    if "random" in entries and not output:
        section.fail("random is for an output")
    if "range" in entries and output:
        section.fail("range is for an input; modulus reduces an output")
    count = section.number("count", 1, bits, 1)
    width, spare = divmod(bits, count)
    if spare:
        section.fail(f"its {bits} bits do not divide into {count} coefficients")
    if "count" in entries and width > _MAX_ELEMENT_BITS:
        section.fail(f"its coefficients have {width} bits, and the limit is {_MAX_ELEMENT_BITS}")
    if width > _MAX_RANGED_BITS and entries.keys() & {"modulus", "range", "signed"}:
        section.fail(f"it is one number of {width:,} bits, and the limit is {_MAX_RANGED_BITS:,}; give count")
    modulus = _whole(section, "modulus", entries["modulus"]) if "modulus" in entries else None
    low, high = _read_range(section) or (None, None)
    signed = section.get("signed", bool, not modulus and low is not None and low < 0)
    least, most = (-(1 << width - 1), (1 << width - 1) - 1) if signed else (0, (1 << width) - 1)
    if modulus is not None:
        # Shares modulo 2^width wrap around as the type does, whatever its sign.
        if not (2 <= modulus <= most + 1 or modulus == 1 << width):
            section.fail(f"{width} bits hold a modulus from 2 to {most + 1}, not {modulus}")
        least, most = (1 - modulus if low is not None else 0), modulus - 1
    if low is None or high is None:
        low, high = least, most
    wrap = modulus or 1 << width
    if not least <= low <= high <= most or high - low >= wrap:
        section.fail(f"range must rise, and span at most {wrap} numbers from {least} to {most}")
    encoding, interval = plain or Integer(bits), Interval(low, high, wrap)
    if "count" in entries:
        encoding = Vector(count, width, interval, signed and not modulus)
    elif modulus or "range" in entries or (signed and not output and not plain):
        encoding = RangedInteger(bits, interval)
    deterministic = output and not section.get("random", bool, shares < 2 and not unmasked)
    field = Field(re.sub(r"\W", "_", name), encoding, role, shares, deterministic)
    return Value(field, bits, count, modulus, signed, section.get("renewed", bool, False))


def _read_range(section: Section) -> list[int] | None:
    if (ends := section.get("range", list, None)) is not None and len(ends) != 2:
        section.fail(f"range is the lowest and the highest number, as in [0, 3328], not {ends!r:.60}")
    return ends and [_whole(section, "range", end) for end in ends]


def _whole(section: Section, key: str, written: object) -> int:
    """Many editors of TOML take no number beyond 64 bits, so one may be in quotes."""
    try:
        number = written if type(written) is int else int(str(written), 0)
    except ValueError:
        section.fail(f'{key} takes whole numbers, such as 3329 or "0xd01", not {written!r:.60}')
    if abs(number) > 1 << _MAX_RANGED_BITS:
        section.fail(f"{key} has more than the limit of {_MAX_RANGED_BITS:,} bits")
    return number
