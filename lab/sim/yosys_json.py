"""Reads the flat module that Yosys wrote, and refuses what the simulator would run wrongly."""

import re
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from sidelab.lab.design import Circuit
from sidelab.lab.errors import SidelabError, unknown
from sidelab.lab.sim.cells import AND, BUFFER, LOGIC_CELLS, MUX, NOT, OR, GateWriter
from sidelab.lab.sim.clocking import Clocks, Latch
from sidelab.lab.sim.netlist import ONE, ZERO, FlipFlop, Memory, Netlist, Origin, ReadPort, WritePort

Json = dict[str, Any]
MAX_MEMORY_BITS = 1 << 25
_FLIP_FLOPS = ("$dff", "$adff", "$aldff", "$dffsr")
_IGNORED = ("$print", "$check", "$scopeinfo", "$assert", "$assume", "$cover", "$specify2", "$specify3")
_SHOWN_PROBLEMS = 8


class _Cell(NamedTuple):
    kind: str
    parameters: Json
    ports: dict[str, list[int]]
    origin: Origin

    def level(self, port: str) -> int:
        """The level at which a control input is active."""
        return int(self.parameters[f"{port}_POLARITY"][-1])


def read_module(module: Json, circuit: Circuit) -> Netlist:
    return _Reader(module, circuit).netlist


class _Reader:
    def __init__(self, module: Json, circuit: Circuit) -> None:
        self.circuit = circuit
        names: Json = module["netnames"]
        ports: Json = module["ports"]
        inputs = {name: _nets(port["bits"]) for name, port in ports.items() if port["direction"] == "input"}
        outputs = tuple(name for name in ports if name not in inputs)
        for name in (name for name in outputs if ports[name]["direction"] == "inout"):
            raise SidelabError(f"cannot simulate the tristate port {name} ({_source(names[name])})")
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
        self._add_cells(module["cells"])
        self.netlist.flip_flops.sort(key=lambda flip_flop: (flip_flop.register, flip_flop.bit))
        self._refuse_problems()
        self._tie_undriven()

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
            cell = _Cell(kind, described["parameters"], ports, origin)
            if not kind.startswith("$") or kind.startswith("$paramod"):
                raise SidelabError(
                    f"cannot simulate {self._own(name)} ({origin.source}): "
                    f"no file says what the module {kind} does"
                )
            driven = [
                net
                for port, way in described["port_directions"].items()
                if way != "input"
                for net in ports[port]
            ]
            if kind in LOGIC_CELLS or kind in ("$add", "$sub"):
                self._add_logic(cell)
            elif kind in (*_FLIP_FLOPS, "$mem_v2"):
                clocked.append(cell)
            else:
                what = "latch" if "latch" in kind or kind in ("$ff", "$sr") else f"cell {kind} that drives"
                what = "tristate driver of" if kind == "$tribuf" else what
                self.problems |= {net: f"the {what} {self._name(net)} ({origin.source})" for net in driven}
            for net in driven:
                if net in drivers and net not in self.problems:
                    places = f"{drivers[net]}, {origin.source}"
                    self.problems[net] = f"the two drivers of {self._name(net)} ({places})"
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

    def _new_nets(self, count: int) -> list[int]:
        self.netlist.nets += count
        return list(range(self.netlist.nets - count, self.netlist.nets))

    def _add_logic(self, cell: _Cell) -> None:
        kind, ports = cell.kind, cell.ports
        if kind in ("$add", "$sub"):
            unused = {name: self._new_nets(len(ports["Y"])) for name in ("X", "CO")}
            negated = [ONE if kind == "$sub" else ZERO]
            kind, ports = "$alu", ports | unused | {"CI": negated, "BI": negated}
        GateWriter(self.netlist, cell.origin).cell(kind, cell.parameters, ports)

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
                (q,) = self._new_nets(1)
                writer.gate(MUX, q, *override, output=output)
            d = d if enable == ONE else writer.gate(MUX, q, d, enable)
            d = writer.gate(MUX, d, *override) if override else d
            self.netlist.flip_flops.append(
                FlipFlop(register, bit, q, d, self.initial.get(output, 0), self._block(register), source)
            )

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
        parameters, ports = cell.parameters, cell.ports
        name = self._own(parameters["MEMID"].removeprefix("\\"))
        width, depth, first, address_bits, reads, writes = (
            int(parameters[key], 2) for key in ("WIDTH", "SIZE", "OFFSET", "ABITS", "RD_PORTS", "WR_PORTS")
        )
        if width * depth > MAX_MEMORY_BITS:
            raise SidelabError(
                f"the memory {name} has {width * depth:,} bits; the limit is {MAX_MEMORY_BITS:,}"
            )
        image = parameters["INIT"].replace("x", "0").rjust(width * depth, "0")
        what = f"the memory {name} ({cell.origin.source})"
        if "1" in parameters["RD_CLK_ENABLE"] or (writes and "0" in parameters["WR_CLK_ENABLE"]):
            self.problems |= dict.fromkeys(ports["RD_DATA"], f"{what}: it is made of latches")

        def part(port: str, index: int, size: int) -> tuple[int, ...]:
            return tuple(ports[port][index * size : (index + 1) * size])

        def write_port(index: int) -> WritePort:
            rising, enables = parameters["WR_CLK_POLARITY"][-1 - index] == "1", part("WR_EN", index, width)
            if (clocked := self._enable(ports["WR_CLK"][index], rising, ports["RD_DATA"], what)) != ONE:
                enables = tuple(
                    GateWriter(self.netlist, cell.origin).gate(AND, clocked, net) for net in enables
                )
            return WritePort(part("WR_ADDR", index, address_bits), part("WR_DATA", index, width), enables)

        self.netlist.memories.append(
            Memory(
                name,
                width,
                first,
                [int(image[end - width : end], 2) for end in range(len(image), 0, -width)],
                [ReadPort(part("RD_ADDR", i, address_bits), part("RD_DATA", i, width)) for i in range(reads)],
                [write_port(index) for index in range(writes)],
                self._block(name),
            )
        )

    def _block(self, name: str) -> str:
        for block, patterns in self.circuit.blocks.items():
            if any(fnmatchcase(name, pattern) for pattern in patterns):
                return block
        return name.partition(".")[0] if "." in name else "top"

    def _refuse_problems(self) -> None:
        netlist = self.netlist
        live = netlist.influencing([net for nets in netlist.wires.values() for net in nets])
        problems = list(dict.fromkeys(self.problems[net] for net in sorted(live & self.problems.keys())))
        if not problems and self.clock in live:
            users = (gate for net, gate in netlist.gates.items() if net in live and self.clock in gate.inputs)
            place = next((f" ({gate.origin.source})" for gate in users), "")
            problems.append(f"logic that uses the clock {self._name(self.clock)} as data{place}")
        if problems:
            lines = [f"cannot simulate {problem}" for problem in problems[:_SHOWN_PROBLEMS]]
            more = len(problems) - len(lines)
            raise SidelabError("\n".join(lines + [f"and {more} more"] * bool(more)))

    def _tie_undriven(self) -> None:
        """An undriven net is low, as every undefined value is in a two-state simulation."""
        netlist = self.netlist
        driven = {ZERO, ONE, *netlist.combinational_inputs(), *(ff.q for ff in netlist.flip_flops)}
        driven.update(net for nets in netlist.inputs.values() for net in nets)
        writer = GateWriter(netlist, Origin(""))
        for net in self.named.keys() - driven:
            writer.gate(0, output=net)


def _nets(bits: list[int | str]) -> tuple[int, ...]:
    return tuple(bit if isinstance(bit, int) else ONE if bit == "1" else ZERO for bit in bits)


def _instance(cell_name: str) -> str:
    return cell_name.removeprefix("$flatten").replace("\\", "").rpartition(".$")[0].partition(".$")[0]


def _source(described: Json) -> str:
    """The line of a cell or wire. Yosys adds those of the library that mapped it."""
    places = re.findall(r"([^|]+):(\d+)\.\d+", described["attributes"].get("src", ""))
    return next((f"{file}:{line}" for file, line in places if "techmap" not in file and line != "0"), "")
