"""The delays, capacitances and energies of Liberty cells, in picoseconds, femtofarads and femtojoules."""

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from sidelab.lab.errors import SidelabError
from sidelab.lab.verilog.liberty import Group, Library
from sidelab.lab.verilog.standard_cells import StandardCell

PICOSECONDS = {"fs": 1e-3, "ps": 1.0, "ns": 1e3, "us": 1e6, "ms": 1e9, "s": 1e12}
_FEMTOFARADS, _VOLTS = {"ff": 1.0, "pf": 1e3}, {"v": 1.0, "mv": 1e-3}
_ENERGIES = ("rise_power", "fall_power", "power")
_SLOPES = ("rise_transition", "fall_transition")
_TABLES = (*_ENERGIES, *_SLOPES, "cell_rise", "cell_fall", "rise_constraint", "fall_constraint")
_NOT_LOGIC = ("dont_use", "is_level_shifter", "is_isolation_cell", "pad_cell", "always_on")
_COPY = 0b10
#: Stands for the pin of an energy that names none.
_ANY = "*"


class Delay(NamedTuple):
    rise: float
    fall: float


class Path(NamedTuple):
    """From an input pin to an output pin. The last two are means over a rising and a falling output."""

    delay: Delay
    slope: float
    energy: float


class Combinational(NamedTuple):
    name: str
    pins: tuple[str, ...]
    output: str
    table: int
    area: float


class FlipFlopCell(NamedTuple):
    name: str
    data: str
    output: str


def read_quantity(text: str, units: Mapping[str, float]) -> float | None:
    found = re.fullmatch(r"(\d+\.?\d*)[\s,]*([a-z]+)", text.strip().lower(), re.ASCII)
    return float(found[1]) * units[found[2]] if found and found[2] in units else None


def _numbers(group: Group, key: str, text: str | None = None) -> list[float]:
    numbers = []
    for word in re.findall(r'[^\s,"\\]+', group.attributes.get(key, "") if text is None else text):
        numbers.append(math.nan)
        with suppress(ValueError):
            numbers[-1] = float(word)
        if not math.isfinite(numbers[-1]):
            group.fail(f"{key} has {word!r:.40}, which is no number")
    return numbers


def _number(group: Group, key: str, default: float) -> float:
    if len(numbers := _numbers(group, key)) > 1 or min(numbers, default=0) < 0:
        group.fail(f"{key} must be one number, 0 or more, not {group.attributes[key]!r:.40}")
    return numbers[0] if numbers else default


def _interpolate(axes: Sequence[Sequence[float]], values: Sequence[float], at: Sequence[float]) -> float:
    """Linear in each axis, also beyond its ends, as in static timing analysis."""
    if not axes:
        return values[0]
    axis, size = axes[0], len(values) // len(axes[0])
    row = max(0, min(bisect(axis, at[0]), len(axis) - 1) - 1)
    low = _interpolate(axes[1:], values[row * size : (row + 1) * size], at[1:])
    if len(axis) == 1:
        return low
    high = _interpolate(axes[1:], values[(row + 1) * size : (row + 2) * size], at[1:])
    return low + (high - low) * (at[0] - axis[row]) / (axis[row + 1] - axis[row])


class _Header:
    """What a library says outside its cells."""

    def __init__(self, library: Library) -> None:
        self.group = header = library.header()
        self.picoseconds = self._unit("time_unit", "1ns", PICOSECONDS)
        self.femtofarads = self._unit("capacitive_load_unit", "1pf", _FEMTOFARADS)
        volt = self._unit("voltage_unit", "1V", _VOLTS)
        self.femtojoules = self.femtofarads * volt**2
        self.volts = _number(header, "nom_voltage", 0) * volt or 1.0
        self.named = {(group.kind, *group.names[:1]): group for group in header.groups}

    def _unit(self, key: str, default: str, units: Mapping[str, float]) -> float:
        text = self.group.attributes.get(key, default)
        return read_quantity(text, units) or self.group.fail(f"{key} is {text!r:.40}, not such as {default}")


class _Table:
    def __init__(self, group: Group, header: _Header, is_energy: bool) -> None:
        name = "".join(group.names[:1])
        kinds = ["power_lut_template", "lu_table_template"][:: 1 if is_energy else -1]
        template = header.named.get((kinds[0], name)) or header.named.get((kinds[1], name))
        if not template and name != "scalar":
            group.fail(f"the library has no table template {name!r:.40}")
        self.axes, self.by_load = list[list[float]](), list[bool]()
        for number in (1, 2, 3) if template else ():
            if template and (variable := template.attributes.get(f"variable_{number}")):
                key = f"index_{number}"
                axis = _numbers(group if key in group.attributes else template, key)
                if not axis or any(low >= high for low, high in pairwise(axis)):
                    group.fail(f"{key} of {group.kind} must be numbers that rise")
                is_load = "_cap" in variable
                self.axes.append([x * (header.femtofarads if is_load else header.picoseconds) for x in axis])
                self.by_load.append(is_load)
        unit = header.femtojoules if is_energy else header.picoseconds
        self.values = [value * unit for value in _numbers(group, "values")]
        if len(self.values) != (size := math.prod(map(len, self.axes))):
            group.fail(f"{group.kind} has {len(self.values)} values, but its indices call for {size}")

    def at(self, slope: float, load: float) -> float:
        return max(0.0, _interpolate(self.axes, self.values, [load if x else slope for x in self.by_load]))


class CellTiming:
    def __init__(self, cell: Group, header: _Header) -> None:
        self.volts, self.setup = header.volts, 0.0
        self.capacitances: dict[str, float] = {}
        #: By input, output and kind. The input "" is the clock's edge.
        self._tables = defaultdict[tuple[str, str, str], list[_Table]](list)
        default = _number(header.group, "default_input_pin_cap", 0.0)
        for name, pin in _pins(cell):
            inherited = self.capacitances.get(name, default * header.femtofarads) / header.femtofarads
            edges = fmean(_number(pin, f"{edge}_capacitance", inherited) for edge in ("rise", "fall"))
            self.capacitances[name] = _number(pin, "capacitance", edges) * header.femtofarads
            clocks = set[str]()
            for group in sorted(pin.groups, key=lambda group: group.kind != "timing"):
                if group.kind in ("timing", "internal_power"):
                    self._read_group(group, name, clocks, header)
        self._path = cache(self._find_path)

    def _read_group(self, group: Group, pin: str, clocks: set[str], header: _Header) -> None:
        kind, is_energy = group.attributes.get("timing_type", ""), group.kind == "internal_power"
        related = group.attributes.get("related_pin", "").split()
        tables = {each.kind: _Table(each, header, is_energy) for each in group.groups if each.kind in _TABLES}
        if kind.startswith("setup"):
            self.setup = max([self.setup, *(table.at(0.0, 0.0) for table in tables.values())])
        if kind.endswith("_edge"):
            clocks.update(related)
        for source in related or [_ANY]:
            for name, table in tables.items():
                self._tables["" if source in clocks else source, pin, name].append(table)

    def has_delay(self, pin: str, output: str) -> bool:
        return bool(self._found(pin, output, "cell_rise", "cell_fall"))

    def _found(self, pin: str, output: str, *kinds: str) -> list[_Table]:
        """A bit of a bus has the tables of the bus, unless it has its own."""
        for source in dict.fromkeys([pin, pin.partition("[")[0]]):
            for target in dict.fromkeys([output, output.partition("[")[0]]):
                if tables := [
                    each for kind in kinds for each in self._tables.get((source, target, kind), ())
                ]:
                    return tables
        return []

    def path(self, pin: str, output: str, slope: float, load: float) -> Path | None:
        """Tables that differ only in their conditions are averaged."""
        return self._path(pin, output, round(slope), round(load, 1))

    def _find_path(self, pin: str, output: str, slope: float, load: float) -> Path | None:
        def mean(tables: list[_Table]) -> float:
            return fmean([table.at(slope, load) for table in tables] or [0.0])

        rise, fall = (self._found(pin, output, kind) for kind in ("cell_rise", "cell_fall"))
        if not rise and not fall:
            return None
        energies = self._found(pin, output, *_ENERGIES) or self._found(_ANY, output, *_ENERGIES)
        slopes = self._found(pin, output, *_SLOPES)
        return Path(Delay(mean(rise or fall), mean(fall or rise)), mean(slopes), mean(energies))


def _pins(outer: Group) -> Iterator[tuple[str, Group]]:
    for group in (group for group in outer.groups if group.kind in ("pin", "bus", "bundle")):
        names = group.attributes.get("members", "").split() if group.kind == "bundle" else group.names
        yield from ((name, group) for name in names)
        yield from _pins(group)


class Technology:
    """Libraries, of which the first that has a cell counts. Wires are as the first has them."""

    def __init__(self, libraries: Sequence[Library]) -> None:
        self.name = ", ".join(library.name for library in libraries)
        self._headers = {library: _Header(library) for library in libraries}
        self._homes = {name: library for library in reversed(libraries) for name in library.cells}
        #: False for libraries that only say what their cells do.
        self.has_delays = any(library.mentions("cell_rise") for library in libraries)
        self.cell, self.wire_load = cache(self._read_cell), cache(self._find_wire_load)
        self.flip_flop = cache(self._find_flip_flop)

    def _read_cell(self, name: str) -> CellTiming:
        library = self._homes.get(name)
        if not library or not (group := library.group("cell", name, whole=True)):
            raise SidelabError(f"{self.name} lacks the cell {name}")
        return CellTiming(group, self._headers[library])

    def _find_wire_load(self, fanout: int) -> float:
        """The capacitance of a net's wires, by the library's default model."""
        header = next(iter(self._headers.values()))
        if not (
            model := header.named.get(("wire_load", header.group.attributes.get("default_wire_load", "")))
        ):
            return 0.0
        rows = (_numbers(model, "fanout_length", row) for row in model.repeated.get("fanout_length", ()))
        fanouts, lengths = zip(
            *sorted(({0.0: 0.0} | {r[0]: r[1] for r in rows if r[1:]}).items()), strict=True
        )
        beyond = max(0.0, fanout - fanouts[-1]) * _number(model, "slope", 0.0)
        length = _interpolate([fanouts], lengths, [min(fanout, fanouts[-1])]) + beyond
        return length * _number(model, "capacitance", 0.0) * header.femtofarads

    @cached_property
    def _usable(self) -> list[tuple[float, StandardCell]]:
        """With their areas, the smallest first. A cell that cannot be simulated is not chosen."""
        usable = []
        for name, library in self._homes.items():
            group = library.group("cell", name)
            if group and not any(group.attributes.get(key, "false") != "false" for key in _NOT_LOGIC):
                area = _number(group, "area", 1.0) or 1.0
                with suppress(SidelabError):
                    usable.append((area, StandardCell(group, library)))
        return sorted(usable, key=lambda entry: entry[0])

    @cached_property
    def gates(self) -> list[Combinational]:
        """The cells that are one gate of up to three inputs."""
        single = ((area, cell, cell.parts[0]) for area, cell in self._usable if len(cell.parts) == 1)
        return [
            Combinational(cell.name, tuple(part.inputs), part.output, part.table, area)
            for area, cell, part in single
            if part.kind == "gate"
            and len(cell.ports) - 1 == len(part.inputs) > 0
            and all(self.cell(cell.name).has_delay(pin, part.output) for pin in part.inputs)
        ]

    def _find_flip_flop(self) -> FlipFlopCell:
        """The smallest."""
        for _, cell in self._usable:
            for state in (part for part in cell.parts if part.kind == "ff"):
                outputs = (part for part in cell.parts if part.inputs == [state.output])
                for output in sorted(outputs, key=lambda part: part.table != _COPY):
                    if self.cell(cell.name).has_delay("", output.output):
                        return FlipFlopCell(cell.name, state.inputs[0], output.output)
        raise SidelabError(f"cannot map RTL to {self.name}: it has no flip-flop with a delay")
