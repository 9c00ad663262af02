"""LLVM IR for `void cycle(uint32_t *buffer)`, which takes every lane through one clock cycle."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise

from sidelab.lab.netlist.cells import OR
from sidelab.lab.netlist.graph import ONE, ZERO, Netlist, WritePort
from sidelab.lab.sim.codegen.carries import with_cheap_carries
from sidelab.lab.sim.codegen.counters import Sum
from sidelab.lab.sim.codegen.ir import ONES, ZEROS, Function, Instructions
from sidelab.lab.sim.codegen.memory_ports import WORK_PLANES, PortWriter
from sidelab.lab.sim.codegen.products import ProductTable
from sidelab.lab.sim.codegen.schedule import schedule
from sidelab.lab.sim.codegen.steps import (
    Count,
    Enter,
    Evaluate,
    Fetch,
    Hold,
    HoldCondition,
    Leave,
    Publish,
    Stage,
    Step,
    Test,
    Update,
    operands,
)
from sidelab.lab.sim.codegen.unit_calls import UnitWriter, with_units
from sidelab.lab.sim.codegen.units import Toggles, Unit
from sidelab.lab.sim.codegen.x86 import AssemblyFunction
from sidelab.lab.sim.groups import GROUP_BITS, by_group
from sidelab.lab.sim.layout import BufferLayout, MemoryPlace
from sidelab.lab.sim.observing import Sequences, most_toggles, with_observed_nets

#: LLVM's time grows faster than a function's length, and only values that leave one are stored.
STEPS_PER_FUNCTION = 400
#: `changed | (new ^ old)`
_NOTE_CHANGE = 0b1011_1110
#: `a & (b ^ c)`
_IF_DIFFERENT = 0b0010_1000
#: `a | ~b`
_OR_NOT = 0b1011


def generate(
    netlist: Netlist, lanes: int, counted: dict[int, int], shown: tuple[int, ...], instructions: Instructions
) -> tuple[str, BufferLayout]:
    """The module's text and its buffer's layout."""
    most = by_group(most_toggles(netlist, counted))
    layout = BufferLayout(lanes, 0, counter_bits=max(most, default=0).bit_length(), counter_groups=len(most))
    sequences = Sequences()
    if counted or shown:
        netlist, counted, sequences = with_observed_nets(netlist, counted, shown)
    generator = _Generator(netlist, layout, counted, instructions)
    return generator.module(sequences), generator.layout


class _Generator:
    def __init__(
        self, netlist: Netlist, layout: BufferLayout, counted: dict[int, int], instructions: Instructions
    ) -> None:
        netlist, counted = with_units(netlist, counted)
        self.counted, self.ternary = counted, instructions is Instructions.AVX512
        self.netlist = netlist = with_cheap_carries(netlist) if self.ternary else netlist
        self.assembled = instructions is not Instructions.PORTABLE
        limit = None if self.assembled else STEPS_PER_FUNCTION
        self.regions = [list(_cut(region, limit)) for region in schedule(netlist, set(counted))]
        reads = (port for memory in netlist.memories for port in memory.reads)
        #: A read port sleeps as a region does, so each has a flag after theirs. By the port's identity.
        self.read_flags = {id(port): flag for flag, port in enumerate(reads, len(self.regions))}
        self.layout = replace(layout, regions=len(self.regions) + len(self.read_flags))
        self.ports = PortWriter(self.layout, self.ternary)
        self.functions: list[Function] = []
        self.planes = -(-self.layout.regions // self.layout.plane_words)
        #: The plane of each net that has one for good, and of those that borrow one within a region.
        self.home: dict[int, int] = {}
        self.free: list[int] = []
        self.borrowed: set[int] = set()
        #: By flip-flop, for Hold; by published net; by the identity of a memory port.
        self.held: dict[int, int] = {}
        self.published: dict[int, int] = {}
        self.port_planes: dict[int, int] = {}
        self.fetched: dict[int, int] = {}
        #: For each region, the word in which each test leaves whether some lane does not hold.
        self.tests: dict[int, dict[HoldCondition, int]] = defaultdict(dict)
        self._find_users()
        self._place_state()
        self.units = UnitWriter(self.ports, netlist, self.home, self.allocate, self._count)

    def _count(self, f: Function, toggles: Toggles) -> None:
        total = Sum(f)
        for plane, weight, times in toggles:
            total.add(plane, weight * times)
        total.add_to(self.layout.counter_bits, self.counter_planes)

    def allocate(self, count: int = 1) -> int:
        self.planes += count
        return self.planes - count

    def function(self) -> Function:
        """A new function without branches."""
        kind = AssemblyFunction if self.assembled else Function
        self.functions.append(kind(f"part{len(self.functions)}", self.layout.lanes, self.ternary))
        return self.functions[-1]

    def _find_users(self) -> None:
        self.users: dict[int, set[int]] = defaultdict(set)
        self.last_part: dict[int, list[Step]] = {}
        self.memory_readers: dict[str, set[int]] = defaultdict(set)
        for region, parts in enumerate(self.regions):
            for part in parts:
                for step in part:
                    if isinstance(step, Fetch):
                        self.memory_readers[step.memory.name] |= {region, self.read_flags[id(step.port)]}
                    for net in operands(step, self.netlist):
                        self.users[net].add(region)
                        self.last_part[net] = part

    def _place_state(self) -> None:
        netlist, layout = self.netlist, self.layout
        layout.first_state = self.planes
        for net in netlist.state_nets():
            self.home[net] = self.allocate()
        layout.state_planes = self.planes - layout.first_state
        for net in (net for memory in netlist.memories for port in memory.writes for net in port.flips):
            if self.users[net]:
                self.home[net] = self.allocate()
                layout.flips.append(self.home[net])
        layout.inputs = {name: [self.home[net] for net in nets] for name, nets in netlist.inputs.items()}
        for flip_flop in netlist.flip_flops:
            planes = layout.registers.setdefault(flip_flop.register, [])
            planes += [-1] * (flip_flop.bit + 1 - len(planes))
            planes[flip_flop.bit] = self.home[flip_flop.q]
        self.work = self.allocate(WORK_PLANES)
        self.counter_planes = self.allocate(GROUP_BITS * layout.counter_groups)
        layout.counter_offset = self.allocate(GROUP_BITS * layout.counter_groups) * layout.plane_words

    def module(self, sequences: Sequences) -> str:
        parts = [
            [_Part(self, region, part).f.name for part in parts] for region, parts in enumerate(self.regions)
        ]
        updates = [self._late_updates(parts) for parts in self.regions]
        counters = self._count_sequences(sequences)
        writes = (port for memory in self.netlist.memories for port in memory.writes)
        flips = {id(port): self._note_flips(port) for port in writes if port.flips}
        spills = [f.allocate(self.planes) for f in self.functions if isinstance(f, AssemblyFunction)]
        self.allocate(max(spills, default=0))
        self._place_memories()
        cycle = Function("cycle", self.layout.lanes, self.ternary)
        awake = []
        for region, names in enumerate(parts):
            awake.append(cycle.is_raised(region))
            with cycle.when(awake[-1]):
                cycle.set_flag(region, 0)
                self._call_parts(cycle, region, names)
        for name in counters:
            cycle.call(name, "%base")
        for region, condition in enumerate(awake):
            for step in chain(*self.regions[region]):
                if isinstance(step, Stage) and isinstance(step.memory, Unit):
                    with cycle.when(condition):
                        self._write_memory(cycle, step, None)
        # The cells that the writes flip count in the next cycle, as flip-flops do.
        self._read_out_counter(cycle)
        for region, condition in enumerate(awake):
            with cycle.when(condition):
                for name in updates[region]:
                    cycle.call(name, "%base")
                for step in chain(*self.regions[region]):
                    if isinstance(step, Stage) and not isinstance(step.memory, Unit):
                        self._write_memory(cycle, step, flips.get(id(step.port)))
        self.layout.wires = {
            name: [self.published[net] for net in nets] for name, nets in self.netlist.wires.items()
        }
        vector, bits = cycle.vector, self.layout.lanes
        pternlog = f"declare {vector} @llvm.x86.avx512.pternlog.d.{bits}({vector}, {vector}, {vector}, i32)\n"
        declarations = pternlog if self.ternary else ""
        attributes = (
            f'attributes #0 = {{ "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}\n'
        )
        functions = [cycle, *self.functions, *self.ports.functions.values()]
        return "".join(function.text() for function in functions) + declarations + attributes

    def _call_parts(self, cycle: Function, region: int, names: list[str]) -> None:
        for word in self.tests[region].values():
            cycle.set_flag(word, 0)
        for name, part in zip(names, self.regions[region], strict=True):
            if part and not isinstance(part[0], Enter):
                cycle.call(name, "%base")
            match part and part[-1]:
                case Fetch(memory, port) as fetch:
                    with cycle.when(cycle.is_raised(flag := self.read_flags[id(port)])):
                        cycle.set_flag(flag, 0)
                        if isinstance(memory, Unit):
                            self.units.fetch(cycle, memory, port, self.port_planes[id(port)])
                        else:
                            self._call_port(cycle, self.ports.read(memory, len(port.address)), fetch)
                case Enter(guard):
                    skipped, words = cycle.label(), [self.tests[region][condition] for condition in guard]
                    cycle.unless(cycle.is_raised(*words), skipped)
                case Leave():
                    cycle.begin(skipped)

    def _place_memories(self) -> None:
        layout = self.layout
        layout.words = -(-self.planes * layout.plane_words // 16) * 16
        for memory in (m for m in self.netlist.memories if not isinstance(m, ProductTable | Unit)):
            place = layout.memories[memory.name] = MemoryPlace(layout.words, memory.depth, memory.width)
            layout.words = layout.table_offset(place, place.tables)

    def _call_port(self, f: Function, name: str, step: Fetch | Stage, planes: int | None = None) -> None:
        place = self.layout.memories.get(step.memory.name)
        rows = f.word(place.offset) if place else f.plane(self.counter_planes)
        f.call(name, f.plane(planes or self.port_planes[id(step.port)]), rows, f.plane(self.work))

    def _late_updates(self, parts: list[list[Step]]) -> list[str]:
        """Functions for the flip-flops that had to wait until every region had seen their old values."""
        names = []
        held = [step for part in parts for step in part if isinstance(step, Hold)]
        for start in range(0, len(held), STEPS_PER_FUNCTION):
            f = self.function()
            changes = _Changes(f)
            for q, _ in held[start : start + STEPS_PER_FUNCTION]:
                changes.replace(self.home[q], f.load(self.held[q]), self.users[q])
            changes.wake()
            names.append(f.name)
        return names

    def _count_sequences(self, sequences: Sequences) -> list[str]:
        """Functions that run in every cycle: a net can toggle twice in each, while its region sleeps."""
        names, listed = [], list(sequences.items())
        for start in range(0, len(listed), STEPS_PER_FUNCTION):
            toggles = Sum(f := self.function())
            for nets, weight in listed[start : start + STEPS_PER_FUNCTION]:
                previous = self.allocate()
                values = [f.load(previous), *(f.load(self.published[net]) for net in nets)]
                for pair in pairwise(values):
                    toggles.add(f.binary("xor", *pair), weight)
                f.store(values[-1], previous)
            toggles.add_to(self.layout.counter_bits, self.counter_planes)
            names.append(f.name)
        return names

    def _note_flips(self, port: WritePort) -> tuple[int, str]:
        """Planes for a read of the word that `port` replaces, and a function that compares the two."""
        f, enables = self.function(), list(dict.fromkeys(port.enables))
        data = self.port_planes[id(port)] + len(port.address)
        read, stored = self.allocate(len(port.address) + 1), self.allocate(len(port.data))
        changes, toggles = _Changes(f), Sum(f)
        for bit, net in enumerate(port.flips):
            enable = f.load(data + len(port.data) + enables.index(port.enables[bit]))
            flipped = f.gate(_IF_DIFFERENT, enable, f.load(stored + bit), f.load(data + bit))
            if weight := self.counted.get(net):
                toggles.add(flipped, weight)
            if users := self.users[net]:
                changes.replace(self.home[net], f.binary("xor", f.load(self.home[net]), flipped), users)
        changes.wake()
        toggles.add_to(self.layout.counter_bits, self.counter_planes)
        return read, f.name

    def _write_memory(self, cycle: Function, stage: Stage, flips: tuple[int, str] | None) -> None:
        port, first = stage.port, self.port_planes[id(stage.port)]
        enables, first_enable = list(dict.fromkeys(port.enables)), first + len(port.address) + len(port.data)
        active = cycle.union(cycle.load(first_enable + index) for index in range(len(enables)))
        with cycle.when(cycle.any(active)):
            if flips:
                read, compare = flips
                address = [cycle.load(first + bit) for bit in range(len(port.address))]
                for plane, value in enumerate([*address, active], read):
                    cycle.store(value, plane)
                self._call_port(cycle, self.ports.read(stage.memory, len(address)), stage, read)
                cycle.call(compare, "%base")
            if isinstance(stage.memory, Unit):
                self.units.store(cycle, stage.memory, port, first)
            else:
                enable_of_bit = tuple(map(enables.index, port.enables))
                self._call_port(
                    cycle, self.ports.write(stage.memory, len(port.address), enable_of_bit), stage
                )
            for region in sorted(self.memory_readers[stage.memory.name]):
                cycle.set_flag(region, 1)

    def _read_out_counter(self, cycle: Function) -> None:
        layout, bits = self.layout, self.layout.counter_bits
        for group in range(layout.counter_groups):
            first = self.counter_planes + GROUP_BITS * group
            counts = cycle.word(layout.counter_offset + group * layout.lanes)
            cycle.call(self.ports.transpose(bits, 32), cycle.plane(first), counts, "null")
            for bit in range(bits):
                cycle.store(ZEROS, first + bit)


def _cut(steps: list[Step], limit: int | None) -> Iterator[list[Step]]:
    """A function also ends at each call or branch."""
    part: list[Step] = []
    for step in steps:
        part.append(step)
        if isinstance(step, Fetch | Enter | Leave) or len(part) == limit:
            yield part
            part = []
    yield part


class _Changes:
    """Wakes the regions that use a plane when the plane changes."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.changed: dict[frozenset[int], str] = defaultdict(lambda: ZEROS)

    def replace(self, plane: int, value: str, users: Iterable[int]) -> None:
        f = self.function
        if users := frozenset(users):
            self.changed[users] = f.gate(_NOTE_CHANGE, self.changed[users], value, f.load(plane))
        f.store(value, plane)

    def wake(self) -> None:
        f = self.function
        for region in sorted({region for users in self.changed for region in users}):
            f.raise_flag(region, f.union(plane for users, plane in self.changed.items() if region in users))


class _Part:
    """Writes one function."""

    def __init__(self, generator: _Generator, region: int, steps: list[Step]) -> None:
        self.generator, self.region, self.steps = generator, region, steps
        self.f = generator.function()
        self.values = {ZERO: ZEROS, ONE: ONES}
        self.changes = _Changes(self.f)
        self.toggles = Sum(self.f)
        for step in steps:
            self._write(step)
        self.changes.wake()
        self.toggles.add_to(generator.layout.counter_bits, generator.counter_planes)
        for net in {net for step in steps for net in operands(step, generator.netlist)}:
            if net in generator.borrowed and generator.last_part[net] is steps:
                generator.free.append(generator.home[net])

    def _value(self, net: int) -> str:
        return self.values.get(net) or self.f.load(self.generator.home[net])

    def _write(self, step: Step) -> None:
        generator, f = self.generator, self.f
        match step:
            case Evaluate(net):
                self._evaluate(net)
            case Count(net):
                previous = generator.allocate()
                self._count(net, self._value(net), previous)
                f.store(self._value(net), previous)
            case Update(q, net):
                self.changes.replace(generator.home[q], self._value(net), generator.users[q])
            case Hold(q, net):
                generator.held[q] = generator.allocate()
                f.store(self._value(net), generator.held[q])
            case Publish(net):
                generator.published[net] = generator.allocate()
                f.store(self._value(net), generator.published[net])
            case Test(condition):
                word = generator.tests[self.region][condition] = generator.allocate() * f.elements
                moving = ZEROS
                for net, level in condition:
                    moving = f.gate(_OR_NOT if level else OR, moving, self._value(net))
                f.raise_flag(word, moving)
            case Fetch() | Stage():
                nets = operands(step, generator.netlist)
                first = generator.port_planes[id(step.port)] = generator.allocate(len(nets))
                woken = [generator.read_flags[id(step.port)]] if isinstance(step, Fetch) else []
                for plane, net in enumerate(nets, first):
                    self.changes.replace(plane, self._value(net), woken)
                if isinstance(step, Fetch):
                    generator.fetched.update((net, generator.allocate()) for net in step.port.data)
                if isinstance(step.memory, ProductTable) and step.memory.weight:
                    generator.allocate(len(step.port.address))  # for the earlier operands

    def _evaluate(self, net: int) -> None:
        generator, f = self.generator, self.f
        others = generator.users[net] - {self.region}
        if gate := generator.netlist.gates.get(net):
            value = self.values[net] = f.gate(gate.table, *map(self._value, gate.inputs))
        elif others or net in generator.counted:
            value = f.load(generator.fetched[net])
        else:
            generator.home[net] = generator.fetched[net]
            return
        if others or net in generator.counted:
            plane = generator.home[net] = generator.allocate()
            if net in generator.counted:
                self._count(net, value, plane)
            self.changes.replace(plane, value, others)
        elif generator.last_part[net] is not self.steps:
            generator.home[net] = generator.free.pop() if generator.free else generator.allocate()
            generator.borrowed.add(net)
            f.store(value, generator.home[net])

    def _count(self, net: int, value: str, previous: int) -> None:
        self.toggles.add(self.f.binary("xor", value, self.f.load(previous)), self.generator.counted[net])
