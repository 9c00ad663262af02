"""The order in which one cycle is evaluated, in regions that are skipped while nothing changes for them."""

from collections import defaultdict

from sidelab.lab.netlist.graph import Netlist, depth_first, evaluation_order
from sidelab.lab.sim.codegen.guards import add_guards
from sidelab.lab.sim.codegen.products import ProductTable
from sidelab.lab.sim.codegen.steps import (
    Count,
    Enter,
    Evaluate,
    Fetch,
    Hold,
    Leave,
    Publish,
    Require,
    Stage,
    Step,
    Update,
    operands,
)
from sidelab.lab.sim.codegen.units import Unit

_FEW_CONSUMERS = 4


def schedule(netlist: Netlist, counted: set[int]) -> list[list[Step]]:
    """Regions in an order in which each comes after those that feed it."""
    regions = _Scheduler(netlist, counted).regions
    needed_later: set[int] = set()
    state = {flip_flop.q for flip_flop in netlist.flip_flops}
    for region in reversed(regions):
        # Logic that feeds only holding flip-flops can be left out, unless its toggles count.
        steps = region if counted else add_guards(netlist, region, needed_later)
        region[:] = _with_updates(netlist, steps, state, needed_later)
        needed_later.update(net for step in steps for net in operands(step, netlist))
    return regions


def _with_updates(netlist: Netlist, steps: list[Step], state: set[int], needed_later: set[int]) -> list[Step]:
    """Turns each Hold into an Update after the last use of the old value, if this region has that."""
    last_use = {net: position for position, step in enumerate(steps) for net in operands(step, netlist)}
    #: For each guarded position, its Enter and the position of its Leave.
    spans: dict[int, tuple[Enter, int]] = {}
    for position, step in enumerate(steps):
        if isinstance(step, Enter):
            leave = steps.index(Leave(), position)
            spans.update(dict.fromkeys(range(position, leave), (step, leave)))
    after: dict[int, list[Step]] = defaultdict(list)
    finally_guarded: dict[Enter, list[Step]] = defaultdict(list)
    for position, step in enumerate(steps):
        last = last_use.get(step.q, 0) if isinstance(step, Hold) else 0
        # An update that reads another flip-flop cannot move past that one's update.
        if not isinstance(step, Hold) or step.q in needed_later or (last > position and step.net in state):
            after[position].insert(0, step)
        elif last <= position:
            after[position].insert(0, Update(*step))
        elif spans.get(last) == spans.get(position):
            after[last].append(Update(*step))
        elif position in spans:
            finally_guarded[spans[position][0]].append(Update(*step))
        else:
            after[spans[last][1]].append(Update(*step))
    placed = [step for position in sorted(after) for step in after[position]]
    return placed + [
        step for enter, updates in finally_guarded.items() for step in (enter, *updates, Leave())
    ]


class _Scheduler:
    def __init__(self, netlist: Netlist, counted: set[int]) -> None:
        self.netlist = netlist
        self.feeds = netlist.combinational_inputs()
        self.seen: set[int] = set()
        self.ports = {net: Fetch(m, port) for m in netlist.memories for port in m.reads for net in port.data}
        self.support = self._supports()
        self.regions: list[list[Step]] = []
        self.early: set[int] = set()
        self.consumers: dict[int, list[int]] = defaultdict(list)
        for net, gate in netlist.gates.items():
            for source in gate.inputs:
                self.consumers[source].append(net)
        for block, sinks in self._sinks_by_block(counted).items():
            self._add_block(block, sinks)

    def _supports(self) -> dict[int, frozenset[str]]:
        """The blocks on whose state each net depends within a cycle."""
        support = defaultdict(frozenset, {ff.q: frozenset({ff.block}) for ff in self.netlist.flip_flops})
        support.update((net, frozenset({m.block})) for net, (m, _) in self.ports.items() if m.writes)
        for net in evaluation_order(self.feeds, self.feeds):
            support[net] = support[net].union(*(support[source] for source in self.feeds[net]))
        return support

    def _sinks_by_block(self, counted: set[int]) -> dict[str, list[Step]]:
        netlist = self.netlist
        sinks: dict[str, list[Step]] = defaultdict(list)
        for flip_flop in netlist.flip_flops:
            if flip_flop.q in counted:
                sinks[flip_flop.block].append(Count(flip_flop.q))
            if flip_flop.d != flip_flop.q:
                sinks[flip_flop.block].append(Hold(flip_flop.q, flip_flop.d))
        for memory in netlist.memories:
            sinks[memory.block] += [Stage(memory, port) for port in memory.writes]
        # Whoever needs a shared gate first evaluates it, and that should be the busiest: the
        # processor, which is the block on which most of the others' inputs depend.
        sinks |= {ff.block: [] for ff in netlist.flip_flops if ff.block not in sinks}
        influence = dict.fromkeys(sinks or ["top"], 0)
        for block, steps in sinks.items():
            for other in {b for step in steps for net in operands(step, netlist) for b in self.support[net]}:
                influence[other] += other != block
        ordered = {block: sinks[block] for block in sorted(influence, key=lambda b: (-influence[b], b))}
        rank = list(ordered)
        for net in dict.fromkeys(netlist.wire_nets()):
            ordered[max(self.support[net], key=rank.index, default=rank[0])].append(Publish(net))
        roots = [net for steps in ordered.values() for step in steps for net in operands(step, netlist)]
        read = set(evaluation_order(self.feeds, roots))
        # An array of adders counts its own toggles when it is fetched.
        arrays = [m.reads[0].data[0] for m in netlist.memories if isinstance(m, ProductTable) and m.weight]
        arrays += [p.data[0] for m in netlist.memories if isinstance(m, Unit) and m.counts for p in m.reads]
        for net in sorted(counted.intersection(self.feeds).union(arrays) - read):
            ordered[max(self.support[net], key=rank.index, default=rank[0])].append(Require(net))
        ordered[rank[0]] += [Count(net) for nets in netlist.inputs.values() for net in nets if net in counted]
        return ordered

    def _add_block(self, block: str, sinks: list[Step]) -> None:
        roots, seen = [net for sink in sinks for net in operands(sink, self.netlist)], set(self.seen)
        cone = [net for root in roots for net in depth_first(root, self.feeds, seen)]
        # Decoding of other blocks' signals goes ahead, so that their activity does not wake this block.
        if self.regions and (foreign := [net for net in cone if block not in self.support[net]]):
            ahead, wanted = list[Step](), set(foreign)
            for net in foreign:
                self._evaluate(ahead, net, wanted)
            self.regions.append(ahead)
        region, wanted = list[Step](), set(cone)
        for sink in sinks:
            for net in operands(sink, self.netlist):
                self._evaluate(region, net, wanted)
            region.append(sink)
        self.regions.append(region)

    def _evaluate(self, region: list[Step], root: int, wanted: set[int]) -> None:
        for net in depth_first(root, self.feeds, self.seen):
            if fetch := self.ports.get(net):
                region += [fetch, *map(Evaluate, fetch.port.data)]
                self.seen.update(fetch.port.data)
            elif net not in self.early:
                self._evaluate_gate(region, net, wanted)

    def _evaluate_gate(self, region: list[Step], first: int, wanted: set[int]) -> None:
        """Also takes each gate that is then ready and lets a value go, while that is still in a register."""
        pending = [first]
        while pending:
            region.append(Evaluate(net := pending.pop()))
            for source in (net, *self.feeds[net]):
                if source not in self.feeds or len(self.consumers[source]) > _FEW_CONSUMERS:
                    continue
                waiting = [gate for gate in self.consumers[source] if gate not in self.seen]
                if len(waiting) == 1 and (gate := waiting[0]) in wanted:
                    inputs = self.feeds[gate]
                    if all((i in self.seen and i not in pending) or i not in self.feeds for i in inputs):
                        self.seen.add(gate)
                        self.early.add(gate)
                        pending.append(gate)
