"""The check that all traces get before any analysis believes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from sidelab.analysis.repeats import find_repeats, fingerprints, surprising_bits
from sidelab.analysis.screening import SUMMARY, Baseline, find_spikes
from sidelab.campaigns.core.verdict import Doubt
from sidelab.campaigns.traces.coverage import Scope
from sidelab.campaigns.traces.passes import current
from sidelab.campaigns.traces.sample_cache import finite
from sidelab.lab.errors import SidelabError
from sidelab.lab.traces.filled import at_full_length
from sidelab.lab.traces.traceset import TraceSet

_BATCH_BYTES = 4 << 20
#: The baseline takes this many traces, or fewer if they are long, from several places in the set.
_BASELINE_ROWS, _FEWEST_ROWS, _BASELINE_VALUES, _PLACES = 256, 16, 1 << 21, 8
_LISTED_RANGES, _REPORTED_RANGES = 6, 200
_CLASSES, _TEXTS = ("group", "label"), ("plaintext", "ciphertext")


@dataclass(frozen=True)
class Screening:
    """Rows by what is wrong with them."""

    #: They hold nothing, or nothing new.
    dropped: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: They may hide a leak, or be one, so an analysis runs with them and without.
    outliers: Mapping[str, np.ndarray] = field(default_factory=dict)
    doubts: tuple[Doubt, ...] = ()
    #: Whether the level of whole traces varies so much that it would hide a leak.
    wanders: bool = False

    def scope(self, whose: str, with_outliers: bool) -> Scope:
        remarks = [f"Left out as {kind}: {name_rows(rows, whose)}." for kind, rows in self.dropped.items()]
        kept = "Kept, though" if with_outliers else "Left out as"
        remarks += [f"{kept} {kind}: {name_rows(rows, whose)}." for kind, rows in self.outliers.items()]
        cut_off = ["what clipping has cut off"] if "clipped" in self.outliers else []
        return Scope(remarks, self.doubts, not_covered=cut_off)

    def describe(self) -> list[tuple[str, object]]:
        found = {**self.dropped, **self.outliers}
        return [(kind.capitalize(), name_rows(rows, most=_REPORTED_RANGES)) for kind, rows in found.items()]


def screen(traces: TraceSet, known: Mapping[str, np.ndarray]) -> Screening:
    """`known` are the values beside the traces. Traces that no analysis can use are an error."""
    first_sample, lengths, traces = traces.first_sample, traces.lengths, at_full_length(traces, traces.count)
    count, baseline = traces.count, Baseline.of(_baseline_rows(traces))

    def summarise(rows: slice, batch: np.ndarray) -> np.ndarray:
        found = baseline.summarise(batch)
        if not np.isfinite([found["low"], found["high"]]).all():
            # A trace that is all NaN was never measured.
            finite(np.where(np.isnan(batch).all(axis=1)[:, None], 0, batch), rows.start, first_sample)
        return found

    summary = current().by_trace(summarise, traces, SUMMARY, "Checking the traces")
    low, high, prints = summary["low"], summary["high"], summary["print"]
    empty = np.isnan(low) | (lengths == 0)
    if empty.all() or (count > 1 and (prints[~empty] == prints[~empty][0]).all()):
        level = f"constant at {low[0]:g}" if low[0] == high[0] else "empty" if empty.all() else "the same"
        raise SidelabError(
            f"the samples never vary: all {count:,} traces are {level}; check the probe and `window=`"
        )
    coarse = baseline.entropy < surprising_bits(count)
    classes = _prints(known, _CLASSES, count)
    flat = ~empty & _is_flat_by_fault(low, high, classes, baseline)
    usual = np.flatnonzero(~empty & ~flat)
    if flat.any() and (prints[usual] == prints[usual[:1]]).all():
        raise SidelabError(
            f"the samples never vary: {name_rows(np.flatnonzero(flat))} are flat, and the rest the same"
        )
    # Other values, such as a counter or a time, differ between copies.
    values = _prints(known, _CLASSES + _TEXTS, count)
    repeats = find_repeats(prints[usual], values[usual], classes[usual], coarse)
    copies, spiked = np.zeros((2, count), bool)
    copies[usual] = repeats.copies
    spiked[usual] = find_spikes(summary["peak"][usual]) & ~repeats.copies

    lowest, highest = float(low[~empty].min()), float(high[~empty].max())
    rails = baseline.rails(lowest, highest)
    clipped = (np.isin(low, rails) | np.isin(high, rails)) & ~flat & ~copies
    for reached in (low == lowest, high == highest):
        clipped |= reached & flat & (low != 0)
        if np.count_nonzero(reached & (spiked | flat)) > 1:
            clipped |= reached & spiked
    doubts = []
    if len(saturated := baseline.saturated(rails)):
        reason = f"Most traces are clipped in {name_rows(first_sample + saturated, noun='sample')}."
        doubts.append(Doubt(reason, "Lower the gain, or leave those samples out with `window=`."))
    if repeats.ambiguous:
        reason = "Most traces occur several times: they are copies, or noiseless traces of a few inputs."
        doubts.append(Doubt(reason, "Use more distinct traces, or analyse the simulation's run folder."))
    blank = empty | (flat & (low == 0))
    dropped = {"blank": blank, "constant": flat & ~blank & ~clipped, "repeated": copies}
    dropped["having only zeros as known values"] = _is_unfilled(known, count) & ~empty & ~flat & ~copies
    outliers = {"clipped": clipped, "spiked": spiked & ~clipped}
    return Screening(_rows(dropped), _rows(outliers), tuple(doubts), baseline.wanders)


def require_variation(traces: TraceSet) -> None:
    """For simulated traces, of which none is ever dropped."""
    first = traces.read(slice(0, 1))
    if traces.count > 1 and all(
        (batch == first).all() for _, batch in traces.batches(most_bytes=_BATCH_BYTES)
    ):
        raise SidelabError(
            f"the samples never vary: all {traces.count:,} traces are the same; check inputs and `window=`"
        )


def name_rows(rows: np.ndarray, whose: str = "", noun: str = "trace", most: int = _LISTED_RANGES) -> str:
    """As in "4 traces (5, 7 to 9)", counted from 0."""
    if len(rows) == 1:
        return f"{whose}{noun} {rows[0]}"
    breaks = np.flatnonzero(np.diff(rows) > 1)
    firsts, lasts = rows[np.append(0, breaks + 1)], rows[np.append(breaks, -1)]
    shown = zip(firsts[:most], lasts, strict=False)
    ranges = ", ".join(str(first) if first == last else f"{first} to {last}" for first, last in shown)
    return f"{len(rows):,} {whose}{noun}s ({ranges}{', …' if len(firsts) > most else ''})"


def _is_flat_by_fault(
    low: np.ndarray, high: np.ndarray, classes: np.ndarray, baseline: Baseline
) -> np.ndarray:
    """A mask of the flat traces, unless such are to be expected."""
    flat, rows = low == high, baseline.rows
    # If all are flat, each trace may still have a level of its own, as one held value gives.
    if not flat.any() or flat.all() or rows.shape[1] == 1:
        return np.zeros_like(flat)
    # A noiseless design that idles on a fixed input draws its least current, in the whole of that group.
    if np.nanmin(low[~flat]) == low[flat].min() == low[flat].max():
        of_flat = np.isin(classes, classes[flat])
        if np.count_nonzero(of_flat) == np.count_nonzero(flat) and len(np.unique(classes)) <= len(low) / 4:
            return np.zeros_like(flat)
    # Coarse samples all have one level by chance, as often as each has it alone, multiplied.
    levels, which, counts = np.unique(low[flat], return_inverse=True, return_counts=True)
    if len(levels) > _BASELINE_ROWS:
        return flat
    shares = np.array(
        [(np.count_nonzero(rows == level, axis=0) + 0.1) / (len(rows) + 0.1) for level in levels]
    )
    expected = len(low) * shares.prod(axis=1)
    flat[flat] = ((expected < 0.01) | (counts > 4 * expected + 16))[which]
    return flat


def _is_unfilled(known: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """A mask of the few rows in which two values or more are stored, and all of them are zeros."""
    filled = [
        known[name][:count].reshape(count, -1).any(axis=1) for name in (*_TEXTS, "key") if name in known
    ]
    unfilled = ~np.any(filled, axis=0) if sum(map(np.any, filled)) > 1 else np.zeros(count, bool)
    # Many of them are the fixed group of a t-test.
    return unfilled & (unfilled.mean() < 1 / 4)


def _prints(known: Mapping[str, np.ndarray], names: tuple[str, ...], count: int) -> np.ndarray:
    columns = [fingerprints(known[name][:count]) for name in names if name in known]
    return fingerprints(np.column_stack(columns)) if columns else np.zeros(count, np.uint64)


def _rows(masks: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {kind: np.flatnonzero(mask) for kind, mask in masks.items() if mask.any()}


def _baseline_rows(traces: TraceSet) -> np.ndarray:
    wanted = int(np.clip(_BASELINE_VALUES // traces.samples, _FEWEST_ROWS, _BASELINE_ROWS))
    if traces.count <= wanted:
        return traces.read()
    size = wanted // _PLACES
    tops = np.linspace(0, traces.count - size, _PLACES).astype(int).tolist()
    return np.vstack([traces.read(slice(top, top + size)) for top in tops])
