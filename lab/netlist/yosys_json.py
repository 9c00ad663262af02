"""Reads the flat module that Yosys wrote, and refuses what the simulator would run wrongly."""

import re
from fnmatch import fnmatchcase
from itertools import product
from typing import Any, NamedTuple

from sidelab.lab.design import Circuit
from sidelab.lab.errors import SidelabError, unknown
from sidelab.lab.netlist.cells import AND, BUFFER, LOGIC_CELLS, MUX, NOT, OR, GateWriter
from sidelab.lab.netlist.clocking import Clocks, Latch
from sidelab.lab.netlist.graph import ONE, ZERO, FlipFlop, Gate, Memory, Netlist, Origin, ReadPort, WritePort
from sidelab.lab.netlist.small_memories import SmallMemory, is_small
from sidelab.lab.netlist.undriven import undriven_net_in_results
from sidelab.lab.verilog.options import CONSTANT_RESET, MAX_MEMORY_BITS
from sidelab.lab.verilog.reading import Lowered

Json = dict[str, Any]
_FLIP_FLOPS = ("$dff", "$adff", "$aldff", "$dffsr")
_IGNORED = ("$print", "$check", "$scopeinfo", "$assert", "$assume", "$cover", "$specify2", "$specify3")
_SHOWN_PROBLEMS, _SHOWN_NAMES = 8, 4
#: An attribute of the wires that something assigns, as opposed to where an undriven net begins.
HAS_SOURCE = "has_source"


class _Cell(NamedTuple):
    kind: str
    parameters: Json
    ports: dict[str, list[int]]
    origin: Origin
    attributes: Json

    def level(self, port: str) -> int:
        """The level at which a control input is active."""
        return int(self.parameters[f"{port}_POLARITY"][-1])


class ModuleReader:
    def __init__(self, module: Json, circuit: Circuit, lowered: Lowered | None) -> None:
        self.circuit = circuit
        names: Json = _with_words(module["netnames"], lowered.arrays) if lowered else module["netnames"]
        ports: Json = module["ports"]
        inputs = {name: _nets(port["bits"]) for name, port in ports.items() if port["direction"] == "input"}
        outputs = tuple(name for name in ports if name not in inputs)
        if name := next((name for name in outputs if ports[name]["direction"] == "inout"), ""):
            raise SidelabError(f"cannot simulate the tristate port {name} ({_source(names[name])})")
        self.wires = names
        if circuit.clock not in inputs:
            raise unknown("clock port", circuit.clock, inputs)
        self.clock = inputs.pop(circuit.clock)[0]
        for probe in circuit.probes:
            if probe not in names:
                raise SidelabError(f"the design has no wire {probe!r} to probe")

        # The last name of a net wins: declared registers, then other declared wires.
        self.named: dict[int, tuple[str, int]] = {}
        self.initial: dict[int, int] = {}
        self.declared_at = {self._own(name): _source(wire) for name, wire in names.items()}
        declared = {}
        for name, wire in sorted(names.items(), key=lambda item: self._preference(*item)):
            nets = _nets(wire["bits"])
            self.named.update((net, (self._own(name), bit)) for bit, net in enumerate(nets))
            levels = zip(nets, reversed(wire["attributes"].get("init", "")), strict=False)
            self.initial.update((net, int(level)) for net, level in levels if level in "01")
            if self._own(name) != name and "$" not in name:
                declared[self._own(name)] = nets

        self.netlist = Netlist(
            nets=max(ONE, *self.named) + 1,
            inputs=inputs,
            wires={name: _nets(names[name]["bits"]) for name in (*outputs, *circuit.probes)},
            outputs=outputs,
            gates={},
            flip_flops=[],
            memories=[],
            labels={net: name for net, (name, _) in self.named.items() if not name.startswith("$")},
            declared=declared,
        )
        #: Why a net cannot be simulated. That matters only if an output depends on it.
        self.problems: dict[int, str] = {}
        self.overlaps = {
            net: f"{self._own(name)} ({', '.join(places)})"
            for name, places in (lowered.overlaps.items() if lowered else ())
            for net in _nets(module["netnames"].get(name, {"bits": []})["bits"])
        }
        #: The nets of memories that nothing fills.
        self.empty: dict[int, str] = {}
        self._add_cells(module["cells"])
        self.netlist.flip_flops.sort(key=lambda flip_flop: (flip_flop.register, flip_flop.bit))
        self._refuse_problems()
        self.undriven = self.named.keys() - self.netlist.driven_nets()

    def _own(self, name: str) -> str:
        """The name that the device's designer knows."""
        device = self.circuit.device
        return name if not device else "" if name == device else name.removeprefix(f"{device}.")

    def _preference(self, name: str, wire: Json) -> tuple[bool, bool, bool, bool, int]:
        inside = self._own(name) != name
        written = "$" not in name or not self.circuit.device
        return not wire["hide_name"], "register" in wire["attributes"], inside, written, -len(name)

    def _add_cells(self, cells: Json) -> None:
        clocked, latches = [], {}
        drivers = {net: "an input" for nets in self.netlist.inputs.values() for net in nets}
        for name, described in cells.items():
            if (kind := described["type"]) in _IGNORED:
                continue
            ports = {port: list(_nets(bits)) for port, bits in described["connections"].items()}
            origin = Origin(self._own(_instance(name)), _source(described))
            cell = _Cell(kind, described["parameters"], ports, origin, described["attributes"])
            if not kind.startswith("$") or kind.startswith("$paramod"):
                raise SidelabError(
                    f"cannot simulate {self._own(name)} ({origin.source}): "
                    f"no file says what the module {kind} does"
                )
            ways = described["port_directions"]
            driven = [net for port in ways if ways[port] != "input" for net in ports[port]]
            if kind == "$buf":
                # The same assignment twice is no conflict.
                gates, pairs = self.netlist.gates, zip(ports["A"], driven, strict=True)
                driven = [net for a, net in pairs if net not in gates or gates[net][:2] != (BUFFER, (a,))]
            if kind in LOGIC_CELLS:
                GateWriter(self.netlist, origin).cell(kind, cell.parameters, ports)
            elif kind in (*_FLIP_FLOPS, "$mem_v2"):
                clocked.append(cell)
            else:
                what = "latch" if "latch" in kind or kind in ("$ff", "$sr") else f"cell {kind} that drives"
                what = "tristate driver of" if kind in ("$tribuf", "$_TBUF_") else what
                self.problems |= {net: f"the {what} {self._name(net)} ({origin.source})" for net in driven}
            for net in driven:
                if net in drivers and net not in self.problems:
                    what = f"{self._name(net)} ({drivers[net]}, {origin.source})"
                    self.problems[net] = f"the two drivers of {self.overlaps.get(net, what)}"
                drivers[net] = origin.source
            if control := {"$dlatch": "EN", "$dff": "CLK"}.get(kind):
                for q, d in zip(ports["Q"], ports["D"], strict=True):
                    latches[q] = Latch(d, ports[control][0], cell.level(control), edge=kind == "$dff")
        self.clocks = Clocks(self.netlist, self.clock, latches)
        for cell in clocked:
            add = self._add_memory if cell.kind == "$mem_v2" else self._add_register
            add(cell)

    def _name(self, net: int) -> str:
        return self.netlist.labels.get(net, "an unnamed net")

    def _enable(self, clock: int, rising: bool, stored: list[int], what: str) -> int:
        if (enable := self.clocks.enable(clock, rising)) is None:
            edge = f"{'rising' if rising else 'falling'} edge of {self._name(clock)}"
            problem = (
                f"{what}: it takes the {edge}, and not the rising edge of {self._name(self.clock)}, "
                "whether direct or through a clock gate with a latch"
            )
            self.problems |= dict.fromkeys(stored, problem)
        return ONE if enable is None else enable

    def _add_register(self, cell: _Cell) -> None:
        ports, writer = cell.ports, GateWriter(self.netlist, cell.origin)
        name = self.named[ports["Q"][0]][0]
        source = cell.origin.source or self.declared_at[name]
        enable = self._enable(ports["CLK"][0], bool(cell.level("CLK")), ports["Q"], f"{name} ({source})")
        for index, (output, d) in enumerate(zip(ports["Q"], ports["D"], strict=True)):
            register, bit = self.named[output]
            # An asynchronous input overrides both what is stored and what shows at once.
            override, q = self._override(cell, index, writer), output
            if override:
                (q,) = self.netlist.add_nets(1)
                # A value that may leave the bit as it is takes what is stored, so as to be no loop.
                value = writer.substitute(override[0], {output: q}.get, depth=4)
                if CONSTANT_RESET in cell.attributes and not self._chooses_constant(value, q):
                    self.problems[output] = (
                        f"{register} ({source}): at an asynchronous edge it takes no constant"
                    )
                override = value, override[1]
                writer.gate(MUX, q, *override, output=output)
            d = d if enable == ONE else writer.gate(MUX, q, d, enable)
            d = writer.gate(MUX, d, *override) if override else d
            self.netlist.flip_flops.append(
                FlipFlop(register, bit, q, d, self.initial.get(output, 0), self._block(register), source)
            )

    def _chooses_constant(self, net: int, stored: int) -> bool:
        if (gate := self.netlist.gates.get(net)) and gate.table == MUX:
            return all(self._chooses_constant(choice, stored) for choice in gate.inputs[:2])
        return net in (ZERO, ONE, stored)

    def _override(self, cell: _Cell, index: int, writer: GateWriter) -> tuple[int, int] | None:
        """The value that a bit is forced to, and the net that is high while it is."""

        def active(port: str, place: int = 0) -> int:
            return writer.gate(BUFFER if cell.level(port) else NOT, cell.ports[port][place])

        if cell.kind == "$adff":
            return int(cell.parameters["ARST_VALUE"][-1 - index] == "1"), active("ARST")
        if cell.kind == "$aldff":
            return cell.ports["AD"][index], active("ALOAD")
        if cell.kind == "$dffsr":
            clear = active("CLR", index)
            return writer.gate(NOT, clear), writer.gate(OR, clear, active("SET", index))
        return None

    def _add_memory(self, cell: _Cell) -> None:
        parameters, ports, writer = cell.parameters, cell.ports, GateWriter(self.netlist, cell.origin)
        name = self._own(parameters["MEMID"].removeprefix("\\"))
        width, depth, offset, address_bits, reads, writes = (
            int(parameters[key], 2) for key in ("WIDTH", "SIZE", "OFFSET", "ABITS", "RD_PORTS", "WR_PORTS")
        )
        lowest = offset - (offset >> 31 << 32)
        if width * depth > MAX_MEMORY_BITS:
            raise SidelabError(
                f"the memory {name} has {width * depth:,} bits; the limit is {MAX_MEMORY_BITS:,}"
            )
        image = parameters["INIT"].replace("x", "0").rjust(width * depth, "0")
        what = f"the memory {name} ({cell.origin.source})"
        if "1" in parameters["RD_CLK_ENABLE"] or (writes and "0" in parameters["WR_CLK_ENABLE"]):
            self.problems |= dict.fromkeys(ports["RD_DATA"], f"{what}: it is made of latches")

        if self.circuit.device and not writes and not parameters["INIT"].strip("x"):
            self.empty |= dict.fromkeys(ports["RD_DATA"], what)
            return

        def part(port: str, index: int, size: int) -> tuple[int, ...]:
            return tuple(ports[port][index * size : (index + 1) * size])

        def address(port: str, index: int) -> tuple[int, ...]:
            """An array with a negative bound is moved to start at 0."""
            bits = part(port, index, address_bits)
            if lowest >= 0:
                return bits
            bits = (*bits, *[ZERO] * 32)[:32]
            if max(bits) <= ONE:
                return _bits(sum(bit << place for place, bit in enumerate(bits)) - lowest)
            moved = self.netlist.add_nets(32)
            operands = {"A": list(bits), "B": list(_bits(-lowest)), "Y": moved}
            writer.cell("$add", {"A_SIGNED": "0", "B_SIGNED": "0"}, operands)
            return tuple(moved)

        def write_port(index: int) -> WritePort:
            rising, enables = parameters["WR_CLK_POLARITY"][-1 - index] == "1", part("WR_EN", index, width)
            if (clocked := self._enable(ports["WR_CLK"][index], rising, ports["RD_DATA"], what)) != ONE:
                enables = tuple(writer.gate(AND, clocked, net) for net in enables)
            return WritePort(address("WR_ADDR", index), part("WR_DATA", index, width), enables)

        memory = Memory(
            name,
            width,
            max(lowest, 0),
            [int(image[end - width : end], 2) for end in range(len(image), 0, -width)],
            [ReadPort(address("RD_ADDR", i), part("RD_DATA", i, width)) for i in range(reads)],
            [write_port(index) for index in range(writes)],
            self._block(name),
        )
        if self.circuit.device and is_small(memory):
            SmallMemory(memory, writer, lowest)
        else:
            self.netlist.memories.append(memory)

    def _block(self, name: str) -> str:
        for block, patterns in self.circuit.blocks.items():
            if any(fnmatchcase(name, pattern) for pattern in patterns):
                return block
        return name.partition(".")[0] if "." in name else "top"

    def _refuse_problems(self) -> None:
        netlist = self.netlist
        live = netlist.influencing(netlist.wire_nets())
        problems = list(dict.fromkeys(self.problems[net] for net in sorted(live & self.problems.keys())))
        if not problems and self.clock in live:
            users = (gate for net, gate in netlist.gates.items() if net in live and self.clock in gate.inputs)
            place = next((f" ({gate.origin.source})" for gate in users), "")
            problems.append(f"logic that uses the clock {self._name(self.clock)} as data{place}")
        if problems:
            lines = [f"cannot simulate {problem}" for problem in problems[:_SHOWN_PROBLEMS]]
            more = len(problems) - len(lines)
            raise SidelabError("\n".join([*lines, f"and {more} more"] if more else lines))

    def tie_undriven(self) -> None:
        """An undriven net is low, as every undefined value is in a two-state simulation."""
        self.netlist.gates |= dict.fromkeys(self.undriven, Gate(0, (), Origin("")))

    def refuse_undriven(self) -> None:
        net = undriven_net_in_results(self.netlist, self.undriven - {self.clock}, self.circuit)
        if net is not None:
            what = self.empty.get(net) or self._aliases(net)
            raise SidelabError(f"nothing drives {what}, and it can change an output")

    def _aliases(self, net: int) -> str:
        """The wires that hold an undriven net, starting with where it most likely begins."""
        found = []
        for name, wire in self.wires.items():
            is_users = self._own(name) != name or not self.circuit.device
            if is_users and net in wire["bits"] and not wire["hide_name"]:
                whole = self.undriven.issuperset(wire["bits"])
                part = "" if whole else f"bit {wire['bits'].index(net) + wire.get('offset', 0)} of "
                described = f"{part}{self._own(name)} ({_source(wire)})"
                found.append((HAS_SOURCE in wire["attributes"], -name.count("."), described))
        first, *others = [described for *_, described in sorted(found)][:_SHOWN_NAMES] or ["an unnamed net"]
        return f"{first}, which is joined to {', '.join(others)}" if others else first


def _with_words(wires: Json, arrays: dict[str, list[tuple[int, int]]]) -> Json:
    """Yosys has one wire for an array that is no memory. This gives each word its own."""
    split = {}
    for name, wire in wires.items():
        if name not in arrays or "register" not in wire["attributes"]:
            split[name] = wire
        else:
            # The lowest bits are those of the rightmost word.
            ranges = [range(r, left + 1) if left >= r else range(r, left - 1, -1) for left, r in arrays[name]]
            indices = list(product(*ranges))
            width = len(wire["bits"]) // len(indices)
            initial = wire["attributes"].get("init", "")[::-1]
            for row, index in enumerate(indices):
                span = slice(row * width, (row + 1) * width)
                attributes = wire["attributes"] | {"init": initial[span][::-1]}
                word = name + "".join(f"[{place}]" for place in index)
                split[word] = wire | {"bits": wire["bits"][span], "attributes": attributes}
    return split


def _bits(number: int) -> tuple[int, ...]:
    return tuple(number >> place & 1 for place in range(32))


def _nets(bits: list[int | str]) -> tuple[int, ...]:
    return tuple(bit if isinstance(bit, int) else ONE if bit == "1" else ZERO for bit in bits)


def _instance(cell_name: str) -> str:
    return cell_name.removeprefix("$flatten").replace("\\", "").rpartition(".$")[0].partition(".$")[0]


def _source(described: Json) -> str:
    """The line of a cell or wire. Yosys adds those of the library that mapped it."""
    places = re.findall(r"([^|]+):(\d+)\.\d+", described["attributes"].get("src", ""))
    return next((f"{file}:{line}" for file, line in places if "techmap" not in file and line != "0"), "")
