"""Whether a gadget is NI, SNI and PINI: which input shares it takes to simulate its probes.

Those are exactly the shares on which the probes' distribution over the fresh bits depends.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

from sidelab.lab.netlist.graph import Netlist, evaluation_order
from sidelab.lab.probing.enumeration import Enumerator
from sidelab.lab.probing.expressions import OPAQUE, Kind, Sharing
from sidelab.lab.probing.proofs import STEPS
from sidelab.lab.probing.reduction import Budget, Observed, TooLarge
from sidelab.lab.probing.unrolling import Unrolling

#: Gates and flip-flops, times cycles.
MAX_PROBES = 5000
#: The nodes that a probe sees.
_Probe = frozenset[int]
#: Fields, each with the index of a share.
_Shares = frozenset[tuple[str, int]]


class Composability(NamedTuple):
    """None: not decided within the budget."""

    order: int
    ni: bool | None
    sni: bool | None
    pini: bool | None


def check_composability(
    netlist: Netlist,
    unrolling: Unrolling,
    outputs: Sequence[Sequence[int]],
    glitches: bool,
    transitions: bool,
) -> Composability | None:
    """`outputs` has the nets of each share, which are read in the last cycle. None unless it is small."""
    hardware, order, physical = netlist.hardware, len(outputs) - 1, netlist.physical_nets()
    if hardware.memories or len(physical) > MAX_PROBES:
        return None
    if not (cycles := unrolling.count_cycles()) or len(physical) * cycles > MAX_PROBES:
        return None
    feeds = {net: gate.inputs for net, gate in hardware.gates.items() if glitches and not gate.in_harness}
    cones: dict[int, set[int]] = {}
    for net in evaluation_order(feeds, feeds):
        cones[net] = {seen for source in feeds[net] for seen in cones.get(source, (source,))}

    def probe(net: int, cycle: int) -> _Probe:
        times = (cycle - 1, cycle) if transitions else (cycle,)
        nodes = {unrolling.literal((seen, time)) >> 1 for seen in cones.get(net, (net,)) for time in times}
        return frozenset(nodes - {0})

    # An input that goes straight into a register can be probed too.
    ports = (ff.d for ff in hardware.flip_flops if ff.q in physical)
    nets = physical.union(ports, *(hardware.gates[net].inputs for net in physical & hardware.gates.keys()))
    internal = _largest(probe(net, cycle) for net in nets for cycle in range(cycles))
    external = [[probe(net, cycles - 1) for net in share] for share in outputs]
    if any(OPAQUE >> 1 in each for probes in (internal, *external) for each in probes):
        return None
    simulator = _Simulator(unrolling, internal)
    wires = _largest(each for share in external for each in share)

    def choose_wires(count: int) -> Iterator[tuple[Sequence[_Probe], Sequence[int]]]:
        return ((chosen, ()) for chosen in combinations(wires, count))

    def choose_indices(count: int) -> Iterator[tuple[Sequence[_Probe], Sequence[int]]]:
        for indices in combinations(range(order + 1), count):
            yield [each for index in indices for each in external[index]], indices

    def of_one_input(shares: _Shares, _: Sequence[int]) -> int:
        fields = [field for field, _ in shares]
        return max(map(fields.count, fields), default=0)

    def other_indices(shares: _Shares, indices: Sequence[int]) -> int:
        return len({index for _, index in shares}.difference(indices))

    # Outputs are among the internal probes, so NI needs no others.
    ni = simulator.check(order, lambda count: [] if count else [((), ())], of_one_input)
    if ni is False:
        return Composability(order, False, False, False)
    sni = simulator.check(order, choose_wires, of_one_input)
    return Composability(order, ni, sni, simulator.check(order, choose_indices, other_indices))


def _largest(probes: Iterable[_Probe]) -> list[_Probe]:
    """Those that no other contains."""
    kept: list[_Probe] = []
    for probe in sorted(set(probes), key=lambda probe: (-len(probe), sorted(probe))):
        if probe and not any(probe < other for other in kept):
            kept.append(probe)
    return kept


class _Simulator:
    """Finds the input shares that probes need."""

    def __init__(self, unrolling: Unrolling, internal: Sequence[_Probe]) -> None:
        self._expressions, self._internal = unrolling.expressions, internal
        self._enumerator, self._budget = Enumerator(), Budget(0)
        self._masks, self._needs = cache(self._find_masks), cache(self._find_shares)

    def check(
        self,
        order: int,
        choose_outputs: Callable[[int], Iterable[tuple[Sequence[_Probe], Sequence[int]]]],
        count_shares: Callable[[_Shares, Sequence[int]], int],
    ) -> bool | None:
        """Whether all choices of up to `order` probes need no more shares than they have internal probes."""
        self._budget = Budget(STEPS // 3)
        cases = (
            (inner, outer, indices)
            for total in range(1, order + 1)
            for count in range(total + 1)
            for outer, indices in choose_outputs(count)
            for inner in combinations(self._internal, total - count)
        )
        try:
            return all(
                count_shares(self._join([*inner, *outer]), indices) <= len(inner)
                for inner, outer, indices in cases
            )
        except TooLarge:
            return None

    def _join(self, probes: Sequence[_Probe]) -> _Shares:
        """Probes that have no fresh bit in common are simulated one by one."""
        self._budget.spend(4 * len(probes))
        parts: list[tuple[set[Sharing], _Probe]] = []
        for probe in probes:
            masks = self._masks(probe)
            met = [part for part in parts if part[0] & masks]
            parts = [part for part in parts if not part[0] & masks]
            parts.append((masks.union(*(each for each, _ in met)), probe.union(*(each for _, each in met))))
        return frozenset().union(*(self._needs(probe) for _, probe in parts))

    def _find_masks(self, probe: _Probe) -> set[Sharing]:
        return _masks_of(Observed(self._expressions, probe, self._budget))

    def _find_shares(self, probe: _Probe) -> _Shares:
        observed = Observed(self._expressions, probe, self._budget)
        while observed.simplify():
            pass
        return frozenset(
            (sharing.field, share)
            for part in observed.parts(_masks_of(observed))
            for sharing, share in self._enumerator.find_inputs(observed, *part, self._budget, by_share=True)
            if sharing.shares > 1 and share is not None
        )


def _masks_of(observed: Observed) -> set[Sharing]:
    return {sharing for sharing in observed.shares() if sharing.kind is Kind.RANDOM}
