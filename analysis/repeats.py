"""Tells traces that are copies of each other from those that are rightly equal.

A copy brings its group or plaintext along, so every statistic takes it for more evidence. But noiseless
traces are equal where their inputs are, and a few coarse samples are equal by chance.
"""

from dataclasses import dataclass

import numpy as np

from sidelab.analysis.accumulator import LOOPS
from sidelab.analysis.significance import FALSE_ALARM

#: The lengths of the runs of traces that are sought again. Coarser traces need longer ones.
_RUNS = 4, 16, 64
#: A class has at least this many traces for each distinct one if it has no noise.
_NOISELESS = 16
_MANY_LABELS = 64


def fingerprints(rows: np.ndarray) -> np.ndarray:
    """64 bits for each row, which are equal only if its bytes are."""
    raw = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
    if raw.shape[1] % 8 or raw.ctypes.data % 8:
        padded = np.zeros((len(raw), raw.shape[1] + -raw.shape[1] % 8), np.uint8)
        padded[:, : raw.shape[1]] = raw
        raw = padded
    found = np.empty(len(raw), np.uint64)
    LOOPS.hash_rows(raw.view(np.uint64), found)
    return found


def surprising_bits(count: int) -> float:
    """Among this many traces, two that agree in more bits than this do not do so by chance."""
    return float(np.log2(count**2 / FALSE_ALARM))


@dataclass(frozen=True)
class Repeats:
    #: A mask of the traces that are copies of earlier ones.
    copies: np.ndarray
    #: Whether copies lie in no order and make up most of the set, as noiseless traces of few inputs would.
    ambiguous: bool = False


def find_repeats(traces: np.ndarray, known: np.ndarray, classes: np.ndarray, coarse: bool) -> Repeats:
    """From fingerprints of the traces, of all their known values, and of their groups or labels alone."""
    if not has_equals(traces) or _has_noiseless_class(traces, known, classes):
        return Repeats(np.zeros(len(traces), bool))
    pairs = fingerprints(np.column_stack([traces, known]))
    copies = repeated_runs(pairs if coarse else traces)
    rest = np.flatnonzero(~copies)
    follows = np.append(False, traces[rest[1:]] == traces[rest[:-1]])
    again, same_trace = _seen_before(pairs[rest]), _seen_before(traces[rest])
    # Where traces with other known values are equal too, and not merely neighbours, nothing was copied.
    recurring = len(np.unique(traces[rest[same_trace]]))
    if coarse or np.count_nonzero(same_trace & ~again & ~follows) > recurring / 8 + 1:
        copies[rest] = _coarse_copies(pairs[rest], known[rest], classes[rest])
        return Repeats(copies)
    # A scope that misses its trigger gives the last trace again, beside new known values.
    copies[rest] = again | follows
    return Repeats(copies, ambiguous=bool((again & ~follows).mean() > 0.5))


def has_equals(prints: np.ndarray) -> bool:
    ordered = np.sort(prints)
    return bool((ordered[1:] == ordered[:-1]).any())


def repeated_runs(prints: np.ndarray) -> np.ndarray:
    """A mask of the rows in runs that have occurred before, and are too unlikely to do so by chance."""
    _, which, counts = np.unique(prints, return_inverse=True, return_counts=True)
    # A row that merely stays the same tells nothing: a level may drift, or the rows be sorted.
    bits = -np.log2(counts[which] / len(prints)) * np.append(True, prints[1:] != prints[:-1])
    told, runs, marks = np.append(0, np.cumsum(bits)), prints, np.zeros(len(prints) + 1, np.int64)
    for length in (length for length in _RUNS if length < len(prints)):
        quarter, count = length // 4, len(prints) - length + 1
        runs = fingerprints(np.column_stack([runs[at * quarter :][:count] for at in range(4)]))
        starts = np.flatnonzero(
            _seen_before(runs) & (told[length:] - told[:count] > surprising_bits(len(prints)))
        )
        marks[starts] += 1
        marks[starts + length] -= 1
    return np.cumsum(marks)[:-1] > 0


def _coarse_copies(pairs: np.ndarray, known: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Among traces that are often equal: those that follow their like too often, or that their text has."""
    doubled = np.append(False, pairs[1:] == pairs[:-1])
    shares = np.unique(pairs, return_counts=True)[1] / len(pairs)
    doubled &= doubled.mean() > 2 * shares @ shares + 2 / np.sqrt(len(pairs))
    _, which, sizes = np.unique(known, return_inverse=True, return_counts=True)
    # A text that recurs more often than this is the fixed one.
    recurs, again = _seen_before(known) & (sizes[which] <= _NOISELESS), _seen_before(pairs)
    has_texts = len(sizes) > len(np.unique(classes))
    return doubled | (recurs & again & (has_texts and (recurs & again).sum() > 0.9 * recurs.sum()))


def _seen_before(prints: np.ndarray) -> np.ndarray:
    again = np.ones(len(prints), bool)
    again[np.unique(prints, return_index=True)[1]] = False
    return again


def _has_noiseless_class(traces: np.ndarray, known: np.ndarray, classes: np.ndarray) -> bool:
    """Whether traces follow from their class: all from their labels, or those of a fixed group."""
    _, which, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    new = ~_seen_before(fingerprints(np.column_stack([traces, classes])))
    distinct = np.bincount(which[new], minlength=len(sizes))
    if len(sizes) > 1 and (distinct == 1).all():
        # Copies of a few traces may have a label each, but they are few, or as many for each.
        return bool(sizes.mean() >= _NOISELESS / 2 or (len(sizes) >= _MANY_LABELS and sizes.var() > 0.5))
    # Copies of a whole set leave no class with traces of its own.
    fixed = (distinct == 1) & (sizes >= 4)
    fixed |= (distinct * _NOISELESS <= sizes) & (distinct > sizes / 2).any()
    if len(sizes) != 2 or sizes[fixed].sum() < len(traces) / 8:
        return False
    # One unbroken stretch whose texts differ is a scope that has stuck.
    rows = np.flatnonzero(fixed[which])
    return bool(rows[-1] - rows[0] >= len(rows) or len(np.unique(known[rows])) <= len(rows) / 2)
