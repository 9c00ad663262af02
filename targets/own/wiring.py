"""What each port of a bare core is for, checked against the ports that it has."""

from collections.abc import Mapping
from typing import NamedTuple

from sidelab.targets.fields import Role
from sidelab.targets.own.rtl import Port
from sidelab.targets.own.toml_tables import IDENTIFIER, Section
from sidelab.targets.own.values import MAX_SHARES, VALUE_KEYS, Value, read_value

CONTROLS = {"clock": "input", "reset": "input", "start": "input", "done": "output", "alarm": "output"}
#: The direction of a role's ports, and the role of its field.
ROLES = {
    "secret": ("input", Role.SECRET),
    "public": ("input", Role.PUBLIC),
    "shared": ("input", Role.SECRET),
    "random": ("input", Role.RANDOM),
    "fresh": ("input", Role.RANDOM),
    "output": ("output", Role.PUBLIC),
    "secret-output": ("output", Role.SECRET),
}
_ENTRY_KEYS = ("role", "shares", "bits", "interleaved", *VALUE_KEYS)
MAX_CYCLES = 1 << 30
MAX_FRESH_BITS = 4096


class Control(NamedTuple):
    port: str
    active_low: bool

    def adapt(self, wire: str) -> str:
        return f"!{wire}" if self.active_low else wire


class Slice(NamedTuple):
    port: str
    first: int
    bits: int


class PortRoles:
    def __init__(self, core: Section, roles: Section, top: str, ports: Mapping[str, Port]) -> None:
        self.top, self.ports = top, ports
        #: The purpose of each input that has one.
        self.used: dict[str, str] = {}
        if name := next(iter(self._named("inout")), ""):
            core.fail(
                f"cannot simulate the tristate port {name} of {top}; split it into an input and an output"
            )
        self.controls = {key: self._control(core, key) for key in CONTROLS if key in core.entries}
        if ("done" in self.controls) == ("cycles" in core.entries):
            core.fail("give either done, the port that rises when the outputs are ready, or else cycles")
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        #: For each value and each of its shares, the slices of ports that hold it, the lowest first.
        self.slices: dict[Value, list[list[Slice]]] = {}
        #: Ports with new random bits in every cycle.
        self.fresh: list[str] = []
        self.tied: dict[str, int] = {}
        for name, entry in roles.entries.items():
            if isinstance(entry, int):
                bits = self._claim(roles, name, "input", "a constant")
                if not 0 <= entry < 1 << bits:
                    roles.fail(
                        f"{name} has the width {bits}, so it takes 0 to {(1 << bits) - 1}, not {entry}"
                    )
                self.tied[name] = int(entry)
                continue
            entries = entry if isinstance(entry, Mapping) else {"role": entry}
            section = Section(f"{roles.place} {name}", entries, _ENTRY_KEYS)
            role = section.choice("role", ROLES)
            value = self._value(section, name, role)
            if role == "fresh":
                self.fresh.append(name)
            else:
                (self.inputs if ROLES[role][0] == "input" else self.outputs).append(value)
        if missing := [name for name in self._named("input") if name not in self.used]:
            valid = ", ".join(f'"{role}"' for role, (direction, _) in ROLES.items() if direction == "input")
            roles.fail(
                f"every input of {top} needs a role, and {', '.join(missing)} has none; "
                f"valid: {valid}, or a constant"
            )
        if not self.outputs:
            roles.fail(f'no port is an "output"; {top} has the outputs {", ".join(self._named("output"))}')
        if sum(ports[name].bits for name in self.fresh) > MAX_FRESH_BITS:
            roles.fail(f"the fresh ports have more than the limit of {MAX_FRESH_BITS:,} bits")
        #: When the outputs are read, for a core without `done`.
        self.cycles: int | None = core.number("cycles", 0, MAX_CYCLES, None)
        self.hold_start: bool = core.get("hold_start", bool, False)
        #: Whether an operation may follow another without a reset, if the description says.
        self.second_operation: bool | None = core.get("second_operation", bool, None)

    def _named(self, direction: str) -> list[str]:
        return [name for name, port in self.ports.items() if port.direction == direction]

    def _claim(self, section: Section, name: str, direction: str, purpose: str) -> int:
        """Returns the port's width."""
        if name in self.ports and self.ports[name].direction != direction:
            valid = ", ".join(self._named(direction))
            section.fail(f"{name} is no {direction} of {self.top}, as {purpose} must be; valid: {valid}")
        section.check_choice(f"{direction} of {self.top}", name, self._named(direction))
        if direction == "input" and name in self.used:
            section.fail(f"{name} cannot be both {self.used[name]} and {purpose}")
        self.used[name] = purpose
        return self.ports[name].bits

    def _control(self, core: Section, key: str) -> Control:
        written = core.get(key, str)
        name = written.lstrip("!~") if key != "clock" else written
        section = Section(f"{core.place} {key}", {})
        if len(written) - len(name) > 1:
            section.fail(f"{written!r} has more than one !")
        if (bits := self._claim(section, name, CONTROLS[key], f"the {key}")) != 1:
            valid = [other for other in self._named(CONTROLS[key]) if self.ports[other].bits == 1]
            section.fail(f"{name} has {bits} bits, and the {key} takes 1; valid: {', '.join(valid)}")
        return Control(name, name != written)

    def _value(self, section: Section, name: str, role: str) -> Value:
        direction, field_role = ROLES[role]
        if role in ("fresh", "random") and "shares" in section.entries:
            section.fail(f"{role} bits have no shares")
        if role == "fresh" and (key := next(filter(section.entries.__contains__, VALUE_KEYS), None)):
            section.fail(f'fresh bits are uniform, and take no {key}; those of the role "random" do')
        if isinstance(section.entries.get("shares"), list | tuple):
            names = section.texts("shares")
            widths = [self._claim(section, port, direction, f"a share of {name}") for port in names]
            if len(set(names)) < max(len(names), 2):
                section.fail("shares must name two or more different ports")
            if len(set(widths)) > 1:
                listed = ", ".join(f"{port} has {bits}" for port, bits in zip(names, widths, strict=True))
                section.fail(f"shares must have the same number of bits, but {listed}")
            if not IDENTIFIER.fullmatch(name):
                section.fail("its name must consist of letters, digits and underscores")
            bits, shares = widths[0], [[Slice(port, 0, widths[0])] for port in names]
        else:
            width = self._claim(section, name, direction, f'a port with the role "{role}"')
            count = section.number("shares", 2, MAX_SHARES, 2 if role == "shared" else 1)
            if width % count:
                valid = (
                    ", ".join(str(n) for n in range(2, min(width, MAX_SHARES) + 1) if width % n == 0)
                    or "none"
                )
                section.fail(f"its {width} bits do not divide into {count} shares; valid: {valid}")
            bits = width // count
            shares = [[Slice(name, index * bits, bits)] for index in range(count)]
        if (stated := section.get("bits", int, bits)) != bits:
            section.fail(f"it has {bits} bits in {self.top}, not {stated}")
        value = read_value(section, name, field_role, bits, len(shares), output=direction == "output")
        if section.get("interleaved", bool, False):
            if len(shares) < 2 or shares[0][0].port != shares[1][0].port:
                section.fail("interleaved is for shares in one port")
            step, count = bits // value.count if "count" in section.entries else 1, len(shares)
            shares = [
                [Slice(name, count * first + share * step, step) for first in range(0, bits, step)]
                for share in range(count)
            ]
        self.slices[value] = shares
        return value
