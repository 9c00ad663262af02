"""A bounded search around a reading, for the scalar that takes a public point to a public result.

An edit changes the scalar by a fixed amount, times a power of two for the bits that later edits add or
remove. So the edits of the upper bits and those of the lower bits are summed apart, each in the order of
their likelihood, and met in the middle: n group operations on each side cover n² candidates.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, groupby, islice, zip_longest
from math import isqrt
from typing import Any, NamedTuple, Protocol

import numpy as np

from sidelab.analysis.spa.reading import Reading

DEFAULT_CANDIDATES = 1 << 24
MAX_CANDIDATES = 1 << 44
#: Each edit costs a scalar multiplication, so only the likeliest are used.
_EDITS, _CHANGES = 96, 24
#: So many sums at most are formed together.
_BATCH = 256
_HALVINGS = 16
_TURNED = str.maketrans("01", "10")
#: In nats: how much rarer a lost or extra operation is than a misread one, inside the loop and at its ends.
_SLIP_COST, _REGULAR_SLIP_COST, _EDGE_COST = 1.5, 12.0, 1.0


class Group(Protocol):
    @property
    def order(self) -> int: ...
    def add(self, first: Any, second: Any) -> Any: ...
    def multiply(self, scalar: int, point: Any) -> Any: ...
    def multiply_fixed(self, scalar: int, point: Any) -> Any: ...
    def add_all(self, firsts: Sequence[Any], seconds: Sequence[Any]) -> list[Any]: ...


@dataclass(frozen=True)
class Challenge:
    """The public values: `result` is the secret multiple of `point`."""

    group: Group
    point: Any
    result: Any
    #: The scalar that bits stand for, where they are not its binary digits.
    spelling: Callable[[str], int] | None = None

    def scalar(self, bits: str) -> int:
        return (self.spelling(bits) if self.spelling else int(bits or "0", 2)) % self.group.order

    def accepts(self, scalar: int) -> bool:
        return bool(self.group.multiply(scalar, self.point) == self.result)


class Edit(NamedTuple):
    """Replaces bits[first:end]. Its `cost` is the log-odds against it."""

    first: int
    end: int
    replacement: str
    cost: float

    @property
    def growth(self) -> int:
        return len(self.replacement) - (self.end - self.first)


class Found(NamedTuple):
    scalar: int | None
    candidates: int
    #: What turns the reading into the scalar's bits.
    edits: tuple[Edit, ...] = ()


def search(reading: Reading, challenge: Challenge, candidates: int = DEFAULT_CANDIDATES) -> Found:
    """Tries at most `candidates` scalars, the likeliest first: wrong, lost and extra bits, and both ends."""
    bits = reading.bits
    if not bits or candidates < 1:
        return Found(None, 0)
    # Without a sum to split, each candidate costs a whole multiplication.
    one_by_one = 1 + isqrt(candidates) // 16 if challenge.spelling else 1
    likely = likely_edits(reading) if candidates > 1 else []
    for count, edits in enumerate(islice(_choices(likely), one_by_one), 1):
        if challenge.accepts(scalar := challenge.scalar(edited(bits, edits))):
            return Found(scalar, count, edits)
    if challenge.spelling or not likely:
        return Found(None, one_by_one)
    sums = _Sums(bits, challenge)
    upper_edits, lower_edits = _halves(likely, candidates)
    seen: tuple[dict[Any, tuple[Edit, ...]], ...] = ({}, {})
    counts = [0, 0]
    for choices in zip_longest(sums.of(_choices(upper_edits), 0), sums.of(_choices(lower_edits), 1)):
        for side, choice in enumerate(choices):
            if choice is None:
                continue
            if (counts[side] + 1) * counts[1 - side] > candidates:
                return Found(None, counts[0] * counts[1])
            counts[side] += 1
            edits, point = choice
            seen[side].setdefault(point, edits)
            if point in seen[1 - side]:
                chosen = seen[0][point] + seen[1][point]
                if challenge.accepts(scalar := challenge.scalar(edited(bits, chosen))):
                    return Found(scalar, counts[0] * counts[1], chosen)
    return Found(None, counts[0] * counts[1])


def edited(bits: str, edits: Sequence[Edit]) -> str:
    for edit in sorted(edits, reverse=True):
        bits = bits[: edit.first] + edit.replacement + bits[edit.end :]
    return bits


def likely_edits(reading: Reading) -> list[Edit]:
    bits, count = reading.bits, len(reading.bits)
    slip = _REGULAR_SLIP_COST if reading.regular else _SLIP_COST
    costs: dict[tuple[int, int, str], float] = {}

    def offer(first: int, end: int, replacement: str, cost: float) -> None:
        if 0 <= first <= end <= count:
            costs[first, end, replacement] = min(cost, costs.get((first, end, replacement), cost))

    # Operations at the ends of a loop are unlike the others, and a trace may start late or stop early.
    start = 0 if reading.regular else 1
    for length in (1, 2):
        cost = _EDGE_COST * length
        offer(start, start + length, "", cost)
        offer(count - length, count, "", cost)
        for value in range(1 << length):
            offer(start, start, f"{value:0{length}b}", cost * length)
            offer(count, count, f"{value:0{length}b}", cost * length)
    for length in range(3, 7):
        offer(start, start, "0" * length, _EDGE_COST * 2 * length)
        offer(count, count, "0" * length, _EDGE_COST * 2 * length)
    for length in range(3, 13):
        offer(count - length, count, "", _EDGE_COST * (2 + length / 2))
    odds = reading.log_odds.copy()
    for edge in {min(start, count - 1), count - 1}:
        odds[edge] = min(odds[edge], 2 * _EDGE_COST)
    doubtful = np.argsort(odds, kind="stable")[:_EDITS].tolist()
    if reading.of_changes:
        # A misread change turns the bits up to the next one, or to the end.
        turned, odds = bits.translate(_TURNED), np.append(odds, 0)
        for first, end in combinations(sorted([*doubtful[:_CHANGES], count]), 2):
            offer(first, end, turned[first:end], float(odds[first] + odds[end]))
    for index in [] if reading.of_changes else doubtful:
        cost = float(odds[index])
        offer(index, index + 1, "10"[int(bits[index])], cost)
        offer(index, index + 1, "", cost + slip)
        # An addition that was seen one doubling early or late is one mistake, not two.
        if not reading.regular and bits[index : index + 2] in ("01", "10"):
            offer(index, index + 2, bits[index : index + 2][::-1], max(cost, float(odds[index + 1])))
        for place in (index, index + 1):
            offer(place, place, "0", cost + slip)
            offer(place, place, "1", cost + 2 * slip)
    # Inside a run of equal bits, it is all one where a bit is added or removed.
    distinct: dict[str, Edit] = {}
    for edit in sorted((Edit(*key, cost) for key, cost in costs.items()), key=lambda edit: edit.cost):
        distinct.setdefault(edited(bits, [edit]), edit)
    return list(distinct.values())[:_EDITS]


def _halves(edits: list[Edit], candidates: int) -> tuple[list[Edit], list[Edit]]:
    """Cuts the edits at a bit that leaves about equal doubt on both sides."""
    ordered = sorted(edits)
    costs = np.array([edit.cost for edit in ordered])
    doubt = np.cumsum(1 / (1 + costs) ** 2)
    middle = int(np.searchsorted(doubt, doubt[-1] / 2)) + 1
    # Were one side to run out of choices, the other would need a sum for nearly every candidate.
    places = sorted({edit.first for edit in ordered})
    fewest = min(candidates.bit_length() // 2, len(places) // 2)
    if fewest:
        firsts = [edit.first for edit in ordered]
        least, most = (firsts.index(places[at]) for at in (fewest, -fewest))
        middle = min(max(middle, least), most)
    return ordered[:middle], ordered[middle:]


def _choices(edits: list[Edit]) -> Iterator[tuple[Edit, ...]]:
    """The sets of edits that do not overlap, by rising cost, each in the order of the bits."""
    edits = sorted(edits, key=lambda edit: edit.cost)

    @cache
    def clashes(index: int) -> set[int]:
        pairs = (sorted((edit, edits[index])) for edit in edits[:index])
        return {other for other, (a, b) in enumerate(pairs) if a.end > b.first or a[:2] == b[:2]}

    yield ()
    heap: list[tuple[float, tuple[int, ...]]] = [(edits[0].cost, (0,))] if edits else []
    while heap:
        cost, chosen = heapq.heappop(heap)
        # Only sets without an overlap are extended, so the last edit decides.
        if valid := clashes(chosen[-1]).isdisjoint(chosen):
            yield tuple(sorted(map(edits.__getitem__, chosen)))
        if (following := chosen[-1] + 1) < len(edits):
            extra = edits[following].cost
            heapq.heappush(heap, (cost + extra - edits[chosen[-1]].cost, (*chosen[:-1], following)))
            if valid:
                heapq.heappush(heap, (cost + extra, (*chosen, following)))


class _Sums:
    """Both sides of: Σ upper edits = (result − reading − Σ lower edits) / 2^(growth of the lower ones)."""

    def __init__(self, bits: str, challenge: Challenge) -> None:
        self.bits, self.group, self.point = bits, challenge.group, challenge.point
        missing = self.group.add(challenge.result, self._multiple(-int(bits, 2), 0))
        self.remainders = {0: missing}
        self.terms: dict[tuple[Edit, int, int], Any] = {}

    def of(self, choices: Iterator[tuple[Edit, ...]], side: int) -> Iterator[tuple[tuple[Edit, ...], Any]]:
        """Each choice of upper (0) or lower (1) edits with its point: an earlier sum and one more term."""
        known: dict[tuple[Edit, ...], tuple[Any, int]] = {(): (None, 0)}
        size = _BATCH // 16
        while batch := list(islice(choices, size)):
            outwards = batch if side else [edits[::-1] for edits in batch]
            self._extend(known, outwards, side)
            points, shifts = zip(*map(known.__getitem__, outwards), strict=True)
            summed = self.group.add_all(points, list(map(self._remainder, shifts))) if side else points
            yield from zip(batch, summed, strict=True)
            size = min(2 * size, _BATCH)

    def _extend(
        self, known: dict[tuple[Edit, ...], tuple[Any, int]], wanted: list[tuple[Edit, ...]], side: int
    ) -> None:
        """Enters the sum and the shift of each sequence of edits, which runs from the cut outwards."""
        for _, alike in groupby(sorted((each for each in wanted if each not in known), key=len), len):
            missing = list(alike)
            self._extend(known, parents := [edits[:-1] for edits in missing], side)
            points, before = zip(*map(known.__getitem__, parents), strict=True)
            terms, shifts = [], []
            for edits, shift in zip(missing, before, strict=True):
                edit = edits[-1]
                shifts.append(shift - edit.growth if side else shift + edit.growth)
                terms.append(self._term(edit, shifts[-1], -1) if side else self._term(edit, shift, 1))
            known.update(
                zip(missing, zip(self.group.add_all(points, terms), shifts, strict=True), strict=True)
            )

    def _remainder(self, shift: int) -> Any:
        """Halving takes a whole multiplication, so it goes far at once, and doublings lead back."""
        if shift not in self.remainders:
            if shift > min(self.remainders):
                half = self._remainder(shift - 1)
                self.remainders[shift] = self.group.add(half, half)
            else:
                factor = pow(2, shift - _HALVINGS, self.group.order)
                self.remainders[shift - _HALVINGS] = self.group.multiply(factor, self.remainders[0])
        return self.remainders[shift] if shift in self.remainders else self._remainder(shift)

    def _term(self, edit: Edit, shift: int, sign: int) -> Any:
        key = (edit, shift, sign)
        if key not in self.terms:
            if (below := self.terms.get((edit, shift - 1, sign))) is not None:
                self.terms[key] = self.group.add(below, below)
            else:
                change = int(edited(self.bits, [edit]) or "0", 2) - int(self.bits, 2)
                self.terms[key] = self._multiple(sign * change, shift)
        return self.terms[key]

    def _multiple(self, scalar: int, shift: int) -> Any:
        order = self.group.order
        return self.group.multiply_fixed(scalar * pow(2, shift, order) % order, self.point)
