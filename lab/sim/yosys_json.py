"""Reads the flat module that Yosys wrote, and refuses what the simulator would run wrongly."""

import re
from fnmatch import fnmatchcase
from typing import Any

from sidelab.lab.design import Circuit
from sidelab.lab.errors import SidelabError, unknown
from sidelab.lab.sim.cells import LOGIC_CELLS, GateWriter
from sidelab.lab.sim.netlist import ONE, ZERO, FlipFlop, Memory, Netlist, Origin, ReadPort, WritePort

Json = dict[str, Any]
MAX_MEMORY_BITS = 1 << 25


def read_module(module: Json, circuit: Circuit) -> Netlist:
    return _Reader(module, circuit).netlist


class _Reader:
    def __init__(self, module: Json, circuit: Circuit) -> None:
        self.circuit = circuit
        names: Json = module["netnames"]
        ports: Json = module["ports"]
        inputs = {name: _nets(port["bits"]) for name, port in ports.items() if port["direction"] == "input"}
        outputs = tuple(name for name in ports if name not in inputs)
        if circuit.clock not in inputs:
            raise unknown("clock port", circuit.clock, inputs)
        self.clock = inputs.pop(circuit.clock)[0]
        for probe in circuit.probes:
            if probe not in names:
                raise SidelabError(f"the design has no wire {probe!r} to probe")

        # The last name of a net wins: declared registers, then other declared wires.
        self.named: dict[int, tuple[str, int]] = {}
        self.initial: dict[int, int] = {}
        for name, wire in sorted(names.items(), key=lambda item: _preference(*item)):
            nets = _nets(wire["bits"])
            self.named.update((net, (name, bit)) for bit, net in enumerate(nets))
            levels = zip(nets, reversed(wire["attributes"].get("init", "")), strict=False)
            self.initial.update((net, int(level)) for net, level in levels if level in "01")

        self.netlist = Netlist(
            nets=max(ONE, *self.named) + 1,
            inputs=inputs,
            wires={name: _nets(names[name]["bits"]) for name in (*outputs, *circuit.probes)},
            outputs=outputs,
            gates={},
            flip_flops=[],
            memories=[],
            labels={net: name for net, (name, _) in self.named.items() if not name.startswith("$")},
        )
        for name, cell in module["cells"].items():
            self._add(name, cell)
        self.netlist.flip_flops.sort(key=lambda flip_flop: (flip_flop.register, flip_flop.bit))
        self._tie_undriven()

    def _add(self, name: str, cell: Json) -> None:
        kind, parameters = cell["type"], cell["parameters"]
        ports = {port: list(_nets(bits)) for port, bits in cell["connections"].items()}
        source = _source(cell)
        if kind in LOGIC_CELLS:
            GateWriter(self.netlist, Origin(_instance(name), source)).cell(kind, parameters, ports)
        elif kind == "$dff":
            self._check_clock(
                ports["CLK"], parameters["CLK_POLARITY"][-1], self.named[ports["Q"][0]][0], source
            )
            for q, d in zip(ports["Q"], ports["D"], strict=True):
                register, bit = self.named[q]
                flip_flop = FlipFlop(
                    register, bit, q, d, self.initial.get(q, 0), self._block(register), source
                )
                self.netlist.flip_flops.append(flip_flop)
        elif kind == "$mem_v2":
            self.netlist.memories.append(self._memory(parameters, ports, source))
        elif kind not in ("$print", "$check", "$scopeinfo"):
            what = "latch" if "latch" in kind.lower() or kind == "$ff" else f"cell {kind}"
            driven = ports.get("Q") or ports.get("Y")
            raise SidelabError(
                f"cannot simulate the {what} at {self.named[driven[0]][0] if driven else name} ({source})"
            )

    def _check_clock(self, clocks: list[int], polarities: str, name: str, source: str) -> None:
        if any(clock != self.clock for clock in clocks) or "0" in polarities:
            raise SidelabError(
                f"cannot simulate {name} ({source}): "
                f"it is not clocked by the rising edge of {self.circuit.clock}"
            )

    def _memory(self, parameters: Json, ports: dict[str, list[int]], source: str) -> Memory:
        name = parameters["MEMID"].removeprefix("\\")
        width, depth, first, address_bits, reads, writes = (
            int(parameters[key], 2) for key in ("WIDTH", "SIZE", "OFFSET", "ABITS", "RD_PORTS", "WR_PORTS")
        )
        if width * depth > MAX_MEMORY_BITS:
            raise SidelabError(
                f"the memory {name} has {width * depth:,} bits; the limit is {MAX_MEMORY_BITS:,}"
            )
        if writes:
            self._check_clock(ports["WR_CLK"], parameters["WR_CLK_POLARITY"], name, source)
        image = parameters["INIT"].replace("x", "0").rjust(width * depth, "0")

        def part(port: str, index: int, size: int) -> tuple[int, ...]:
            return tuple(ports[port][index * size : (index + 1) * size])

        return Memory(
            name,
            width,
            first,
            [int(image[end - width : end], 2) for end in range(len(image), 0, -width)],
            [ReadPort(part("RD_ADDR", i, address_bits), part("RD_DATA", i, width)) for i in range(reads)],
            [
                WritePort(
                    part("WR_ADDR", i, address_bits), part("WR_DATA", i, width), part("WR_EN", i, width)
                )
                for i in range(writes)
            ],
            self._block(name),
        )

    def _block(self, name: str) -> str:
        for block, patterns in self.circuit.blocks.items():
            if any(fnmatchcase(name, pattern) for pattern in patterns):
                return block
        return name.partition(".")[0] if "." in name else "top"

    def _tie_undriven(self) -> None:
        """An undriven net is low, as every undefined value is in a two-state simulation."""
        netlist = self.netlist
        driven = {ZERO, ONE, *netlist.combinational_inputs(), *(ff.q for ff in netlist.flip_flops)}
        driven.update(net for nets in netlist.inputs.values() for net in nets)
        if self.clock in netlist.influencing([net for nets in netlist.wires.values() for net in nets]):
            raise SidelabError(f"cannot simulate logic that uses the clock {self.circuit.clock} as data")
        writer = GateWriter(netlist, Origin(""))
        for net in self.named.keys() - driven:
            writer.gate(0, output=net)


def _nets(bits: list[int | str]) -> tuple[int, ...]:
    return tuple(bit if isinstance(bit, int) else ONE if bit == "1" else ZERO for bit in bits)


def _preference(name: str, wire: Json) -> tuple[bool, bool, int]:
    return not wire["hide_name"], "register" in wire["attributes"], -len(name)


def _instance(cell_name: str) -> str:
    return cell_name.removeprefix("$flatten").replace("\\", "").rpartition(".$")[0].partition(".$")[0]


def _source(cell: Json) -> str:
    """The cell's own line. Yosys adds those of the library that mapped it."""
    places = re.findall(r"([^|]+):(\d+)\.\d+", cell["attributes"].get("src", ""))
    return next((f"{file}:{line}" for file, line in places if "techmap" not in file and line != "0"), "")
