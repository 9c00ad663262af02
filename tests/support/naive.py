"""A simulator in NumPy that skips nothing, as an oracle for the kernels."""

import numpy as np

from sidelab.lab.design import Circuit
from sidelab.lab.netlist.graph import ONE, depth_first
from sidelab.lab.netlist.synthesis import synthesize
from sidelab.lab.sim.kernel import compile_kernel
from sidelab.lab.sim.simulation import Simulation


class Naive:
    """Evaluates every gate in every cycle, and compares all of each memory before and after the edge."""

    def __init__(self, netlist, lanes):
        self.netlist, self.lanes = netlist, np.arange(lanes)
        self.values = np.zeros((netlist.nets, lanes), np.int64)
        self.values[ONE] = 1
        self.state = np.array([[ff.initial] * lanes for ff in netlist.flip_flops], int).reshape(-1, lanes)
        # (word, lane, bit)
        self.cells = {
            m.name: np.array(
                [[[word >> bit & 1 for bit in range(m.width)]] * lanes for word in m.initial], "u1"
            )
            for m in netlist.memories
        }
        feeds, seen = netlist.combinational_inputs(), set()
        self.order = [net for root in feeds for net in depth_first(root, feeds, seen)]
        self.reads = {port.data[0]: (m, port) for m in netlist.memories for port in m.reads}
        self.reads |= {net: read for read in self.reads.values() for net in read[1].data}

    def number(self, nets):
        return sum((self.values[net] << place for place, net in enumerate(nets)), 0 * self.lanes)

    def rows(self, memory, port):
        rows = self.number(port.address) - memory.first
        return rows % memory.depth, (rows >= 0) & (rows < memory.depth)

    def step(self, inputs):
        """Every net's level in this cycle, and for each memory the cells that flip at its end."""
        netlist, values = self.netlist, self.values
        for port, given in inputs.items():
            values[list(netlist.inputs[port])] = given >> np.arange(len(netlist.inputs[port]))[:, None] & 1
        values[[ff.q for ff in netlist.flip_flops]] = self.state
        for net in self.order:
            if gate := netlist.gates.get(net):
                values[net] = gate.table >> self.number(gate.inputs) & 1
            else:
                memory, port = self.reads[net]
                rows, inside = self.rows(memory, port)
                values[net] = self.cells[memory.name][rows, self.lanes, port.data.index(net)] & inside
        self.state, flips = values[[ff.d for ff in netlist.flip_flops]], {}
        for memory in netlist.memories:
            cells = self.cells[memory.name]
            before = cells.copy()
            for port in memory.writes:
                rows, inside = self.rows(memory, port)
                written = values[list(port.enables)] & inside
                cells[rows, self.lanes] = np.where(
                    written.T, values[list(port.data)].T, cells[rows, self.lanes]
                )
            flips[memory.name] = (cells != before).sum(axis=(0, 2))
        return values.copy(), flips


def assert_naive_counts(netlist, counted, lanes, stimulus, cycles):
    """A kernel that counts nothing runs beside the others, and must end in the same state."""
    counting, plain = (Simulation(compile_kernel(netlist, lanes, each)) for each in (counted, None))
    naive, earlier = Naive(netlist.hardware, lanes), None
    weights = np.array([counted.get(net, 0) for net in range(netlist.hardware.nets)])
    for cycle in cycles:
        inputs = stimulus(cycle)
        for port, values in inputs.items():
            counting.drive(port, values)
            plain.drive(port, values)
        plain.run(1)
        recording, (levels, flips) = counting.run(1, toggles=True), naive.step(inputs)
        if earlier:
            expected = weights @ (levels ^ earlier[0])
            for name, nets in netlist.hardware.flip_nets().items():
                if nets:
                    expected += counted[nets[0]] * earlier[1][name]
            assert (recording.counts[0] == expected).all(), f"cycle {cycle}"
        earlier = levels, flips
    assert (counting.state == plain.state).all()
    assert all((counting.memories[name] == words).all() for name, words in plain.memories.items())


def as_device(verilog, ports):
    """The module `device` under a top module with the same ports."""
    names = ", ".join(port.split()[-1] for port in ports.split(","))
    text = (
        f"module device({ports});\n{verilog}\nendmodule\nmodule top({ports}); device it({names}); endmodule"
    )
    return synthesize(Circuit({"top.v": text}, "top", "clk", device="it"))
