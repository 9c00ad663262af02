"""The harness around a bare core: Verilog that does the handshake, and the driver that feeds it.

An execution's operands and results are rows of 32-bit words, with each share on a word boundary.
Shares are split and joined by the driver, so the simulated logic never holds what they hide.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sidelab.lab.batches import Executions, Replies, byte_rows
from sidelab.lab.design import HARNESS, Design, Execution, Probes, Reset, Status
from sidelab.targets.fields import Role
from sidelab.targets.own.rtl import CLOCK, RESET, TOP, Rtl
from sidelab.targets.own.values import Value
from sidelab.targets.own.wiring import PortRoles

if TYPE_CHECKING:
    from sidelab.lab.sim.simulation import Simulation

GO, OPERANDS, RESULTS = "sidelab_go", "sidelab_operands", "sidelab_results"
TRIGGER, DONE, ALARM = "sidelab_trigger", "sidelab_done", "sidelab_alarm"
_NAMES = {
    **{"top": TOP, "harness": HARNESS, "clock": CLOCK, "reset": RESET, "go": GO},
    **{"trigger": TRIGGER, "done": DONE, "alarm": ALARM, "operands_port": OPERANDS, "results_port": RESULTS},
}
_SEED_WORDS = 9
_STATUS_BY_ALARM = np.array([Status.OK.encode(), Status.ALARM.encode()], "S8")

# Operands reach the core one cycle after `go`, so that the toggles which they cause are counted.
# The generator is Trivium (De Cannière and Preneel), from a random state and so without a warm-up.
_MODULES = """
module {harness} (
    input wire clock, input wire go, input wire ready, input wire alarm,
    input wire [{operands}:0] operands, input wire [{results}:0] outputs,
    output wire [{operands}:0] inputs, output wire [{fresh}:0] fresh,
    output wire start, output wire trigger, output wire over, output wire alarmed,
    output wire [{results}:0] results
);
    reg applied = 0, started = 0, armed = 0, ended = 0, seen = 0;
    reg [{counter}:0] count = 0;
    reg [{results}:0] held = 0;
    wire ends = trigger & {ends};
    assign inputs = applied ? operands : 0;
    assign trigger = applied & !ended;
    assign start = {start};
    assign {{over, alarmed, results}} = {{ended, seen, held}};
    always @(posedge clock) begin
        applied <= go;
        started <= applied;
        if (trigger) count <= count + 1'b1;
        if (trigger & !ready) armed <= 1;
        if (trigger & alarm) seen <= 1;
        if (ends) {{ended, held}} <= {{1'b1, outputs}};
    end
{generator}
endmodule

module {top} (
    input wire {clock}, input wire {reset}, input wire {go}, input wire [{operands}:0] {operands_port},
    output wire {trigger}, output wire {done}, output wire {alarm}, output wire [{results}:0] {results_port},
    output wire [{outputs}:0] sidelab_outputs
);
    wire [{operands}:0] sidelab_inputs;
    wire [{fresh}:0] sidelab_fresh;
    wire sidelab_start;
    {device}
    {harness} {harness} (
        {clock}, {go}, {ready}, {alarming}, {operands_port}, {gathered}, sidelab_inputs, sidelab_fresh,
        sidelab_start, {trigger}, {done}, {alarm}, {results_port}
    );
endmodule
"""
_GENERATOR = """
    reg [288:1] state = 0, s;
    reg [{fresh}:0] stream;
    reg t1, t2, t3;
    integer i;
    always @* begin
        s = state;
        for (i = 0; i <= {fresh}; i = i + 1) begin
            {{t1, t2, t3}} = {{s[66] ^ s[93], s[162] ^ s[177], s[243] ^ s[288]}};
            stream[i] = t1 ^ t2 ^ t3;
            s = {{s[287:178], t2 ^ s[175] & s[176] ^ s[264], s[176:94], t1 ^ s[91] & s[92] ^ s[171],
                 s[92:1], t3 ^ s[286] & s[287] ^ s[69]}};
        end
    end
    assign fresh = applied ? stream : 0;
    always @(posedge clock) state <= applied ? s : operands[{operands} -: 288];
"""


def build_harness(rtl: Rtl, wiring: PortRoles, reset_cycles: int, idle_cycles: int) -> Design:
    driver = PortDriver(wiring, idle_cycles)
    reset = Reset(RESET, cycles=reset_cycles) if "reset" in wiring.controls else None
    probes = Probes(TRIGGER, DONE, alarm=ALARM if "alarm" in wiring.controls else None)
    verilog = _verilog(rtl, wiring, driver) + _notes(wiring)
    return Design(rtl.circuit(verilog, reset), probes, driver)


def _notes(wiring: PortRoles) -> str:
    """Comments that enter the design's hash, so that a run is not resumed under other rules."""
    notes = [value.note() for value in wiring.inputs + wiring.outputs]
    if wiring.second_operation is not None:
        notes.append(f"// second operation: {wiring.second_operation}\n")
    return "".join(notes)


def _verilog(rtl: Rtl, wiring: PortRoles, driver: "PortDriver") -> str:
    ports, controls = wiring.ports, wiring.controls
    connections, lowest, outputs = _input_connections(wiring), {}, 0
    for name in (name for name, port in ports.items() if port.direction == "output"):
        connections[name], lowest[name] = f"sidelab_outputs[{outputs} +: {ports[name].bits}]", outputs
        outputs += ports[name].bits

    def level(key: str) -> str:
        return controls[key].adapt(connections[controls[key].port]) if key in controls else "1'b0"

    pieces = []
    for value in wiring.outputs:
        for share in wiring.slices[value]:
            pieces += [f"sidelab_outputs[{lowest[port] + first} +: {bits}]" for port, first, bits in share]
            if padding := -value.bits % 32:
                pieces.append(f"{padding}'b0")
    highest = {
        "operands": 32 * driver.operand_words - 1,
        "results": 32 * _words(wiring.outputs) - 1,
        "fresh": max(sum(ports[name].bits for name in wiring.fresh), 1) - 1,
    }
    return _MODULES.format(
        **highest,
        outputs=outputs - 1,
        counter=(wiring.cycles or 0).bit_length(),
        ends="armed & ready" if wiring.cycles is None else f"(count == {wiring.cycles})",
        start="trigger" if wiring.hold_start else "applied & !started",
        generator=_GENERATOR.format(**highest) if wiring.fresh else "    assign fresh = 0;",
        device=rtl.instance(connections),
        ready=level("done"),
        alarming=level("alarm"),
        gathered=f"{{{', '.join(reversed(pieces))}}}",
        **_NAMES,
    )


def _input_connections(wiring: PortRoles) -> dict[str, str]:
    connections = {name: f"{wiring.ports[name].bits}'h{value:x}" for name, value in wiring.tied.items()}
    for key, wire in (("clock", CLOCK), ("reset", RESET), ("start", "sidelab_start")):
        if control := wiring.controls.get(key):
            connections[control.port] = control.adapt(wire)
    first = 0
    for name in wiring.fresh:
        connections[name] = f"sidelab_fresh[{first} +: {wiring.ports[name].bits}]"
        first += wiring.ports[name].bits
    pieces, word = defaultdict[str, dict[int, str]](dict), 0
    for value, share in _in_operand_order(wiring.inputs):
        bit = 32 * word
        for port, first, bits in wiring.slices[value][share]:
            pieces[port][first] = f"sidelab_inputs[{bit} +: {bits}]"
            bit += bits
        word += value.words
    for port, parts in pieces.items():
        connections[port] = f"{{{', '.join(parts[first] for first in sorted(parts, reverse=True))}}}"
    return connections


def _in_operand_order(inputs: Sequence[Value]) -> list[tuple[Value, int]]:
    """The first share of each value, and then the masks."""
    firsts = [(value, 0) for value in inputs]
    return firsts + [(value, share) for value in inputs for share in range(1, value.shares)]


def _words(values: Sequence[Value]) -> int:
    return sum(value.words * value.shares for value in values)


class PortDriver:
    def __init__(self, wiring: PortRoles, idle_cycles: int) -> None:
        self.idle_cycles, self.allows_second = idle_cycles, wiring.second_operation
        self.outputs = wiring.outputs
        self.seed_words = _SEED_WORDS if wiring.fresh else 0
        self.operand_words = max(_words(wiring.inputs) + self.seed_words, 1)
        #: Each input, with its packed bytes, its random bytes, and the operand words of its shares.
        self.inputs: list[tuple[Value, slice, slice, np.ndarray]] = []
        byte, self.mask_bytes, first, mask = 0, 0, 0, sum(value.words for value in wiring.inputs)
        for value in wiring.inputs:
            packed = slice(byte, byte := byte + value.field.padded_size)
            random = slice(self.mask_bytes, self.mask_bytes + value.random_bytes)
            own = range(first, first := first + value.words)
            masks = range(mask, mask := mask + value.words * (value.shares - 1))
            self.inputs.append((value, packed, random, np.array([*own, *masks])))
            self.mask_bytes = random.stop

    def boot(self, simulation: "Simulation") -> None:
        simulation.run(self.idle_cycles)

    def operands(self, executions: Sequence[Execution]) -> np.ndarray:
        """(execution, word). Masks and the generator's state come from each execution's entropy."""
        batch = Executions.of(executions)
        drawn = _expanded(batch.entropy, self.mask_bytes + 4 * self.seed_words)
        operands = np.zeros((len(batch), self.operand_words), "<u4")
        for value, packed, random, words in self.inputs:
            operands[:, words] = value.split(batch.inputs[:, packed], drawn[:, random]).reshape(
                len(batch), -1
            )
        if self.seed_words:
            operands[:, -self.seed_words :] = np.ascontiguousarray(drawn[:, self.mask_bytes :]).view("<u4")
        return operands

    def start(self, simulation: "Simulation", executions: Sequence[Execution]) -> None:
        _apply(simulation, self.operands(Executions.of(executions).from_reset()))

    def start_second(
        self, simulation: "Simulation", executions: Executions, finish: Callable[[], None]
    ) -> None:
        """The first operands stay until the second arrive, with the harness as it is when any arrive."""
        flip_flops, registers = simulation.kernel.netlist.flip_flops, simulation.layout.registers
        harness = [registers[ff.register][ff.bit] for ff in flip_flops if ff.block == HARNESS]
        booted, operands = simulation.save(0), self.operands(executions)
        _apply(simulation, operands)
        simulation.run(1)
        on_arrival = simulation.planes[harness]
        simulation.load(booted)
        _apply(simulation, self._operands_before(executions, operands))
        finish()
        simulation.planes[harness] = on_arrival
        _apply(simulation, operands)

    def _operands_before(self, executions: Executions, later: np.ndarray) -> np.ndarray:
        """A secret that changes gets new masks: under the old ones, a share's toggles would show it."""
        assert executions.before is not None
        operands = self.operands(executions.before)
        for value, packed, _, words in self.inputs:
            if value.field.role is Role.SECRET and not value.renewed:
                same = (executions.before.inputs[:, packed] == executions.inputs[:, packed]).all(axis=1)
                operands[np.ix_(same, words)] = later[np.ix_(same, words)]
        return operands

    def collect(self, simulation: "Simulation", lanes: np.ndarray, size: int) -> Replies:
        from sidelab.lab.sim.transposing import planes_as_words

        wires = simulation.layout.wires
        results = planes_as_words(simulation.planes.take(wires[RESULTS] + wires[ALARM], axis=0))[lanes]
        fields, first = [], 0
        for value in self.outputs:
            words, shares = value.words, value.shares
            columns = results[:, first : first + words * shares].reshape(len(results), shares, words)
            fields.append(value.join(columns))
            first += words * shares
        rows = np.ascontiguousarray(np.concatenate(fields, axis=1)[:, : size // 4], "<u4")
        return Replies(_STATUS_BY_ALARM[results[:, -1]], rows.view(np.uint8))


def _apply(simulation: "Simulation", operands: np.ndarray) -> None:
    from sidelab.lab.sim.transposing import words_as_planes

    inputs = simulation.layout.inputs
    simulation.planes[inputs[OPERANDS]] = words_as_planes(operands)
    simulation.planes[inputs[GO]] = 0xFFFFFFFF
    simulation.wake()


def _expanded(entropy: np.ndarray, size: int) -> np.ndarray:
    """`size` bytes for each seed. Zeros give zeros, which is how the generator is switched off."""
    if size <= entropy.shape[1]:
        return entropy[:, :size]
    seeds = np.ascontiguousarray(entropy).view("V32")[:, 0].tolist()
    drawn = byte_rows([hashlib.shake_128(seed).digest(size) for seed in seeds], size)
    return drawn * entropy.any(axis=1, keepdims=True)
