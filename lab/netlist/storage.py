"""Yosys's flip-flops, latches and memories as those of a netlist."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from sidelab.lab.design import HARNESS
from sidelab.lab.errors import SidelabError
from sidelab.lab.netlist.cells import AND, BUFFER, MUX, NOT, OR, Cell, GateWriter
from sidelab.lab.netlist.clocking import Clocks
from sidelab.lab.netlist.graph import ONE, ZERO, Clocking, FlipFlop, Memory, Netlist, ReadPort, WritePort
from sidelab.lab.netlist.logic import Logic
from sidelab.lab.netlist.small_memories import SmallMemory, is_small
from sidelab.lab.verilog.markers import BLOCKING
from sidelab.lab.verilog.options import CONSTANT_RESET, MAX_MEMORY_BITS

FLIP_FLOPS, LATCHES = ("$dff", "$adff", "$aldff", "$dffsr"), ("$dlatch", "$adlatch", "$dlatchsr")


class Names(NamedTuple):
    #: The register and the bit of each net, its first value, and the line at which each name is declared.
    bits: Mapping[int, tuple[str, int]]
    initial: Mapping[int, int]
    lines: Mapping[str, str]
    #: The name that the device's designer knows, and the block of such a name.
    own: Callable[[str], str]
    block: Callable[[str], str]


class StorageReader:
    """With `clocks`, all storage loads at the end of a cycle. Without, each keeps its own `clocking`."""

    def __init__(self, netlist: Netlist, names: Names, clocks: Clocks | None, is_device: bool) -> None:
        self.netlist, self.names, self.clocks, self.is_device = netlist, names, clocks, is_device
        #: Why a net cannot be simulated.
        self.problems: dict[int, str] = {}
        #: The nets of memories that nothing fills.
        self.empty: dict[int, str] = {}
        #: The outputs of storage that `clocks` has no enable for.
        self.off_edge: set[int] = set()
        self._logic = Logic(netlist)

    def add(self, cell: Cell) -> None:
        if cell.kind == "$mem_v2":
            self._add_memory(cell)
        elif cell.kind in LATCHES and self.clocks:
            self.off_edge.update(cell.ports["Q"])
        else:
            self._add_register(cell)

    def _enable(self, clocks: Clocks, clock: int, level: int, stored: list[int]) -> int:
        if (enable := clocks.enable(clock, bool(level))) is None:
            self.off_edge.update(stored)
        return ONE if enable is None else enable

    def _add_register(self, cell: Cell) -> None:
        ports, writer, names = cell.ports, GateWriter(self.netlist, cell.origin), self.names
        source = cell.origin.source or names.lines[names.bits[ports["Q"][0]][0]]
        is_latch = cell.kind in LATCHES
        clock, level = ports[pin := "EN" if is_latch else "CLK"][0], cell.level(pin)
        enable = self._enable(self.clocks, clock, level, ports["Q"]) if self.clocks else ONE
        blocking = cell.attributes.get(BLOCKING, "").split()
        for index, (output, d) in enumerate(zip(ports["Q"], ports["D"], strict=True)):
            register, bit = names.bits[output]
            override, q, clocking = self._override(cell, index, writer), output, None
            if override and self.clocks:
                (q,) = self.netlist.add_nets(1)
                # A value that may leave the bit as it is takes what is stored, so as to be no loop.
                override = writer.substitute(override[0], {output: q}.get, depth=4), override[1]
            if override and CONSTANT_RESET in cell.attributes and not self._chooses_constant(override[0], q):
                self.problems[output] = f"{register} ({source}): at an asynchronous edge it takes no constant"
            if not self.clocks:
                variable = register.rpartition(".")[2].partition("[")[0]
                clocking = Clocking(clock, level, is_latch, variable in blocking, override or ())
                d = self._while_open(d, self._logic.at_level(clock, level)) if is_latch else d
            else:
                # An asynchronous input overrides both what is stored and what shows at once.
                if override:
                    writer.gate(MUX, q, *override, output=output)
                d = d if enable == ONE else writer.gate(MUX, q, d, enable)
                d = writer.gate(MUX, d, *override) if override else d
            initial, block = names.initial.get(output, 0), names.block(register)
            self.netlist.flip_flops.append(FlipFlop(register, bit, q, d, initial, block, source, clocking))

    def _while_open(self, net: int, reached: int, depth: int = 8) -> int:
        """A latch's input without the multiplexers that Yosys has made of the latch's own conditions."""
        gate, logic = self.netlist.gates.get(net), self._logic
        if not depth or not gate or (gate.table, len(gate.inputs)) != (MUX, 3):
            return net
        *choices, select = gate.inputs
        paths = [logic.gate(AND, reached, logic.at_level(select, level)) for level in (0, 1)]
        for level in (0, 1):
            if choices[level] == ZERO and logic.is_never_high(paths[level]):
                return self._while_open(choices[1 - level], reached, depth - 1)
        kept = [self._while_open(*pair, depth - 1) for pair in zip(choices, paths, strict=True)]
        return net if kept == choices else GateWriter(self.netlist, gate.origin).gate(MUX, *kept, select)

    def _chooses_constant(self, net: int, stored: int) -> bool:
        if (gate := self.netlist.gates.get(net)) and gate.table == MUX:
            return all(self._chooses_constant(choice, stored) for choice in gate.inputs[:2])
        return net in (ZERO, ONE, stored)

    def _override(self, cell: Cell, index: int, writer: GateWriter) -> tuple[int, int] | None:
        """The value that a bit is forced to, and the net that is high while it is."""

        def active(port: str, place: int = 0) -> int:
            return writer.gate(BUFFER if cell.level(port) else NOT, cell.ports[port][place])

        if cell.kind in ("$adff", "$adlatch"):
            return int(cell.parameters["ARST_VALUE"][-1 - index] == "1"), active("ARST")
        if cell.kind == "$aldff":
            return cell.ports["AD"][index], active("ALOAD")
        if cell.kind in ("$dffsr", "$dlatchsr"):
            clear = active("CLR", index)
            return writer.gate(NOT, clear), writer.gate(OR, clear, active("SET", index))
        return None

    def _add_memory(self, cell: Cell) -> None:
        parameters, ports, writer = cell.parameters, cell.ports, GateWriter(self.netlist, cell.origin)
        name = self.names.own(parameters["MEMID"].removeprefix("\\"))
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

        if self.is_device and not writes and not parameters["INIT"].strip("x"):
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
            clock, level = ports["WR_CLK"][index], int(parameters["WR_CLK_POLARITY"][-1 - index] == "1")
            enables, clocking = part("WR_EN", index, width), None
            if not self.clocks:
                clocking = Clocking(clock, level)
            elif (clocked := self._enable(self.clocks, clock, level, ports["RD_DATA"])) != ONE:
                enables = tuple(writer.gate(AND, clocked, net) for net in enables)
            return WritePort(address("WR_ADDR", index), part("WR_DATA", index, width), enables, (), clocking)

        memory = Memory(
            name,
            width,
            max(lowest, 0),
            [int(image[end - width : end], 2) for end in range(len(image), 0, -width)],
            [ReadPort(address("RD_ADDR", i), part("RD_DATA", i, width)) for i in range(reads)],
            [write_port(index) for index in range(writes)],
            self.names.block(name),
        )
        if self.is_device and memory.block != HARNESS and is_small(memory):
            SmallMemory(memory, writer, lowest)
        else:
            self.netlist.memories.append(memory)


def _bits(number: int) -> tuple[int, ...]:
    return tuple(number >> place & 1 for place in range(32))
