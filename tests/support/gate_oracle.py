"""Faults in a bare core the plain way: every gate as written, in every cycle, until the end.

Each execution is one bit of a Python integer. It uses no kernel, saboteur or short cut.
"""

from collections import defaultdict
from itertools import product

import numpy as np

from sidelab.lab.netlist.graph import evaluation_order
from sidelab.lab.sim.loaded import loaded
from sidelab.targets.own.port_driver import ALARM, DONE, GO, OPERANDS, RESULTS, TRIGGER


def packed(bits):
    return int.from_bytes(np.packbits(np.asarray(bits, np.uint8), bitorder="little"), "little")


def unpacked(number, count):
    data = np.frombuffer(number.to_bytes(-(-count // 8), "little"), np.uint8)
    return np.unpackbits(data, count=count, bitorder="little").astype(bool)


class GateOracle:
    """`wires` give the nets of the names that are no registers. The core's memories must be small."""

    def __init__(self, design, wires=()):
        self.design, self.netlist = design, loaded(design).netlist.hardware
        assert not self.netlist.memories
        self.nets = {(ff.register, ff.bit): ff.q for ff in self.netlist.flip_flops}
        self.nets |= {(w.name, bit): net for w in wires for bit, net in zip(w.bits, w.nets, strict=True)}
        feeds = self.netlist.combinational_inputs()
        self.order = evaluation_order(feeds, feeds)

    def run(self, executions, sets, cycles, goal=None):
        """By execution: whether it ended, its alarm, results and last state, and whether it met `goal`."""
        netlist, count, driver = self.netlist, len(executions), self.design.driver
        ones, due = (1 << count) - 1, defaultdict(list)
        for lane, faults in enumerate(sets):
            for fault in faults:
                due[fault.cycle].append((fault, 1 << lane))
        state = {ff.q: ones * ff.initial for ff in netlist.flip_flops}
        operands = np.unpackbits(driver.operands(executions).view(np.uint8), axis=1, bitorder="little")
        inputs = dict(zip(netlist.inputs[OPERANDS], map(packed, operands.T), strict=True))
        inputs[netlist.inputs[GO][0]] = ones
        held, kept, ended, reached, cycle = [], defaultdict(int), 0, 0, None

        for tick in range(-driver.idle_cycles, cycles):
            given = {0: 0, 1: ones, **state, **{net: bits * (tick >= 0) for net, bits in inputs.items()}}
            values = self._evaluate(given, [], ones) if cycle is None else {}
            if cycle is not None or values[netlist.wires[TRIGGER][0]]:
                cycle = 0 if cycle is None else cycle + 1
                values = self._evaluate(given, held + due[cycle], ones)
                held += [pair for pair in due[cycle] if pair[0].model.startswith("stuck")]
            if goal:
                name, wanted = goal
                differs = 0
                for bit, net in enumerate(netlist.declared[name]):
                    differs |= values[net] ^ ones * (wanted >> bit & 1)
                reached |= ones & ~differs & ~ended
            state = {ff.q: values[ff.d] for ff in netlist.flip_flops}
            # Storage is stuck to the very end, while a gate's fault is no state.
            stuck = self._masks([pair for pair in held if self.nets[pair[0].storage, pair[0].bit] in state])
            last = {net: self._strike(bits, stuck.get(net)) for net, bits in state.items()}
            shown = {("state", net): bits for net, bits in last.items()}
            shown |= {
                (w, bit): values[net] for w in (RESULTS, ALARM) for bit, net in enumerate(netlist.wires[w])
            }
            for key, bits in shown.items():
                kept[key] = kept[key] & ended | bits & ~ended
            if (ended := ended | values[netlist.wires[DONE][0]]) == ones:
                break

        def columns(name):
            return np.array([unpacked(bits, count) for key, bits in kept.items() if key[0] == name]).T

        return (
            unpacked(ended, count),
            columns(ALARM)[:, 0],
            columns(RESULTS),
            columns("state"),
            unpacked(reached, count),
        )

    def _masks(self, active):
        masks = defaultdict(lambda: [0, 0])
        for fault, lane in active:
            mask = masks[self.nets[fault.storage, fault.bit]]
            mask[0] |= lane * (fault.model != "flip")
            mask[1] |= lane * (fault.model in ("flip", "set", "stuck-1"))
        return masks

    @staticmethod
    def _strike(bits, mask):
        return bits & ~mask[0] ^ mask[1] if mask else bits

    def _evaluate(self, given, active, ones):
        masks = self._masks(active)
        values = {net: self._strike(bits, masks.get(net)) for net, bits in given.items()}
        for net in self.order:
            table, inputs, _ = self.netlist.gates[net]
            result = 0
            for levels in product((0, 1), repeat=len(inputs)):
                if table >> sum(level << place for place, level in enumerate(levels)) & 1:
                    term = ones
                    for source, level in zip(inputs, levels, strict=True):
                        term &= values[source] if level else ~values[source]
                    result |= term
            values[net] = self._strike(result, masks.get(net))
        return values

    def judge(self, executions, sets, cycles):
        """The class of each set, and whether it was detected. `cycles` is how long it waits."""
        _, _, right, final, _ = self.run(executions, [], cycles)
        ended, alarmed, results, state, _ = self.run(executions, sets, cycles)
        differences = [~ended, (results != right).any(axis=1), (state != final).any(axis=1)]
        return np.select(differences, ["H", "SDC", "LAT"], "uAM"), alarmed
