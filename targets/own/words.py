"""A description's `[fields]`, and how they are cut into the words of an interface."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sidelab.targets.own.interfaces import Interface
from sidelab.targets.own.signals import checked_bits, split_bits
from sidelab.targets.own.toml_tables import IDENTIFIER, MAX_FIELD_BITS, Section
from sidelab.targets.own.values import MAX_SHARES, VALUE_KEYS, Value, read_value
from sidelab.targets.own.wiring import ROLES, check_number

DROPPED = "_"
_ORDERS = ("little", "big", "bytes", "bytes-big")
#: The keys that mean nothing to a field where it goes in, and where it comes out.
_NOT_FOR = {False: ("random",), True: ("range", "renewed")}


class Piece(NamedTuple):
    """Bits of one share of a value, as wires carry them, the lowest first. None is a wire that is zero."""

    value: Value
    share: int
    bits: tuple[int | None, ...]


class Word(NamedTuple):
    #: One for each share that the wires carry side by side, or only for the first.
    pieces: tuple[Piece, ...] = ()
    number: int | None = None
    #: The bytes that count, if not all.
    strobes: int | None = None

    def span(self, lane_bits: int) -> int:
        """The wires up to its highest bit."""
        if self.pieces:
            return lane_bits * (len(self.pieces) - 1) + len(self.pieces[-1].bits)
        return (self.number or 1).bit_length()

    @property
    def lone_share(self) -> tuple[Value, int] | None:
        """The share that it carries, if the others take their turns on the same wires."""
        is_lone = len(self.pieces) == 1 and self.pieces[0].value.shares > 1
        return self.pieces[0][:2] if is_lone else None


class Fields:
    def __init__(self, table: Section, of_ports: list[Value]) -> None:
        self.table = table
        #: By name, and by whether it comes out.
        self.values: dict[tuple[str, bool], Value] = {}
        self.declared_outputs: set[str] = set()
        self.used: set[str] = set()
        for name, entries in table.entries.items():
            section = table.inner(name, entries, ("role", "bits", "shares", *VALUE_KEYS))
            if not IDENTIFIER.fullmatch(name) or name == DROPPED:
                section.fail("its name must consist of letters, digits and underscores")
            if any(value.field.name == name for value in of_ports):
                section.fail("[ports] has a field of this name too")
            role = section.choice("role", [role for role in ROLES if role != "fresh"])
            bits = section.number("bits", 1, MAX_FIELD_BITS)
            shares = section.number("shares", 2, MAX_SHARES, 2 if role == "shared" else 1)
            output = ROLES[role][0] == "output"
            if output:
                self.declared_outputs.add(name)
            self.values[name, output] = read_value(section, name, ROLES[role][1], bits, shares, output=output)
            reverse = table.inner(name, {k: v for k, v in entries.items() if k not in _NOT_FOR[not output]})
            self.values[name, not output] = read_value(
                reverse, name, ROLES[role][1], bits, shares, output=not output
            )

    def find(self, section: Section, written: object, *, output: bool) -> tuple[Value, range]:
        if not isinstance(written, str):
            section.fail(f"expected a field or a whole number, not {written!r:.60}")
        name, chosen = split_bits(written)
        section.check_choice("field", name, self.table.entries)
        self.used.add(name)
        value = self.values[name, output]
        return value, checked_bits(section, name, chosen, value.bits)

    def on_port(self, section: Section, written: object, name: str, width: int, *, output: bool) -> Word:
        """All of a port: a number, or a field's shares side by side."""
        if isinstance(written, int) and not output:
            check_number(section, name, width, written)
            return Word(number=int(written))
        value, bits = self.find(section, written, output=output)
        shares = _chosen_shares(section, value)
        if len(bits) * len(shares) != width:
            times = f"{len(shares)} shares of " if len(shares) > 1 else ""
            section.fail(f"{name} has {width} bits, and {written} has {times}{len(bits)}")
        return Word(tuple(Piece(value, share, tuple(bits)) for share in shares))

    def words(self, section: Section, written: object, interface: Interface, *, output: bool) -> list[Word]:
        """Of a field, a number, or a list of them."""
        words = []
        for item in written if isinstance(written, list | tuple) else [written]:
            if type(item) is int:
                check_number(section, f"the data of {interface.name}", interface.bits, item)
                words.append(Word(number=item))
            elif item == DROPPED and output:
                words.append(Word())
            else:
                words += _words_of(section, interface, *self.find(section, item, output=output))
        if not words:
            section.fail("its list of words is empty")
        if "share" in section.entries and not any(word.pieces for word in words):
            section.fail("share is for a field")
        return words


def layout_section(section: Section, interface: Interface, key: str) -> Section:
    """The step's own table if it has the key, and else its interface's."""
    return section if key in section.entries else interface.section


def _chosen_shares(section: Section, value: Value) -> range:
    if "share" not in section.entries:
        return range(value.shares)
    if value.shares == 1:
        section.fail(f"{value.field.name} has no shares")
    share = section.number("share", 0, value.shares - 1)
    return range(share, share + 1)


def _words_of(section: Section, interface: Interface, value: Value, bits: range) -> list[Word]:
    order = layout_section(section, interface, "order").choice("order", _ORDERS, "little")
    width = layout_section(section, interface, "width").number("width", 1, interface.bits, interface.bits)
    if order.startswith("bytes") and (len(bits) % 8 or width % 8):
        section.fail(f"the order {order} needs whole bytes, not {len(bits)} bits in words of {width}")
    cuts, shares = list(_cut(bits, width, order)), _chosen_shares(section, value)
    if interface.shares > 1 and value.shares > 1:
        if len(shares) != interface.shares:
            carried = f"{interface.name} carries {interface.shares} shares side by side"
            section.fail(f"{carried}, not {len(shares)} of {value.field.name}")
        return [Word(tuple(Piece(value, s, cut) for s in shares), None, strobes) for cut, strobes in cuts]
    if layout_section(section, interface, "interleaved").get("interleaved", bool, False):
        turns = [(share, *cut) for cut in cuts for share in shares]
    else:
        turns = [(share, *cut) for share in shares for cut in cuts]
    return [Word((Piece(value, share, cut),), None, strobes) for share, cut, strobes in turns]


def _cut(bits: range, width: int, order: str) -> Iterator[tuple[tuple[int | None, ...], int | None]]:
    """Each word's bits, with its strobes if it is short."""
    firsts = range(0, len(bits), width)
    if order in ("little", "big"):
        for first in firsts if order == "little" else reversed(firsts):
            yield tuple(bits[first : first + width]), None
        return
    octets = [bits[first : first + 8] for first in reversed(range(0, len(bits), 8))]
    for first in firsts:
        own = octets[first // 8 : (first + width) // 8]
        spare = width // 8 - len(own)
        lanes = own if order == "bytes" else [*[[None] * 8] * spare, *reversed(own)]
        strobes = (1 << len(own)) - 1 << (0 if order == "bytes" else spare)
        yield tuple(bit for lane in lanes for bit in lane), strobes if spare else None


def first_gap(value: Value, moved: Mapping[int, set[int | None]]) -> str | None:
    """Names the lowest bits of a value that are not in `moved`, by share, if any."""
    for share in range(value.shares):
        if missing := [bit for bit in range(value.bits) if bit not in moved.get(share, ())]:
            count = next((n for n, bit in enumerate(missing) if bit != missing[0] + n), len(missing))
            bits = "" if count == value.bits else f"[{missing[0] + count - 1}:{missing[0]}]"
            return f"{f'share {share} of ' if value.shares > 1 else ''}{value.field.name}{bits}"
    return None
