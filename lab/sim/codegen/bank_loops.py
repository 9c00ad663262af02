"""Machine code for a bank of flip-flops: it writes one word, and follows selects to the word that is read.

Where all lanes select alike, each node of a read's tree equals a stored word, so its toggles are the distance
between two such words. Otherwise a loop evaluates the tree bit by bit, for the last cycle too.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sidelab.lab.netlist.cells import MUX
from sidelab.lab.netlist.graph import ReadPort, WritePort
from sidelab.lab.sim.codegen.counters import Sum
from sidelab.lab.sim.codegen.ir import ONES, ZEROS, Function
from sidelab.lab.sim.codegen.units import Place, Unit, Weight

#: Flags that fit the narrowest plane.
_FLAGS_IN_PLANE = 16
_READ_POINTERS = ("%base", "%port", "%cells", "%copies", "%zeros", "%own")
_WRITE_POINTERS = ("%base", "%enable", "%data", "%cells", "%copies")


class Row(NamedTuple):
    #: The flip-flop of its lowest bit. The others follow that in the state.
    q: int
    enable: int
    #: Of each write multiplexer, and of each flip-flop.
    weights: tuple[Weight, Weight]


class Node(NamedTuple):
    """A word of gates: the OR of some earlier words, which a select may choose."""

    #: Its place in the port's address.
    select: int | None
    low: tuple[int, ...]
    high: tuple[int, ...]
    weight: Weight


class Tree(NamedTuple):
    """Its words are numbered through the rows and then the nodes."""

    rows: tuple[int, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]


@dataclass
class Bank(Unit):
    """Its write port has an enable for each row, and each read port has a tree's selects as its address."""

    rows: list[Row]
    trees: list[Tree]

    @property
    def counts(self) -> bool:
        return any(map(_counts, self.trees))

    @property
    def own_planes(self) -> int:
        return self._tree_planes(len(self.trees))

    def _tree_planes(self, index: int) -> int:
        """First come a word of zeros, and a copy of each row as it was before its last write.

        Then each tree has its last selects, and a flag for each of its rows that has been written since.
        """
        first = self.width * (1 + len(self.rows) if self.counts else 1)
        trees = zip(self.reads[:index], self.trees, strict=False)
        return first + sum(len(port.address) + -(-len(tree.rows) // _FLAGS_IN_PLANE) for port, tree in trees)

    def write_fetch(self, f: Function, place: Place, port: ReadPort, first: int) -> None:
        index, own = self.reads.index(port), place.own(self)
        tree = self.trees[index]
        lowest = tree.rows[0]
        cells = place.home(self.rows[lowest].q)
        leaves = tuple(
            (place.home(self.rows[row].q) - cells, self.width * (row - lowest)) for row in tree.rows
        )
        shape = self.width, len(port.address), leaves, tree.nodes, tree.outputs
        planes = first, cells, own + self.width * (1 + lowest), own, own + self._tree_planes(index)
        f.call(
            place.shared(_TreeWriter, place, *shape, pointers=_READ_POINTERS), "%base", *map(f.plane, planes)
        )

    def write_store(self, f: Function, place: Place, port: WritePort, first: int) -> None:
        own, enables = place.own(self), {net: n for n, net in enumerate(dict.fromkeys(port.enables))}
        flags = defaultdict(list)
        for index, (read, tree) in enumerate(zip(self.reads, self.trees, strict=True)):
            for leaf, number in enumerate(tree.rows if _counts(tree) else ()):
                flags[number].append((own + self._tree_planes(index) + len(read.address), leaf))
        for index, row in enumerate(self.rows):
            enable = first + self.width + enables[row.enable]
            with f.when(f.any(f.load(enable))):
                # A flip-flop holds its multiplexer's last output, so both toggle with a flip.
                weight = (row.weights[0] or 0) + place.delayed(row.weights[1] or 0)
                name = place.shared(
                    _write_row, place, self.width, weight, bool(flags[index]), pointers=_WRITE_POINTERS
                )
                planes = enable, first, place.home(row.q), own + self.width * (1 + index)
                f.call(name, "%base", *map(f.plane, planes))
                for plane, leaf in flags[index]:
                    _set(f, f.plane(plane), leaf, 1)


def _counts(tree: Tree) -> bool:
    return any(node.weight is not None for node in tree.nodes)


def _is_set(f: Function, flags: str, index: int) -> str:
    flag = f.value(f"load i8, ptr {f.value(f'getelementptr i8, ptr {flags}, i64 {index}')}")
    return f.value(f"icmp ne i8 {flag}, 0")


def _set(f: Function, flags: str, index: int, value: int) -> None:
    f.line(f"store i8 {value}, ptr {f.value(f'getelementptr i8, ptr {flags}, i64 {index}')}")


def _write_row(f: Function, place: Place, width: int, weight: int, copied: bool) -> None:
    enable, flips = f.load(0, "%enable"), Sum(f)
    for bit in range(width):
        old = f.load(bit, "%cells")
        flipped = f.binary("and", f.binary("xor", old, f.load(bit, "%data")), enable)
        f.store(f.binary("xor", old, flipped), bit, "%cells")
        if copied:
            f.store(old, bit, "%copies")
        if weight:
            flips.add(flipped)
    if weight:
        place.count(f, [(flips.settled(bit), weight, 1 << bit) for bit in range(width.bit_length())])


def _copy(f: Function, width: int) -> None:
    for bit in range(width):
        f.store(f.load(bit), bit, "%rows")


def _add_distances(f: Function, place: Place, width: int, bits: int, weight: int) -> None:
    """Counts the bits that differ in each pair of words, whose pointers go from `%rows` to `%work`."""
    start, end = (f.value(f"ptrtoint ptr {pointer} to i64") for pointer in ("%rows", "%work"))
    carried = [ZEROS] * bits
    with f.loop(f.value(f"sub i64 {end}, {start}"), 16, carried) as offset:  # type: ignore[arg-type]
        pair = f.value(f"getelementptr i8, ptr %rows, i64 {offset}")
        now, before = (_pointer(f, pair, index) for index in range(2))
        total = Sum(f)
        for bit, plane in enumerate(carried):
            total.add(plane, 1 << bit)
        for bit in range(width):
            total.add(f.binary("xor", f.load(bit, now), f.load(bit, before)))
        carried[:] = map(total.settled, range(bits))
    place.count(f, [(plane, weight, 1 << bit) for bit, plane in enumerate(carried)])


def _slot(f: Function, table: str, index: int | str) -> str:
    return f.value(f"getelementptr i64, ptr {table}, i64 {index}")


def _pointer(f: Function, table: str, index: int) -> str:
    return f.value(f"load ptr, ptr {_slot(f, table, index)}")


def _choose(f: Function, condition: str, chosen: str, otherwise: str) -> str:
    return f.value(f"select i1 {condition}, ptr {chosen}, ptr {otherwise}")


class _TreeWriter:
    """`leaves` are each row's first plane from `%cells`, and that of its copy from `%copies`."""

    def __init__(
        self,
        f: Function,
        place: Place,
        width: int,
        selects: int,
        leaves: tuple[tuple[int, int], ...],
        nodes: tuple[Node, ...],
        outputs: tuple[int, ...],
    ) -> None:
        self.f, self.place, self.width, self.nodes, self.leaves = f, place, width, nodes, leaves
        self.outputs = {word: selects + 1 + width * index for index, word in enumerate(outputs)}
        self.weights = Counter(node.weight for node in nodes if node.weight is not None)
        self.selects = [[f.load(index, "%port") for index in range(selects)]]
        self.lists = {weight: f.value(f"alloca i64, i32 {2 * n + 2}") for weight, n in self.weights.items()}
        self.earlier = f.value(f"alloca i64, i32 {len(leaves)}")
        #: Whether the lanes differ in a select, or an OR joins two stored words.
        self.mixed = "false"
        rows = [[f.plane(cells, "%cells") for cells, _ in leaves]]
        if self.weights:
            self.selects.append([f.load(index, "%own") for index in range(selects)])
            rows.append(self._earlier_rows(rows[0], f.plane(selects, "%own")))
            for index, plane in enumerate(self.selects[0]):
                f.store(plane, index, "%own")
            for index in range(-(-len(leaves) // _FLAGS_IN_PLANE)):
                f.store(ZEROS, selects + index, "%own")
        words = [self._follow(*pair) for pair in zip(rows, self.selects, strict=True)]
        ends = self._list_changes(words)
        f.unless(f.value(f"xor i1 {self.mixed}, true"), mixed := f.label())
        for weight, pairs in self.lists.items():
            with f.when(f.value(f"icmp ne ptr {pairs}, {ends[weight]}")):
                name = place.shared(_add_distances, place, width, self._bits(weight), weight)
                f.call(name, "%base", pairs, ends[weight])
        for word, first in self.outputs.items():
            f.call(place.shared(_copy, width), words[0][word], f.plane(first, "%port"), "null")
        f.line(f"ret void\n{mixed}:")
        self._evaluate()

    def _bits(self, weight: int) -> int:
        return (self.width * self.weights[weight]).bit_length()

    def _earlier_rows(self, rows: list[str], flags: str) -> list[str]:
        f, earlier = self.f, []
        for leaf, (row, (_, copy)) in enumerate(zip(rows, self.leaves, strict=True)):
            earlier.append(_choose(f, _is_set(f, flags, leaf), f.plane(copy, "%copies"), row))
            f.line(f"store ptr {earlier[-1]}, ptr {_slot(f, self.earlier, leaf)}")
        return earlier

    def _follow(self, rows: list[str], selects: list[str]) -> list[str]:
        """For each word of the tree, the stored one that it equals."""
        f, words, levels = self.f, list(rows), [self.f.any(plane) for plane in selects]

        def note_mixed(a: str, b: str, condition: str = "true") -> None:
            both = f.value(f"and i1 {f.value(f'and i1 {a}, {b}')}, {condition}")
            self.mixed = f.value(f"or i1 {self.mixed}, {both}")

        def union(operands: tuple[int, ...], condition: str) -> str:
            word = words[operands[0]] if operands else "%zeros"
            for other in operands[1:]:
                stored = [f.value(f"icmp ne ptr {each}, %zeros") for each in (word, words[other])]
                note_mixed(stored[0], stored[1], condition)
                word = _choose(f, stored[0], word, words[other])
            return word

        for level, plane in zip(levels, selects, strict=True):
            note_mixed(level, f.any(f.binary("xor", plane, ONES)))
        for select, low, high, _ in self.nodes:
            level = "true" if select is None else levels[select]
            chosen = union(high, level)
            if select is not None:
                chosen = _choose(f, level, chosen, union(low, f.value(f"xor i1 {level}, true")))
            words.append(chosen)
        return words

    def _list_changes(self, words: list[list[str]]) -> dict[int, str]:
        """Lists by weight the pairs of stored words between which a node changed. Returns the lists' ends."""
        f, ends = self.f, dict(self.lists)
        for word, (*_, weight) in enumerate(self.nodes, len(self.leaves)):
            if weight is not None:
                for index, each in enumerate(words):
                    f.line(f"store ptr {each[word]}, ptr {_slot(f, ends[weight], index)}")
                changed = f.value(f"icmp ne ptr {words[0][word]}, {words[1][word]}")
                ends[weight] = _slot(f, ends[weight], f.value(f"select i1 {changed}, i64 2, i64 0"))
        return ends

    def _evaluate(self) -> None:
        f = self.f
        carried = [ZEROS] * sum(map(self._bits, self.weights))
        with f.loop(self.width, carried=carried) as bit:
            cells, port, totals, planes = f.plane(bit, "%cells"), f.plane(bit, "%port"), {}, iter(carried)
            for weight in self.weights:
                totals[weight] = Sum(f)
                for place in range(self._bits(weight)):
                    totals[weight].add(next(planes), 1 << place)
            values: dict[int, list[str]] = {}

            def value(word: int, cycle: int) -> str:
                if word >= len(self.leaves):
                    return values[word][cycle]
                if cycle:
                    return f.load(0, f.plane(bit, _pointer(f, self.earlier, word)))
                return f.load(self.leaves[word][0], cells)

            for word, node in enumerate(self.nodes, len(self.leaves)):
                values[word] = [self._gate(node, cycle, value) for cycle in range(len(self.selects))]
                if node.weight is not None:
                    totals[node.weight].add(f.binary("xor", *values[word]))
            for word, first in self.outputs.items():
                f.store(value(word, 0), first, port)
            carried[:] = [
                total.settled(n) for weight, total in totals.items() for n in range(self._bits(weight))
            ]
        planes = iter(carried)
        if self.weights:
            self.place.count(
                f, [(next(planes), w, 1 << n) for w in self.weights for n in range(self._bits(w))]
            )

    def _gate(self, node: Node, cycle: int, value: Callable[[int, int], str]) -> str:
        f = self.f

        def union(words: Sequence[int], others: Sequence[int] = ()) -> str:
            return f.union(value(word, cycle) for word in words if word not in others)

        if node.select is None:
            return union(node.high)
        chosen = f.gate(
            MUX, union(node.low, node.high), union(node.high, node.low), self.selects[cycle][node.select]
        )
        return f.binary("or", union([word for word in node.low if word in node.high]), chosen)
