"""Runs a program of operations on words. Only those whose operands have changed are evaluated.

Operation N makes word N. The first are the constants, the inputs and the flip-flops, which load what the last
cycle left for them. Since a program is data, a design needs no machine code of its own.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import uint32, uint64

from sidelab._jit import compiled, popcount

#: The kinds of operation, with their operands and their `constants`.
GATES = 0  # (a, b, c); the `coefficients` of each bit's gate
MULTIPLY = 1  # (left, right); sign bits of each, the result's bits, whether it is the high word, its log + 1
READ = 2  # (address, enable); first address, depth, offsets of the low and high tables, words in a row
WRITE = 3  # (address, data, enables); the same

#: `(word rotated left & mask) * spread` is a part of an operand. The product repeats a select in every bit.
PIECE = np.dtype([("mask", "u8"), ("spread", "u8"), ("word", "u4"), ("rotation", "u2"), ("operand", "u2")])
#: Each toggle under `mask` adds `weight` to a sum.
TERM = np.dtype([("mask", "u8"), ("weight", "u4"), ("sum", "u4")])
#: A change under `mask` raises `flags` in a word of flags, which has a bit for each of 64 operations.
WAKE = np.dtype([("mask", "u8"), ("flags", "u8"), ("word", "u8")])
#: Its pieces, terms and wakes end where the next one's begin. It has at least one term and one wake, and its
#: first three pieces are one for each operand: loops of varying length are what the processor mispredicts.
OPERATION = np.dtype(
    [
        ("carries", "u8"),
        *((name, "u4") for name in ("kind", "constants", "pieces", "terms", "wakes", "spare")),
    ]
)
_ZERO, _ONE, _HALF, _LOW_HALF, _TOP = (uint64(number) for number in (0, 1, 32, 0xFFFFFFFF, 63))


class Code(NamedTuple):
    operations: np.ndarray
    pieces: np.ndarray
    terms: np.ndarray
    wakes: np.ndarray
    constants: np.ndarray


class Runs(NamedTuple):
    """Each array has a row for each run."""

    #: The lanes that it stands for, as a plane.
    lanes: np.ndarray
    words: np.ndarray
    flags: np.ndarray
    #: For each group the toggles of this cycle, and then for each those that count in the next.
    sums: np.ndarray
    #: For each counted multiplier: its last operands before this call, and the number of changes since.
    operands: np.ndarray
    changes: np.ndarray


@cache
def coefficients(table: int) -> tuple[int, ...]:
    """A gate's algebraic normal form: whether it has each of 1, a, b, ab, c, ac, bc and abc."""
    return tuple(sum(table >> row & 1 for row in range(8) if row & term == row) % 2 for term in range(8))


@register_jitable
def split_on_carry(k: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """The output where c is low, and where c turns it, for words of `coefficients`."""
    return k[0] ^ a & k[1] ^ b & (k[2] ^ a & k[3]), k[4] ^ a & k[5] ^ b & (k[6] ^ a & k[7])


@register_jitable(inline="always")
def _take(piece: Any, words: np.ndarray) -> Any:
    word, rotation = words[piece.word], uint64(piece.rotation)
    return ((word << (rotation & _TOP) | word >> (_ZERO - rotation & _TOP)) & piece.mask) * piece.spread


@register_jitable
def _multiply(a: Any, b: Any, sign_a: Any, sign_b: Any, high: Any) -> Any:
    a, b = (a ^ sign_a) - sign_a, (b ^ sign_b) - sign_b
    if not high:
        return a * b
    a0, a1, b0, b1 = a & _LOW_HALF, a >> _HALF, b & _LOW_HALF, b >> _HALF
    middle = a1 * b0 + (a0 * b0 >> _HALF)
    word = a1 * b1 + (middle >> _HALF) + (a0 * b1 + (middle & _LOW_HALF) >> _HALF)
    return word - (a >> _TOP) * b - (b >> _TOP) * a if sign_a else word


@compiled(_nrt=False)
def interpret(
    code: Code,
    runs: Runs,
    given: np.ndarray,
    buffer: np.ndarray,
    logs: np.ndarray,
    watched: np.ndarray,
    stops: int,
    pending: int,
    record: np.ndarray,
    counts: np.ndarray,
) -> tuple[int, bool]:
    """Fills `record` (cycle, plane) and `counts` (cycle, run, group). Returns (cycles done, stopped).

    In the first cycle, the first words are `given` (run, word). The memories are in `buffer`, and `logs`
    (run, multiplier, change) take (left, right, cycle). `watched` has the (word, bit) of `stops` nets, and
    then of those to record. It stops when one of the former is high in a `pending` lane, or in all lanes.
    """
    operations, pieces, terms, wakes, constants = code
    groups = counts.shape[2]
    for cycle in range(len(record)):
        high = _ZERO
        for plane in range(record.shape[1]):
            record[cycle, plane] = 0
        for run in range(len(runs.lanes)):
            words, flags, sums, lanes = runs.words[run], runs.flags[run], runs.sums[run], runs.lanes[run]
            loaded = uint64(0 if cycle else given.shape[1])
            for block in range(len(flags)):
                # Flags that are raised behind us wait for the next cycle.
                ahead = ~_ZERO
                while flags[block] & ahead:
                    raised = flags[block] & ahead
                    flag = raised & _ZERO - raised
                    flags[block] ^= flag
                    ahead = _ZERO - flag ^ flag
                    index = uint64(64 * block) + popcount(flag - _ONE)
                    operation, following = operations[index], operations[index + _ONE]
                    first, k = uint64(operation.pieces), constants[operation.constants]
                    a, b = _take(pieces[first], words), _take(pieces[first + _ONE], words)
                    c = _take(pieces[first + uint64(2)], words)
                    for more in range(first + uint64(3), uint64(following.pieces)):
                        piece = pieces[more]
                        part = _take(piece, words)
                        a |= part if piece.operand == 0 else _ZERO
                        b |= part if piece.operand == 1 else _ZERO
                        c |= part if piece.operand == 2 else _ZERO
                    old = words[index]
                    if index < loaded:
                        # Its next value may differ from this one without having changed.
                        new = given[run, index]
                        flags[block] |= flag
                    elif operation.kind == GATES:
                        # Where c is the carry from below, an addition ripples through the gates.
                        level, slope = split_on_carry(k, a, b)
                        low = level ^ slope & c
                        either = low ^ slope & operation.carries
                        new = low | either & (low + either ^ low ^ either)
                    elif operation.kind == MULTIPLY:
                        new = _multiply(a, b, k[0], k[1], k[3]) & k[2]
                        if k[4]:
                            runs.changes[run, k[4] - _ONE] += 1
                            entry = logs[run, k[4] - _ONE, runs.changes[run, k[4] - _ONE]]
                            entry[0], entry[1], entry[2] = a, b, uint64(cycle)
                    else:
                        new, inside = old, a - k[0] < k[1]
                        if operation.kind == READ and b:
                            new = _read(buffer, k, a, lanes) if inside else _ZERO
                        elif operation.kind == WRITE and c and inside:
                            flipped = (_read(buffer, k, a, lanes) ^ b) & c
                            _flip(buffer, k, a, lanes, flipped)
                            new ^= flipped
                    if new == old:
                        continue
                    words[index], toggled = new, new ^ old
                    first = uint64(operation.terms)
                    while groups:
                        term = terms[first]
                        sums[term.sum] += popcount(toggled & term.mask) * term.weight
                        first += _ONE
                        if first == following.terms:
                            break
                    first = uint64(operation.wakes)
                    while True:
                        wake = wakes[first]
                        flags[wake.word] |= wake.flags if toggled & wake.mask else _ZERO
                        first += _ONE
                        if first == following.wakes:
                            break
            for group in range(groups):
                counts[cycle, run, group] = sums[group]
                sums[group], sums[groups + group] = sums[groups + group], _ZERO
            for plane in range(len(watched)):
                levels = lanes * uint32(words[watched[plane, 0]] >> watched[plane, 1] & _ONE)
                if plane < stops:
                    high |= uint64(levels)
                else:
                    record[cycle, plane - stops] |= levels
        if high & uint64(pending) or high == 0xFFFFFFFF:
            return cycle + 1, True
    return len(record), False


@register_jitable
def _read(buffer: np.ndarray, k: np.ndarray, address: Any, lanes: Any) -> Any:
    place = (address - k[0]) * k[4] + popcount((uint64(lanes) & _ZERO - lanes) - _ONE)
    return uint64(buffer[k[2] + place]) | (uint64(buffer[k[3] + place]) << _HALF if k[3] else _ZERO)


@register_jitable
def _flip(buffer: np.ndarray, k: np.ndarray, address: Any, lanes: Any, flipped: Any) -> None:
    for half in range(2):
        row, bits = k[2 + half] + (address - k[0]) * k[4], uint32(flipped >> uint64(32 * half))
        for lane in range(32 if bits else 0):
            buffer[row + uint64(lane)] ^= bits * (lanes >> lane & 1)
