"""Gives regions and ports their flags, and decides who raises which."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sidelab.lab.sim.codegen.segments import Flags
from sidelab.lab.sim.codegen.steps import ALWAYS, Fetch, Level, Region, Stage, Update

#: The buffer's first word asks for every flag to be raised.
WAKE_ALL = 0
_WORD_BITS = 31
#: Roughly, in instructions: a step, one that counts, a port, and finding out whether a plane is zero.
_STEP, _COUNTED_STEP, _PORT, _TEST = 3, 9, 400, 5
#: Nets are compared with their old values if that costs at most this part of what they would wake.
_WORTH_COMPARING = 1 / 3


class Flag(NamedTuple):
    word: int
    bit: int
    #: The index of the region that it wakes.
    region: int


class Wakes(NamedTuple):
    """What a region raises: each time, and for each of some sets of its nets if any has changed."""

    always: Flags
    if_changed: list[tuple[list[int], Flags]]


class Waking:
    def __init__(self, regions: list[Region], counted: Mapping[int, int], most_steps: int) -> None:
        self.regions, self.counted = regions, counted
        #: The flags that each word has.
        self.words = [1]
        #: The regions of each segment, by its word.
        self.segments: dict[int, list[int]] = {}
        #: Of each region: the flag that wakes it under each level, and under none.
        self.flags: list[dict[Level | None, Flag]] = []
        #: Of each region: `Entry.owed` and `Entry.retry`.
        self.waiting: list[tuple[int, int]] = []
        #: The word of each read port, by its identity, and of each memory's writes, by its name.
        self.ports: dict[int | str, int] = {}
        self.users: dict[int, list[Flag]] = defaultdict(list)
        self._costs = [sum(map(self._cost, region.steps)) for region in regions]
        room = word = 0
        for index, region in enumerate(regions):
            levels = [None, *region.levels]
            # The nets of an update's guard are among its inputs, so it owes nothing.
            waits = region.guard != ALWAYS and not region.updates
            if len(region.steps) > room or self.words[word].bit_length() + len(levels) + 2 > _WORD_BITS:
                word, room = self._add_word(0), most_steps
            first = self.words[word].bit_length()
            owed, retry, first = (1 << first, 2 << first, first + 2) if waits else (0, 0, first)
            self.waiting.append((owed, retry))
            self.flags.append({level: Flag(word, 1 << n, index) for n, level in enumerate(levels, first)})
            self.words[word] |= retry | (1 << len(levels)) - 1 << first
            for net in region.tested if waits else ():
                self.users[net].append(Flag(word, retry, index))
            self.segments.setdefault(word, []).append(index)
            room -= len(region.steps)
            for net, level in region.inputs.items():
                self.users[net].append(self.flags[index][level])
            for step in region.steps:
                if isinstance(step, Fetch):
                    self.ports[id(step.port)], room = self._add_word(1), 0
                elif isinstance(step, Stage) and step.memory.name not in self.ports:
                    self.ports[step.memory.name] = self._add_word(1)

    def _add_word(self, bits: int) -> int:
        self.words.append(bits)
        return len(self.words) - 1

    def _cost(self, step: object) -> int:
        if isinstance(step, Fetch | Stage):
            return _PORT
        if isinstance(step, Update):
            return _TEST + _COUNTED_STEP * bool(step.weight_now or step.weight_next)
        return _COUNTED_STEP if step in self.counted else _STEP

    def by_users(self, nets: Iterable[int]) -> dict[tuple[Flag, ...], list[int]]:
        alike: dict[tuple[Flag, ...], list[int]] = defaultdict(list)
        for net in nets:
            if net in self.users:
                alike[tuple(self.users[net])].append(net)
        return alike

    def wakes(self, index: int) -> Wakes:
        region = self.regions[index]
        steps, always = region.steps, set[Flag]()
        # Flip-flops are always compared, which is what lets a design come to rest.
        written = (s.q if isinstance(s, Update) else s for s in steps if isinstance(s, int | Update))
        alike = self.by_users(written)
        for users, nets in () if region.updates else alike.items():
            others = (flag.region for flag in users if self.regions[flag.region].family != region.family)
            cost = _TEST + sum(1 if net in self.counted else 2 for net in nets)
            if cost > _WORTH_COMPARING * sum(self._costs[other] for other in others):
                always.update(users)
        compared: dict[frozenset[Flag], list[int]] = defaultdict(list)
        for users, nets in alike.items():
            if rest := frozenset(users) - always:
                compared[rest] += nets
        raised = by_word(always)
        for step in steps:
            if isinstance(step, Fetch | Stage):
                raised[self.ports[id(step.port) if isinstance(step, Fetch) else step.memory.name]] = 1
        return Wakes(raised, [(nets, by_word(users)) for users, nets in compared.items()])


def by_word(flags: Iterable[Flag]) -> dict[int, int]:
    words: dict[int, int] = defaultdict(int)
    for flag in sorted(flags):
        words[flag.word] |= flag.bit
    return words
