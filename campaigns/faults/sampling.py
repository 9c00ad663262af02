"""How a sample is spread over storage and gates, and how the faults of one execution are related."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sidelab.lab.faults.models import Storage
from sidelab.lab.faults.sets import draw_different
from sidelab.lab.faults.space import FaultSpace, split

#: The kinds of place, in the order in which a scope lists them.
STORAGE, LOGIC, OUTPUT_CONE = KINDS = "storage", "logic", "output cone"
#: Faults take the kinds that there are in this turn. Gates far outnumber bits, and would crowd them out.
_TURNS = (STORAGE, LOGIC) * 7 + (OUTPUT_CONE,)
#: Sets take these in turn: any places in one cycle; any places in any cycles; and in one cycle, the same bit
#: of registers or wires that look like copies, or bits of one word. Uniform sets would seldom be either.
_TOGETHER, _APART, _COPIES, _ONE_WORD = _RELATIONS = range(4)


def kind_of(storage: Storage) -> str:
    return OUTPUT_CONE if storage.outputs_only else LOGIC if storage.nets else STORAGE


class Sampler:
    """It turns rows of large random numbers into faults. `lengths` has the cycles in each input's window."""

    def __init__(self, space: FaultSpace, lengths: np.ndarray) -> None:
        self.space, self.lengths = space, lengths
        kinds = np.array([KINDS.index(kind_of(each)) for each in space.storage])
        sizes = np.bincount(kinds, space.sizes, len(KINDS)).astype(np.int64)
        turns = [KINDS.index(kind) for kind in _TURNS if sizes[KINDS.index(kind)]]
        #: For each turn, the first of its places and their number.
        self._firsts, self._sizes = (np.cumsum(sizes) - sizes)[turns], sizes[turns]

    def draw_singles(self, indices: np.ndarray, draws: np.ndarray) -> np.ndarray:
        turns = indices % len(self._sizes)
        places = self._firsts[turns] + draws[:, 0] % self._sizes[turns]
        return self.space.injections(places, draws[:, 1] % self.space.moments)

    def draw_sets(self, indices: np.ndarray, draws: np.ndarray, span: int) -> np.ndarray:
        """A row of `draws` has three numbers, and one for each fault. A set lies within `span` cycles."""
        (moments, starts, leaders), members = draws[:, :3].T, draws[:, 3:]
        turns, relations = np.divmod(indices, len(_RELATIONS))
        turns, size = turns % len(self._sizes), members.shape[1]
        # A gate's companions may be stored bits.
        places = (self._firsts + self._sizes)[turns]
        places[places < size] = self.space.places
        inputs, _ = split(moments % self.space.moments, self.lengths)
        lengths = self.lengths[inputs]
        spans = np.where((relations == _APART) | (places < size), np.minimum(span, lengths), 1)
        cycles, chosen = np.divmod(draw_different(members, places * spans), places[:, None])
        cycles += ((np.cumsum(self.lengths) - self.lengths)[inputs] + starts % (lengths - spans + 1))[:, None]

        sizes = self.space.sizes
        which, offsets = split(self._firsts[turns] + leaders % self._sizes[turns], sizes)
        firsts, widths = np.cumsum(sizes) - sizes, self.space.word_sizes[which]
        rows = (relations == _ONE_WORD) & (widths >= size)
        words = (firsts[which] + offsets - offsets % widths)[rows, None]
        chosen[rows] = words + draw_different(members[rows], widths[rows])
        rows = relations == _COPIES
        for order, begins, counts in self._families:
            mine = rows & (counts[which] >= size)
            copies = order[begins[which[mine], None] + draw_different(members[mine], counts[which[mine]])]
            chosen[mine], rows = firsts[copies] + offsets[mine, None], rows & ~mine
        return self.space.injections(chosen, cycles)

    @cached_property
    def _families(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """First those of one shape and one name in different instances, and then all of one shape."""
        return list(self._group_alike())

    def _group_alike(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The storage by family, and for each one where its family begins there and how large it is."""
        for by_name in (True, False):
            families = defaultdict[object, list[int]](list)
            for number, each in enumerate(self.space.storage):
                name = each.name.rpartition(".")[2] if by_name else ""
                families[name, kind_of(each), each.bits, len(each.words)].append(number)
            order, sizes = np.concatenate(list(families.values())), list(map(len, families.values()))
            begins, counts = np.empty((2, len(order)), np.int64)
            begins[order], counts[order] = np.repeat(np.cumsum(sizes) - sizes, sizes), np.repeat(sizes, sizes)
            yield order, begins, counts
