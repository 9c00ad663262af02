"""The order in which one cycle is evaluated, in regions that are skipped while nothing changes for them."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from sidelab.lab.sim.netlist import Memory, Netlist, ReadPort, WritePort, depth_first


class Evaluate(NamedTuple):
    """Gives a net its value: a gate's output, or a bit that a read port has fetched."""

    net: int


class Count(NamedTuple):
    """Counts the toggles of an input or a flip-flop's output."""

    net: int


class Fetch(NamedTuple):
    memory: Memory
    port: ReadPort


class Stage(NamedTuple):
    """Gathers a write's operands. The write itself ends the cycle, after every read."""

    memory: Memory
    port: WritePort


class Publish(NamedTuple):
    """Leaves a readable wire's bit where the host finds it."""

    net: int


class Hold(NamedTuple):
    """Sets a flip-flop's next value aside, because its present one is still needed by a later region."""

    q: int
    net: int


class Update(NamedTuple):
    """Gives a flip-flop its next value in place, once its present one is no longer needed."""

    q: int
    net: int


Step = Evaluate | Count | Fetch | Stage | Publish | Hold | Update


@dataclass
class Region:
    block: str
    steps: list[Step] = field(default_factory=list)


def operands(step: Step, netlist: Netlist) -> tuple[int, ...]:
    match step:
        case Evaluate(net):
            return netlist.gates[net].inputs if net in netlist.gates else ()
        case Fetch(_, port):
            return (*port.address, port.enable)
        case Stage(_, write):
            return (*write.address, *write.data, *dict.fromkeys(write.enables))
    return (step.net,)


def net_blocks(netlist: Netlist) -> dict[int, str]:
    """The block of every net: its instance's if that is a block, or else the first that needs it."""
    blocks = {flip_flop.q: flip_flop.block for flip_flop in netlist.flip_flops}
    regions = schedule(netlist, set())
    names = {region.block for region in regions}
    for region in regions:
        for net in (step.net for step in region.steps if isinstance(step, Evaluate)):
            instance = netlist.gates[net].origin.instance.partition(".")[0] if net in netlist.gates else ""
            blocks[net] = instance if instance in names else region.block
    return blocks | {net: regions[0].block for nets in netlist.inputs.values() for net in nets}


def schedule(netlist: Netlist, counted: set[int]) -> list[Region]:
    """Regions in an order in which each comes after those that feed it."""
    return _Scheduler(netlist, counted).regions


class _Scheduler:
    def __init__(self, netlist: Netlist, counted: set[int]) -> None:
        self.netlist = netlist
        self.feeds = netlist.combinational_inputs()
        self.seen: set[int] = set()
        self.ports = {net: Fetch(m, port) for m in netlist.memories for port in m.reads for net in port.data}
        self.owner = {flip_flop.q: flip_flop.block for flip_flop in netlist.flip_flops}
        self.support = self._supports()
        self.regions: list[Region] = []
        for block, sinks in self._sinks_by_block(counted).items():
            self._add_block(block, sinks)
        self._place_updates()

    def _supports(self) -> dict[int, frozenset[str]]:
        """The blocks on whose state each net depends within a cycle."""
        support = defaultdict(frozenset, {q: frozenset({block}) for q, block in self.owner.items()})
        seen: set[int] = set()
        for net in (net for root in self.feeds for net in depth_first(root, self.feeds, seen)):
            own = {self.ports[net].memory.block} if net in self.ports else set()
            support[net] = frozenset(own).union(*(support[source] for source in self.feeds[net]))
        return support

    def _sinks_by_block(self, counted: set[int]) -> dict[str, list[Step]]:
        netlist = self.netlist
        sinks: dict[str, list[Step]] = defaultdict(list)
        for flip_flop in netlist.flip_flops:
            sinks[flip_flop.block] += [Count(flip_flop.q)] * (flip_flop.q in counted)
            sinks[flip_flop.block].append(Hold(flip_flop.q, flip_flop.d))
        for memory in netlist.memories:
            sinks[memory.block] += [Stage(memory, port) for port in memory.writes]
        # Whoever needs a shared gate first evaluates it, and that should be the busiest: the
        # processor, which is the block on which most of the others' inputs depend.
        influence = dict.fromkeys(sinks or ["top"], 0)
        for block, steps in sinks.items():
            for other in {b for step in steps for net in operands(step, netlist) for b in self.support[net]}:
                influence[other] += other != block
        ordered = {block: sinks[block] for block in sorted(influence, key=lambda b: (-influence[b], b))}
        rank = list(ordered)
        for net in dict.fromkeys(net for nets in netlist.wires.values() for net in nets):
            ordered[max(self.support[net], key=rank.index, default=rank[0])].append(Publish(net))
        ordered[rank[0]] += [Count(net) for nets in netlist.inputs.values() for net in nets if net in counted]
        return ordered

    def _add_block(self, block: str, sinks: list[Step]) -> None:
        roots = [net for sink in sinks for net in operands(sink, self.netlist)]
        if self.regions:
            # Decoding of other blocks' signals goes ahead, so that their activity does not wake this block.
            ahead, cone = Region(self.regions[-1].block), set(self.seen)
            for net in [net for root in roots for net in depth_first(root, self.feeds, cone)]:
                if block not in self.support[net]:
                    self._evaluate(ahead, net)
            self.regions += [ahead] * bool(ahead.steps)
        region = Region(block)
        for sink in sinks:
            for net in operands(sink, self.netlist):
                self._evaluate(region, net)
            region.steps.append(sink)
        self.regions.append(region)

    def _evaluate(self, region: Region, root: int) -> None:
        for net in depth_first(root, self.feeds, self.seen):
            if fetch := self.ports.get(net):
                region.steps += [fetch, *map(Evaluate, fetch.port.data)]
                self.seen.update(fetch.port.data)
            else:
                region.steps.append(Evaluate(net))

    def _place_updates(self) -> None:
        """Turns each Hold into an Update after the last use of the old value, where its region has that."""
        last_use: dict[int, tuple[int, int]] = {}
        for index, region in enumerate(self.regions):
            for position, step in enumerate(region.steps):
                last_use.update(dict.fromkeys(operands(step, self.netlist), (index, position)))
        for index, region in enumerate(self.regions):
            after: dict[int, list[Step]] = defaultdict(list)
            for position, step in enumerate(region.steps):
                here = (index, position)
                last = max(last_use.get(step.q, here), here) if isinstance(step, Hold) else here
                if isinstance(step, Hold) and last == here:
                    step = Update(*step)
                # An update that reads another flip-flop cannot move past that one's update.
                elif isinstance(step, Hold) and last[0] == index and step.net not in self.owner:
                    after[last[1]].append(Update(*step))
                    continue
                after[position].insert(0, step)
            region.steps = [step for position in sorted(after) for step in after[position]]
