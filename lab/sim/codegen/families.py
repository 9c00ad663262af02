"""Sorts logic into families that are likely to change in the same cycles.

A family is the gates that depend on the same sources, where a source is a word of flip-flops, a read port,
or a word of gates under one control net. Sources only accumulate along a path, so families form no loop.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

_FEWEST_IN_WORD, _FEWEST_CONTROLLED = 8, 4
#: A larger set of sources counts as one new source.
_MOST_SOURCES = 12


def find_families(
    order: list[int],
    feeds: Mapping[int, tuple[int, ...]],
    words: Iterable[Iterable[int]],
    controls: Mapping[int, int],
    ports: Mapping[int, Hashable],
) -> dict[int, Hashable]:
    """The family of each node in `order`. Nodes with one value in `ports` are a family and a source."""
    sets = _SourceSets()
    sources: dict[int, int] = defaultdict(int)
    for number, word in enumerate(words):
        sources.update(dict.fromkeys(word, sets.single(("word", number))))
    families: dict[int, Hashable] = {}

    def add_plain(node: int) -> None:
        families[node] = sources[node] = sets.union(tuple([sources[source] for source in feeds[node]]))

    def add_source(key: Hashable, nodes: list[int]) -> None:
        families.update(dict.fromkeys(nodes, key))
        sources.update(dict.fromkeys(nodes, sets.single(key)))

    for depth, (steered, plain) in sorted(_by_depth(order, feeds, controls, ports).items()):
        alike: dict[tuple, list[int]] = defaultdict(list)
        for node in steered:
            if node in ports:
                add_source(("port", ports[node]), [node])
            else:
                alike[controls[node], depth, frozenset([sources[net] for net in feeds[node]])].append(node)
        others: dict[tuple, list[int]] = defaultdict(list)
        for key, nodes in alike.items():
            if len(nodes) >= _FEWEST_IN_WORD:
                add_source(key, nodes)
            else:
                others[key[:2]] += nodes
        for key, nodes in others.items():
            if len(nodes) >= _FEWEST_CONTROLLED:
                add_source(key, nodes)
            else:
                plain[:0] = nodes
        for node in plain:
            add_plain(node)
    return families


def _by_depth(
    order: list[int], feeds: Mapping[int, tuple[int, ...]], *steered: Mapping[int, object]
) -> dict[int, tuple[list[int], list[int]]]:
    """By the most steered nodes on a path to them: those that are steered themselves, and the others."""
    depths: dict[int, int] = defaultdict(int)
    special = set[int]().union(*steered)
    layers: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for node in order:
        depths[node] = max([depths[source] for source in feeds[node]], default=0) + (node in special)
        layers[depths[node]][node not in special].append(node)
    return layers


class _SourceSets:
    """Numbers sets of sources. 0 is the empty one."""

    def __init__(self) -> None:
        self._sets: list[frozenset[int]] = [frozenset()]
        self._numbers: dict[frozenset[int], int] = {frozenset(): 0}
        self._singles: dict[Hashable, int] = {}
        self._unions: dict[tuple[int, ...], int] = {}

    def single(self, key: Hashable) -> int:
        if key not in self._singles:
            self._singles[key] = self._number(frozenset({len(self._singles)}))
        return self._singles[key]

    def union(self, numbers: tuple[int, ...]) -> int:
        if numbers not in self._unions:
            whole = frozenset[int]().union(*(self._sets[number] for number in numbers))
            self._unions[numbers] = self._number(whole) if len(whole) <= _MOST_SOURCES else self.single(whole)
        return self._unions[numbers]

    def _number(self, sources: frozenset[int]) -> int:
        if sources not in self._numbers:
            self._numbers[sources] = len(self._sets)
            self._sets.append(sources)
        return self._numbers[sources]
