"""Arrays that hardware would not put in a RAM: a few words are registers, and a small table is logic."""

from functools import cache

from sidelab.lab.netlist.cells import AND, BUFFER, MUX, NOT, GateWriter
from sidelab.lab.netlist.graph import ONE, ZERO, FlipFlop, Memory

MAX_REGISTER_WORDS, MAX_TABLE_WORDS = 16, 256


def is_small(memory: Memory) -> bool:
    if not memory.writes:
        return memory.depth <= MAX_TABLE_WORDS
    if len({port.clocking for port in memory.writes}) > 1:
        return False
    # Words that are only written at fixed addresses, as in a shift register, are registers too.
    return memory.depth <= MAX_REGISTER_WORDS or all(
        max(port.address, default=0) <= ONE for port in memory.writes
    )


class SmallMemory:
    """Adds a memory to a netlist as flip-flops and gates. Other addresses than its own read zero."""

    def __init__(self, memory: Memory, writer: GateWriter, lowest: int) -> None:
        """`lowest` is the index by which the design knows the first word."""
        self._memory, self._writer = memory, writer
        self._gate = cache(writer.gate)
        self._words = [self._add_word(row, f"{memory.name}[{lowest + row}]") for row in range(memory.depth)]
        for port in memory.reads:
            word = self._read(port.address, 0)
            for net, output in zip(word, port.data, strict=True):
                writer.gate(BUFFER, net, output=output)

    def _add_word(self, row: int, name: str) -> list[int]:
        memory, netlist = self._memory, self._writer.netlist
        word = [memory.initial[row] >> bit & 1 for bit in range(memory.width)]
        ports = [(port, self._equals(port.address, memory.first + row)) for port in memory.writes]
        ports = [(port, addressed) for port, addressed in ports if addressed != ZERO]
        for bit, initial in enumerate(word if ports else ()):
            q = d = word[bit] = netlist.add_nets(1)[0]
            for port, addressed in ports:
                d = self._mux(d, port.data[bit], self._and(addressed, port.enables[bit]))
            source, clocking = self._writer.origin.source, memory.writes[0].clocking
            netlist.flip_flops.append(FlipFlop(name, bit, q, d, initial, memory.block, source, clocking))
            netlist.labels[q] = name
        if ports:
            netlist.declared[name] = tuple(word)
        return word

    def _equals(self, address: tuple[int, ...], value: int) -> int:
        if value >> len(address):
            return ZERO
        result = ONE
        # From the highest bit, so that neighbouring words share most gates.
        for place, net in reversed(list(enumerate(address))):
            result = self._and(result, net if value >> place & 1 else self._mux(ONE, ZERO, net))
            if result == ZERO:
                break
        return result

    def _read(self, address: tuple[int, ...], base: int) -> list[int]:
        """The word at `base` plus `address`."""
        memory = self._memory
        if not -(1 << len(address)) < base - memory.first < memory.depth:
            return [ZERO] * memory.width
        if not address:
            return self._words[base - memory.first]
        lower, select, upper_base = address[:-1], address[-1], base + (1 << len(address) - 1)
        if select <= ONE:
            return self._read(lower, upper_base if select else base)
        pairs = zip(self._read(lower, base), self._read(lower, upper_base), strict=True)
        return [self._mux(low, high, select) for low, high in pairs]

    def _and(self, a: int, b: int) -> int:
        return self._mux(ZERO, a, b) if min(a, b) <= ONE else self._gate(AND, a, b)

    def _mux(self, low: int, high: int, select: int) -> int:
        if select <= ONE or low == high:
            return high if select == ONE else low
        if max(low, high) <= ONE:
            return select if high else self._gate(NOT, select)
        return self._gate(MUX, low, high, select)
