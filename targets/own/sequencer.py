"""The Verilog that runs a description's steps.

Each word and each wait has a flip-flop, and a token passes from one to the next; a step in the background
takes a copy. Data is selected by AND and OR, so the wires to the core carry a share only in its own cycles.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count, groupby
from string import Template
from typing import TYPE_CHECKING

import numpy as np

from sidelab.lab.design import HARNESS, Architecture, Design, Probes
from sidelab.targets.own import buses, steps
from sidelab.targets.own.harness import Harness, joined
from sidelab.targets.own.interfaces import Interface
from sidelab.targets.own.port_driver import ALARM, DONE, TRIGGER, PortDriver
from sidelab.targets.own.rtl import Rtl
from sidelab.targets.own.signals import Signal
from sidelab.targets.own.steps import Beat, Check, Levels, Look, Program, Set, Stimulus, Transfer, Wait
from sidelab.targets.own.values import Value
from sidelab.targets.own.words import Piece, Word

if TYPE_CHECKING:
    from sidelab.lab.sim.simulation import Simulation

_TRAP, _REJECTED, _PHASE = "sidelab_trap", "sidelab_rejected", "sidelab_phase"
_BUS_ERROR = "error"
#: A vector and an index in it, or None for zero.
_Bit = tuple[str, int] | None

_MODULES = """
module {harness} (
    input wire clock, input wire go, input wire [{operands}:0] operands, input wire [{outputs}:0] outputs,
    output wire [{operands}:0] inputs, output wire [{fresh}:0] fresh, output wire [{driven}:0] driven,
    output wire trigger, output wire over, output wire alarmed, output wire trapped, output wire rejected,
    output wire [{phase}:0] phase, output wire [{results}:0] results
);
    reg applied = 0, ended = 0, seen = 0;
    wire running = applied & !ended;
    assign inputs = applied ? operands : 0;
    assign over = ended;
    always @(posedge clock) applied <= go;
{body}
{generator}
endmodule

module {top} ({clocks}
    input wire {clock}, input wire {reset}, input wire {go}, input wire [{operands}:0] {operands_port},
    output wire {trigger}, output wire {done}, output wire {alarm}, output wire sidelab_trap,
    output wire sidelab_rejected, output wire [{phase}:0] sidelab_phase,
    output wire [{results}:0] {results_port}, output wire [{outputs}:0] sidelab_outputs
);
    wire [{operands}:0] sidelab_inputs;
    wire [{fresh}:0] sidelab_fresh;
    wire [{driven}:0] sidelab_driven;
    {device}
    {harness} {harness} (
        {clock}, {go}, {operands_port}, sidelab_outputs, sidelab_inputs, sidelab_fresh, sidelab_driven,
        {trigger}, {done}, {alarm}, sidelab_trap, sidelab_rejected, sidelab_phase, {results_port}
    );
endmodule
"""


class StepDriver(PortDriver):
    status_wires = (ALARM, _REJECTED, _TRAP)

    def __init__(self, stimulus: Stimulus, idle_cycles: int) -> None:
        sides = [(program.inputs, program.outputs) for program in stimulus.programs]
        super().__init__(stimulus.wiring, sides, idle_cycles)
        #: The step of each bit of the registers `tokens`, `passed` and `stops`.
        self.places: dict[str, list[str]] = {"tokens": [], "passed": [], "stops": []}

    def _steps_of(self, register: str, simulation: "Simulation", lane: int) -> list[str]:
        if (name := f"{HARNESS}.{register}") not in simulation.layout.registers:
            return []
        places = (self.places[register][bit] for bit in np.flatnonzero(simulation.read_bits(name)[lane]))
        return list(dict.fromkeys(filter(None, places)))

    def active_steps(self, simulation: "Simulation", lane: int) -> list[str]:
        return self._steps_of("tokens", simulation, lane)

    def ending_bits(self, step: str) -> list[tuple[str, int]]:
        return [
            (f"{HARNESS}.passed", bit) for bit, place in enumerate(self.places["passed"]) if place == step
        ]

    def stopping_step(self, simulation: "Simulation", lane: int) -> str | None:
        return next(iter(self._steps_of("stops", simulation, lane)), None)

    def trap_cause(self, simulation: "Simulation", lane: int) -> str | None:
        trapped = simulation.read_bits(_TRAP)[lane].any()
        return f"a bus error in {self.stopping_step(simulation, lane)}" if trapped else None

    def check(self, simulation: "Simulation") -> None:
        """A core has no buffers or stack to outgrow."""


def build_sequencer(rtl: Rtl, stimulus: Stimulus, reset_cycles: int, idle_cycles: int) -> Design:
    driver = StepDriver(stimulus, idle_cycles)
    harness = Harness(rtl, stimulus.wiring, driver)
    writer = _Writer(harness, driver, stimulus)
    wires, first = {}, 0
    for signal in writer.driven:
        wires[signal], first = f"sidelab_driven[{first} +: {signal.bits}]", first + signal.bits
    writer.lines.append(f"assign driven = {joined([*writer.driven.values(), 'running'])};")
    body = "\n".join(f"    {line}" for line in [*writer.declarations, *writer.lines])
    verilog = harness.filled(
        _MODULES, wires, body=body, driven=first, phase=len(stimulus.phases).bit_length()
    )
    # A run stores its operation and its window by name, so the names enter the design's hash.
    verilog += f"// {[(program.name, program.phases) for program in stimulus.programs]!a}\n"
    reasons = {reason for _, reason in writer.stops}
    probes = Probes(
        TRIGGER,
        DONE,
        _PHASE if stimulus.phases else None,
        ALARM if "alarm" in stimulus.wiring.controls or steps.ALARM in reasons else None,
        (_TRAP,) if _BUS_ERROR in reasons else (),
    )
    design, architecture = (
        harness.design(verilog, probes, reset_cycles),
        Architecture(rising=(f"{HARNESS}.passed",)),
    )
    return replace(design, architecture=architecture, harness=(f"{HARNESS}.*",))


def _any(terms: Iterable[str]) -> str:
    """As a balanced tree, since a parser nests as deeply as a chain is long."""
    terms = list(terms) or ["1'b0"]
    while len(terms) > 1:
        terms = [f"({' | '.join(terms[first : first + 8])})" for first in range(0, len(terms), 8)]
    return terms[0]


def _vector(bits: Sequence[_Bit]) -> str:
    """Of bits that are listed lowest first."""
    parts = []
    for start, run in groupby(enumerate(bits), lambda at: at[1] and (at[1][0], at[1][1] - at[0])):
        places = [place for place, _ in run]
        parts.append(f"{start[0]}[{start[1] + places[0]} +: {len(places)}]" if start else f"{len(places)}'b0")
    return joined(parts)


def _selected(numbers: Sequence[tuple[str, int]], bits: int, rest: int) -> str:
    """The number whose condition holds, or else `rest`."""
    flips = (_any(when for when, number in numbers if (number ^ rest) >> bit & 1) for bit in range(bits))
    return f"{bits}'h{rest:x} ^ {joined(flips)}"


def _holds(wire: str, bits: int, check: Check) -> str:
    return f"(({wire} & {bits}'h{check.mask:x}) == {bits}'h{check.equals:x})"


class _Writer:
    """A token is a wire that is high in the cycle before the one in which the next step begins."""

    def __init__(self, harness: Harness, driver: StepDriver, stimulus: Stimulus) -> None:
        self.harness, self.driver, self.stimulus = harness, driver, stimulus
        self.declarations: list[str] = []
        self.lines: list[str] = []
        self._numbers = count()
        self._prefixes = {each: f"port{n}_" for n, each in enumerate(stimulus.interfaces.values())}
        #: The next value of each bit of `tokens`.
        self._following: list[str] = []
        #: The tokens that set the bits of `passed`, and the bit that the present step waits for.
        self._passes: list[str] = []
        self._reached = "applied"
        #: What ends an operation early, and why.
        self.stops: list[tuple[str, str]] = []
        #: For each interface: its beats, each with its flip-flop, its step, and whether it is the last.
        self._beats = defaultdict[Interface, list[tuple[str, Beat, Transfer, bool]]](list)
        #: Likewise the addresses that polls hold, even between their reads.
        self._polls = defaultdict[Interface, list[tuple[str, int]]](list)
        #: For each input, its levels with their conditions. A later one overrides an earlier.
        self._levels = defaultdict[Signal, list[tuple[str, Word]]](list)
        self._held = defaultdict[Signal, list[tuple[str, Word]]](list)
        #: Where each bit of each share of each output is kept, in the operation that is being written.
        self._kept: dict[tuple[Value, int, int], _Bit] = {}
        self.driven: dict[Signal, str] = {}
        for interface, words in stimulus.memories.items():
            self._memory(interface, words)
        in_memories, ends, results = self._kept, [], []
        for number, program in enumerate(stimulus.programs):
            self._kept = dict(in_memories)
            chosen = "1'b1"
            if len(stimulus.programs) > 1:
                bits = len(stimulus.programs).bit_length()
                chosen = self._wire(f"operands[{32 * driver.number_word} +: {bits}] == {number}")
            ends.append(self._program(program, self._wire(f"go & !applied & {chosen}")))
            results.append(f"({chosen} ? {self._results(program, number, ends[-1])} : 0)")
        for interface in stimulus.interfaces.values():
            if interface not in stimulus.memories:
                self._adapter(interface)
        self._outputs(ends, results)

    def _wire(self, value: str, bits: int = 1) -> str:
        name = f"w{next(self._numbers)}"
        self.declarations.append(f"wire [{bits - 1}:0] {name};")
        self.lines.append(f"assign {name} = {value};")
        return name

    def _register(self, following: str, bits: int = 1) -> str:
        """`following` is its next value, with `@` for its present one."""
        name = f"r{next(self._numbers)}"
        self.declarations.append(f"reg [{bits - 1}:0] {name} = 0;")
        self.lines.append(f"always @(posedge clock) {name} <= {following.replace('@', name)};")
        return name

    def _state(self, place: str) -> tuple[str, int]:
        """A bit of `tokens`, whose next value is still to be given."""
        self._following.append("")
        self.driver.places["tokens"].append(place)
        index = len(self._following) - 1
        return self._wire(f"tokens[{index}] & {self._reached}"), index

    def _pass(self, place: str, token: str) -> str:
        """Changes nothing, but shows a proof of a hang that no later step can act while this one waits."""
        self._reached = f"passed[{len(self._passes)}]"
        self._passes.append(token)
        self.driver.places["passed"].append(place)
        return token

    def _stop(self, place: str, condition: str, reason: str) -> None:
        self.stops.append((condition, reason))
        self.driver.places["stops"].append(place)

    def _program(self, program: Program, token: str) -> str:
        # By interface, its step in the background, and whether that has ended.
        pending: dict[Interface, tuple[str, str]] = {}
        marks = defaultdict[Signal, list[tuple[str, Word]]](list)
        self._pass("", token)
        for step in program.steps:
            if isinstance(step, Set):
                for signal, word in step.levels.items():
                    marks[signal].append((token, word))
            elif isinstance(step, Look):
                token = self._look(step, token)
            elif isinstance(step, Wait):
                token = self._pass(step.place, self._wait(step, token))
            elif isinstance(step, Transfer):
                if step.interface in pending:
                    token = self._after(token, *pending.pop(step.interface))
                end = self._transfer(step, token)
                if step.background:
                    pending[step.interface] = (
                        step.place,
                        self._wire(f"{end} | {self._register(f'@ | {end}')}"),
                    )
                else:
                    token = self._pass(step.place, end)
        for place, ended in pending.values():
            token = self._after(token, place, ended)
        for signal, own in marks.items():
            for (begins, word), ends in zip(own, [*(begins for begins, _ in own[1:]), "1'b0"], strict=True):
                self._levels[signal].append((self._register(f"(@ | {begins}) & !{ends}"), word))
        return token

    def _after(self, token: str, place: str, ended: str) -> str:
        state, index = self._state(place)
        self._following[index] = f"({token} | {state}) & !{ended}"
        return self._pass(place, self._wire(f"({token} | {state}) & {ended}"))

    def _hold(self, levels: Levels, active: str) -> None:
        for signal, word in levels.items():
            self._held[signal].append((active, word))

    def _wait(self, step: Wait, token: str) -> str:
        state, index = self._state(step.place)
        if not isinstance(step.until, int):
            signal, check = step.until
            over = _holds(self._output(signal), signal.bits, check)
        elif step.until == 1:
            over = "1'b1"
        else:
            counter = self._register(f"{state} ? @ + 1'b1 : 0", step.until.bit_length())
            over = f"({counter} == {step.until - 1})"
        self._following[index] = f"{token} | {state} & !{over}"
        self._hold(step.held, state)
        return self._wire(f"{state} & {over}")

    def _output(self, signal: Signal) -> str:
        return self._wire(self.harness.output(signal, "outputs"), signal.bits)

    def _look(self, step: Look, token: str) -> str:
        wire, bits, pieces = self._output(step.signal), step.signal.bits, step.beat.word.pieces
        if check := step.beat.check:
            self._stop(step.place, f"{token} & !{_holds(wire, bits, check)}", check.otherwise)
            return self._wire(f"{token} & {_holds(wire, bits, check)}")
        self._keep(pieces, self._register(f"{token} ? {wire} : @", bits), bits // len(pieces))
        return token

    def _keep(self, pieces: Sequence[Piece], register: str, lane_bits: int) -> None:
        for lane, (value, share, bits) in enumerate(pieces):
            for place, bit in enumerate(bits):
                if bit is not None:
                    self._kept[value, share, bit] = register, lane * lane_bits + place

    def _take(self, interface: Interface, word: Word, data: str, when: str) -> None:
        """Keeps a word that comes out."""
        taken = self._as_field(interface, word, data)
        register = self._register(f"{when} ? {taken} : @", word.span(interface.bits))
        self._keep(word.pieces, register, interface.bits)

    def _as_field(self, interface: Interface, word: Word, data: str) -> str:
        """Shares are joined for a field that has none."""
        return data if len(word.pieces) == interface.shares else self._unmasked(interface, data)

    def _unmasked(self, interface: Interface, data: str) -> str:
        lanes = (f"{data}[{lane * interface.bits} +: {interface.bits}]" for lane in range(interface.shares))
        return f"({' ^ '.join(lanes)})"

    def _transfer(self, step: Transfer, token: str) -> str:
        interface, prefix = step.interface, self._prefixes[step.interface]
        states, wrong = [], []
        for beat, following in zip(step.beats, [*step.beats[1:], None], strict=True):
            state, index = self._state(step.place)
            states.append(state)
            self._beats[interface].append((state, beat, step, following is None))
            ends, begins = self._wire(f"{state} & {prefix}finished & !{prefix}failed"), token
            if beat.word.pieces and not step.writing:
                self._take(interface, beat.word, f"{prefix}answer", ends)
            share = beat.word.lone_share
            pauses = interface.is_bus or (share and (following is None or following.word.lone_share != share))
            # A word that cannot be held back would be lost in a pause.
            pauses = (
                pauses
                and not interface.back_to_back
                and (interface.is_bus or step.writing or "ready" in interface.signals)
            )
            token = ends
            if check := beat.check:
                holds = _holds(self._unmasked(interface, f"{prefix}answer"), interface.bits, check)
                token, fails = self._wire(f"{ends} & {holds}"), self._wire(f"{ends} & !{holds}")
                if check.otherwise == steps.AGAIN:
                    again = self._pause(step, fails) if pauses else fails
                    begins = f"{begins} | {again}"
                    self._polls[interface] += [(again, beat.address)] if pauses else []
                else:
                    wrong.append((fails, check.otherwise))
            self._following[index] = f"{begins} | {state} & !{prefix}finished"
            token = self._pause(step, token) if pauses else token
        active = self._wire(_any(states))
        if buses.ERROR_SIGNALS & interface.signals.keys():
            self._stop(step.place, f"{active} & {prefix}finished & {prefix}failed", _BUS_ERROR)
        if wrong:
            self._stop(step.place, _any(fails for fails, _ in wrong), wrong[0][1])
        self._hold(step.held, active)
        self._hold(step.last, states[-1])
        return token

    def _pause(self, step: Transfer, token: str) -> str:
        state, index = self._state(step.place)
        self._following[index] = token
        return state

    def _source(self, word: Word, lane_bits: int, bits: int) -> str:
        if word.number is not None:
            return f"{bits}'h{word.number:x}"
        wires: list[_Bit] = []
        for value, share, own in word.pieces:
            first = 32 * self.driver.first_words[value, share]
            wires += [None if bit is None else ("operands", first + bit) for bit in own]
            wires += [None] * (lane_bits - len(own))
        return _vector((wires + [None] * bits)[:bits])

    def _gated(self, state: str, word: Word, interface: Interface) -> str:
        """No wider than its bits, since synthesis pays for every zero."""
        bits = word.span(interface.bits)
        return f"{{{{{bits}{{{state}}}}} & {self._source(word, interface.bits, bits)}}}"

    def _declare(self, interface: Interface) -> None:
        """A wire for each signal of the protocol, joined to the core's port if it has one."""
        protocol, prefix = interface.protocol, self._prefixes[interface]
        for name in protocol.signals:
            usual = interface.bits * interface.shares if name in protocol.data else protocol.widths.get(name)
            self.declarations.append(f"wire [{(interface.width(name) or usual or 1) - 1}:0] {prefix}{name};")
            parts, first = interface.signals.get(name, []), 0
            if name in protocol.outputs:
                wires = [self.harness.output(part, "outputs") for part in parts]
                self.lines.append(
                    f"assign {prefix}{name} = {joined(wires) if wires else protocol.outputs[name]};"
                )
                continue
            for part in parts:
                self.driven[part] = part.adapt(f"{prefix}{name}[{first} +: {part.bits}]")
                first += part.bits

    def _adapter(self, interface: Interface) -> None:
        protocol, prefix, beats = interface.protocol, self._prefixes[interface], self._beats[interface]
        self._declare(interface)
        bits, address_bits = (
            interface.bits * interface.shares,
            interface.address_bits if protocol.address else 1,
        )
        # An idle address may still select a word, which must be no share.
        of_shares = {beat.address for _, beat, _, _ in beats if beat.word.lone_share}
        idle = next(
            a for a in count(0, interface.bytes if protocol.byte_addresses else 1) if a not in of_shares
        )
        full = (1 << interface.bytes) - 1

        written = [(state, beat.word) for state, beat, step, _ in beats if step.writing]
        addresses = [(state, beat.address) for state, beat, _, _ in beats] + self._polls[interface]
        strobes = [(state, word.strobes or full) for state, word in written]
        size = (interface.bytes - 1).bit_length()
        sizes = [(state, (w.strobes.bit_count() - 1).bit_length()) for state, w in written if w.strobes]
        words = (self._gated(state, word, interface) for state, word in written)
        common = {
            "request": (1, _any(state for state, *_ in beats)),
            "writing": (1, _any(state for state, _ in written)),
            "final": (1, _any(state for state, _, _, is_last in beats if is_last)),
            "at": (address_bits, _selected(addresses, address_bits, idle % (1 << address_bits))),
            "word": (bits, _any(words)),
            "strobed": (interface.bytes, _selected(strobes, interface.bytes, full)),
            "size": (4, _selected(sizes, 4, size)),
            "answer": (bits, f"{prefix}{protocol.data[1]}" if protocol.data[1] else "0"),
        }
        for name, (width, value) in common.items():
            self.declarations.append(f"wire [{width - 1}:0] {prefix}{name};")
            self.lines.append(f"assign {prefix}{name} = {value};")
        self.declarations.append(f"wire {prefix}finished, {prefix}failed;")
        text = protocol.verilog
        if "a_user" in protocol.inputs:
            text += buses.WITH_INTEGRITY if interface.integrity else buses.WITHOUT_INTEGRITY
        usual = dict.fromkeys(protocol.address, "$at") | {protocol.data[0]: "$word"}
        for name in protocol.inputs:
            if not re.search(rf"\${name} = ", text):
                text += f"\n    assign ${name} = {usual.get(name, 0)};"
        names = {name: prefix + name for name in Template(text).get_identifiers()}
        constants = {
            "SIZE": size,
            "LATENCY": interface.latency,
            "BYTE_VALIDS": int(interface.width("valid") > 1),
        }
        self.lines += map(str.strip, Template(text).substitute(names | constants).strip().splitlines())

    def _memory(self, interface: Interface, words: Sequence[tuple[Word, bool]]) -> None:
        """A field's word is a register, and shows an input until the core writes it."""
        prefix, bits, terms = self._prefixes[interface], interface.bits * interface.shares, []
        self._declare(interface)
        writes = self._wire(f"running & {prefix}enable & {prefix}write")
        inputs, outputs = dict[int, Word](), dict[int, Word]()
        for address, (word, is_output) in enumerate(words):
            side = outputs if is_output else inputs
            side[len(side) if interface.in_place else address] = word
        for address in range(used := len(inputs.keys() | outputs.keys())):
            chosen = self._wire(f"running & {prefix}address == {address}")
            stored = self._source(inputs[address], interface.bits, bits) if address in inputs else ""
            if "write" in interface.signals:
                register = self._register(f"{chosen} & {writes} ? {prefix}write_data : @", bits)
                written = stored and self._register(f"@ | {chosen} & {writes}")
                stored = self._wire(f"{written} ? {register} : {stored}", bits) if stored else register
            if address in outputs:
                taken = self._wire(self._as_field(interface, outputs[address], stored), bits)
                self._keep(outputs[address].pieces, taken, interface.bits)
            terms.append(f"({chosen} ? {stored} : 0)")
        if interface.signals.keys() >= set(interface.protocol.data) and used >> interface.address_bits == 0:
            beyond, cell = f"{prefix}address >= {used}", f"{prefix}scratch[{prefix}address]"
            self.declarations.append(
                f"reg [{bits - 1}:0] {prefix}scratch [0:{(1 << interface.address_bits) - 1}];"
            )
            self.lines.append(
                f"always @(posedge clock) if ({writes} & {beyond}) {cell} <= {prefix}write_data;"
            )
            terms.append(f"(running & {beyond} ? {cell} : 0)")
        data = self._wire(_any(terms), bits)
        for stage in range(interface.latency):
            data = self._register(data if stage else f"{prefix}enable & {prefix}read ? {data} : @", bits)
        self.lines.append(f"assign {prefix}read_data = {data};")

    def _results(self, program: Program, number: int, end: str) -> str:
        wiring = self.stimulus.wiring
        for value in wiring.outputs:
            for share, parts in enumerate(wiring.slices[value]):
                wires = joined(self.harness.output(part, "outputs") for part in parts)
                piece = Piece(value, share, tuple(range(value.bits)))
                self._keep([piece], self._register(f"{end} ? {wires} : @", value.bits), 0)
        bits = [
            self._kept.get((value, share, bit))
            for value in program.outputs
            for share in range(value.shares)
            for bit in range(32 * value.words)
        ]
        if len(self.stimulus.programs) == 1:
            return _vector(bits or [None])
        padding: list[_Bit] = [None] * (32 * (self.driver.result_words - 1) - len(bits))
        return joined([*([_vector(bits + padding)] if bits + padding else []), f"32'd{number}"])

    def _level(self, signal: Signal, rest: int) -> str:
        level = f"{signal.bits}'h{rest:x}"
        for condition, word in self._levels[signal] + self._held[signal]:
            source = self._source(word, signal.bits // max(len(word.pieces), 1), signal.bits)
            level = self._wire(f"{condition} ? {source} : {level}", signal.bits)
        return level

    def _outputs(self, ends: Sequence[str], results: Sequence[str]) -> None:
        self.driven |= {signal: self._level(signal, rest) for signal, rest in self.stimulus.resting.items()}
        alarms = [self._output(signal) for signal in self.stimulus.wiring.controls.get("alarm", ())]
        stopping = self._wire(_any(condition for condition, _ in self.stops))
        trigger, phase = (self._level(signal, 0) for signal in (steps.TRIGGER_LEVEL, steps.PHASE_LEVEL))

        def stopped_by(wanted: str) -> str:
            return _any(f"stops[{n}]" for n, (_, reason) in enumerate(self.stops) if reason == wanted)

        conditions = [condition for condition, _ in self.stops] or ["1'b0"]
        self.declarations += [
            f"reg [{len(self._following) - 1}:0] tokens = 0;",
            f"reg [{len(self._passes) - 1}:0] passed = 0;",
            f"reg [{len(conditions) - 1}:0] stops = 0;",
        ]
        self.lines += [
            f"assign trigger = running & {trigger}, phase = {phase}, results = {_any(results)};",
            f"assign alarmed = seen | {stopped_by(steps.ALARM)}, trapped = {stopped_by(_BUS_ERROR)};",
            f"assign rejected = {stopped_by(steps.REJECTED)};",
            "always @(posedge clock) begin",
            f"    tokens <= {stopping} ? 0 : {joined(self._following)};",
            f"    passed <= passed | {joined(self._passes)};",
            f"    stops <= stops | {joined(conditions)};",
            f"    ended <= ended | {stopping} | {_any(ends)};",
            f"    seen <= seen | running & {_any(alarms)};",
            "end",
        ]
