"""Preparation that makes a new set of traces: clock recovery or resampling, then cutting by a pattern.

The samples get new numbers, so what is made knows nothing of a target, as a file would not.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from sidelab.analysis import filters, patterns
from sidelab.analysis.clock import Clock
from sidelab.campaigns.core.report import counted
from sidelab.campaigns.sources import Source, given_options, open_source
from sidelab.campaigns.traces.coverage import Scope
from sidelab.campaigns.traces.filtering import apply_filters, calibration_after, check_filters
from sidelab.campaigns.traces.metadata import without_target
from sidelab.campaigns.traces.sample_cache import finite
from sidelab.lab.errors import SidelabError, UsageError, check_range
from sidelab.lab.formats.matrix import FileMatrix
from sidelab.lab.progress import step
from sidelab.lab.support.scratch import Scratch
from sidelab.lab.traces.arrays import ArrayTraces
from sidelab.lab.traces.traceset import TraceSet

#: A trace is worked on whole.
MAX_SAMPLES = 1 << 28
OPTIONS = ("recover_clock", "resample", "cut", "per_cycle", "cut_keep", "cut_threshold")
_MAX_RATIO, _MAX_DENOMINATOR, _MAX_PER_CYCLE = 64, 10_000, 10_000
#: The clock is sought in the beginnings of the first traces.
_PROBED_TRACES, _PROBED_SAMPLES = 32, 1 << 20
_BATCH_SAMPLES = 1 << 21
_KNOWN = ("data", "groups", "labels")
_RANGE = re.compile(r"(-?\d{1,12}):(-?\d{1,12})")
_RATE = re.compile(r"(\d*\.?\d+(?:e[-+]?\d{1,2})?)(?:/([1-9]\d{0,8})|\s*([kmg]?)(hz|sa?/s))?", re.IGNORECASE)


@dataclass(frozen=True)
class Retiming:
    """The fields are the options of those names."""

    #: They come first: an envelope, for one, must be taken before its carrier is resampled away.
    filters: tuple[str, ...] = ()
    recover_clock: str | None = None
    per_cycle: int | None = None
    resample: str | None = None
    cut: str | None = None
    cut_keep: str | None = None
    cut_threshold: float | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self | None:
        """Checked as far as that needs no traces. None if the options ask for none of this."""
        given = given_options(options, OPTIONS)
        for name, needed in ("per_cycle", "recover_clock"), ("cut_keep", "cut"), ("cut_threshold", "cut"):
            if name in given and needed not in given:
                raise UsageError(f"`{name}=` needs `{needed}=`")
        if "resample" in given and "recover_clock" in given:
            raise UsageError("`recover_clock=` resamples already; `per_cycle=` says how finely")
        if given.get("recover_clock") is True:
            given["recover_clock"] = "auto"
        for name in given.keys() & {"recover_clock", "resample", "cut", "cut_keep"}:
            given[name] = str(given[name])
        for name in given.keys() & {"recover_clock", "resample"}:
            if (name, given[name]) != ("recover_clock", "auto"):
                _read_rate(name, given[name], 1.0)
        if "per_cycle" in given:
            if not isinstance(given["per_cycle"], Integral):
                raise UsageError(f"`per_cycle=` must be a whole number, not {given['per_cycle']!r}")
            given["per_cycle"] = check_range("per_cycle", int(given["per_cycle"]), 1, _MAX_PER_CYCLE)
        if not (isinstance(least := given.get("cut_threshold", 1), Real) and 0 < float(least) <= 1):
            raise UsageError(f"`cut_threshold=` is a correlation above 0 and at most 1, not {least!r}")
        if "cut_keep" in given:
            _read_range("cut_keep", given["cut_keep"])
        if "cut" in given and Path(given["cut"]).exists():
            given["cut"] = str(Path(given["cut"]).absolute())
        elif "cut" in given:
            _read_range("cut", given["cut"], " or a trace file")
        return cls(check_filters(options.get("filters")), **given) if given else None

    def describe(self) -> list[str]:
        steps = {
            "on the recovered clock": self.recover_clock,
            f"resampled at {self.resample}": self.resample,
            f"cut by the pattern {self.cut}": self.cut,
        }
        return [*self.filters, *(text for text, given in steps.items() if given)]

    def open(self, source: Source, count: int | None, reader: Mapping[str, Any]) -> tuple[TraceSet, Scope]:
        """The new traces, at least `count` if there are as many, and what a verdict on them must say."""
        if not self.cut:
            return self._resampled(without_target(open_source(source, **reader)), count)
        if reader.get("profiling") and _RANGE.fullmatch(self.cut):
            raise UsageError("two sets of traces need the same pattern: give `cut=` a file that holds it")
        traces, of_pieces = _open_for_cutting(source, reader)
        traces, notes = self._resampled(without_target(traces), None)
        pieces, more = self._cut(traces)
        if of_pieces:
            try:
                return open_source(pieces, **of_pieces), notes + more
            except SidelabError as error:
                raise SidelabError(" ".join([f"after cutting, {error}.", *more.remarks])) from None
        return pieces, notes + more

    def _resampled(self, source: TraceSet, count: int | None) -> tuple[TraceSet, Scope]:
        if source.samples > MAX_SAMPLES:
            raise SidelabError(
                f"a trace may have {MAX_SAMPLES:,} samples to be retimed, not {source.samples:,}"
            )
        traces = source.rows(slice(count if count and count > 0 else None))
        if self.recover_clock:
            return self._on_clock(source, traces)
        if self.resample:
            ratio = _read_rate("resample", self.resample, source.sample_interval_s)
            if not 1 / _MAX_DENOMINATOR <= ratio <= _MAX_RATIO:
                raise UsageError(
                    f"`resample=` must be 1/{_MAX_DENOMINATOR} to {_MAX_RATIO} times the traces' rate, "
                    f"not {ratio:.4g} times; write a rate with its unit, as in 100MS/s"
                )
            exact = Fraction(ratio).limit_denominator(_MAX_DENOMINATOR)
            if source.samples * exact > MAX_SAMPLES:
                raise UsageError(f"`resample=` would make traces of more than {MAX_SAMPLES:,} samples")
            made = self._made(traces, lambda raw, some: filters.resampled(some, exact), float(exact))
            lost = ["frequencies above half of the new sampling rate"] if exact < 1 else []
            return made, Scope(not_covered=lost)
        return self._made(traces, lambda raw, some: some, 1) if self.filters else traces, Scope()

    def _on_clock(self, source: TraceSet, traces: TraceSet) -> tuple[TraceSet, Scope]:
        interval, faded = source.sample_interval_s, list[bool]()
        near = (
            None
            if self.recover_clock == "auto"
            else _read_rate("recover_clock", self.recover_clock, interval)
        )
        count = min(_PROBED_TRACES, max(1, _PROBED_SAMPLES // source.samples))
        probed = source.rows(slice(count)).window(0, _PROBED_SAMPLES)
        with _explained("recover_clock", "; `view` shows the spectrum"):
            clock = Clock.find(list(_each(probed)), near)
        per_cycle = self.per_cycle or round(1 / clock.frequency)
        if source.samples * clock.frequency * per_cycle > MAX_SAMPLES:
            raise UsageError(f"`per_cycle=` would make traces of more than {MAX_SAMPLES:,} samples")

        def resample(raw: np.ndarray, filtered: np.ndarray) -> Iterator[np.ndarray]:
            # The clock is taken from the samples as they were, since a filter may remove it.
            for clocked, trace in zip(raw, filtered, strict=True):
                edges, is_faded = clock.divide(clocked, per_cycle)
                faded.append(is_faded)
                yield filters.means_between(trace, edges)

        made = self._made(traces, resample, clock.frequency * per_cycle)
        hertz = f" ({clock.frequency / interval / 1e6:.5g} MHz)" if interval else ""
        remarks = [
            f"The recovered clock takes {1 / clock.frequency:.5g} samples{hertz}, which became {per_cycle}."
        ]
        if any(faded):
            remarks.append(
                f"It fades in {counted(sum(faded), 'trace')}, where a cycle may be lost or gained."
            )
        lost = ["the clock's own timing", "part of a cycle at each end of a trace"]
        return made, Scope(remarks, not_covered=lost)

    def _made(
        self,
        traces: TraceSet,
        convert: Callable[[np.ndarray, np.ndarray], Iterable[np.ndarray]],
        ratio: float,
    ) -> TraceSet:
        """`convert` gets traces of one length, as stored and as filtered."""
        dtype = np.result_type(traces.dtype, np.float32)

        def rows() -> Iterator[np.ndarray]:
            for raw in _batches(traces, "Preparing traces", ratio):
                yield from convert(raw, apply_filters(self.filters, raw))

        made = _stored(rows(), dtype, round(int(traces.lengths.sum()) * ratio))
        vars(made).update(calibration_after(self.filters, traces.calibration))
        made.sample_interval_s = traces.sample_interval_s and traces.sample_interval_s / ratio
        made.data, made.secrets = traces.data, traces.secrets
        return made

    def _pattern(self, traces: TraceSet) -> tuple[np.ndarray, int | None]:
        """With its place in the first trace, if it is from there."""
        assert self.cut
        if not _RANGE.fullmatch(self.cut):
            given = open_source(self.cut)
            # The traces are matched as they are stored, which may be upside down.
            return next(_each(given)) * np.sign(given.scale * traces.scale), None
        start, end = _read_range("cut", self.cut)
        if start < 0 or end > traces.lengths[0]:
            raise UsageError(f"`cut=` {self.cut} is outside the first trace, 0:{traces.lengths[0]}")
        return finite(traces.read(slice(1), slice(start, end)), 0, start)[0], start

    def _cut(self, traces: TraceSet) -> tuple[TraceSet, Scope]:
        pattern, own_place = self._pattern(traces)
        chance = patterns.chance_correlation(len(pattern), int(traces.lengths.sum()))
        least = min(chance, self.cut_threshold or 1) / 2
        with _explained("cut"):
            found = [patterns.find_matches(t, pattern, least) for t in _each(traces, "Seeking the pattern")]
        rows = np.repeat(np.arange(traces.count), [len(places) for places, _ in found])
        places, scores = map(np.concatenate, zip(*found, strict=True))
        others = (rows != 0) | (places != own_place)
        threshold = self.cut_threshold or patterns.choose_threshold(scores[others], chance)
        # Rounding must not reject a perfect match.
        matches = scores >= threshold - 1e-6
        best_other = f"{scores[~matches].max():.2f}" if not matches.all() else f"below {least:.2f}"
        if not matches.any():
            raise SidelabError(
                f"the pattern is nowhere in the traces: its best correlation is {best_other}, and "
                f"{threshold:.2f} is needed; `cut_threshold=` changes that"
            )
        start, end = _read_range("cut_keep", self.cut_keep or f"0:{len(pattern)}")
        whole = matches & (places + start >= 0) & (places + end <= traces.lengths[rows])
        if not whole.any():
            raise UsageError(f"`cut_keep=` {self.cut_keep} passes an end of the trace at every match")
        made = _stored(
            (
                traces.read(slice(row, row + 1), slice(place + start, place + end))[0]
                for row, place in zip(rows[whole].tolist(), places[whole].tolist(), strict=True)
            ),
            traces.dtype,
            int(whole.sum()) * (end - start),
        )
        known = traces.rows(rows[whole])
        vars(made).update(traces.calibration, data=known.data, secrets=known.secrets)
        remark = (
            f"The pattern gave {counted(made.count, 'piece')} of {counted(traces.count, 'trace')}, at "
            f"correlations from {scores[whole].min():.2f}; the best place left out has {best_other}."
        )
        notes = Scope([remark], not_covered=["the samples outside the pieces that were cut"])
        left_out = {
            "{} without the pattern": (traces.count - len(np.unique(rows[matches])), "trace"),
            "{} that would pass an end of the trace": (int((matches & ~whole).sum()), "piece"),
        }
        lost = [text.format(counted(count, noun)) for text, (count, noun) in left_out.items() if count]
        remarks = [f"Left out: {' and '.join(lost)}."] if lost else []
        return made, notes + Scope(remarks, not_covered=lost)


def _open_for_cutting(source: Source, reader: Mapping[str, Any]) -> tuple[TraceSet, dict[str, Any]]:
    """The traces, and the known values that have no row for each of them, and so are those of the pieces."""
    known = {name: reader[name] for name in _KNOWN if name in reader}
    bare = open_source(source, **{name: value for name, value in reader.items() if name not in known})
    if known and bare.count > 1:
        try:
            return open_source(source, **reader), {}
        except SidelabError:
            pass  # Whatever else is wrong with them is reported for the pieces.
    return bare, known


def _batches(traces: TraceSet, title: str, growth: float = 1) -> Iterator[np.ndarray]:
    """In order, without padding: the traces of a batch have one length."""
    lengths, most_bytes = traces.lengths, int(_BATCH_SAMPLES * traces.dtype.itemsize / max(growth, 1))
    with step(title, traces.count) as advance:
        for rows, batch in traces.batches(most_bytes=most_bytes):
            starts = np.flatnonzero(np.diff(lengths[rows], prepend=-1))
            for first, alike in zip(rows.start + starts, np.split(batch, starts[1:]), strict=True):
                if not lengths[first]:
                    raise SidelabError(f"trace {first:,} has no samples")
                yield finite(alike[:, : lengths[first]], first, 0)
            advance(len(batch))


def _each(traces: TraceSet, title: str = "Reading traces") -> Iterator[np.ndarray]:
    return (trace for batch in _batches(traces, title) for trace in batch)


def _stored(rows: Iterable[np.ndarray], dtype: np.dtype, samples: int) -> ArrayTraces:
    """In a temporary file. There are about `samples` in all, and the rows may differ in length."""
    scratch = partial(Scratch, "the prepared traces")
    joined, lengths = scratch(samples * dtype.itemsize), []
    with joined.writing() as file:
        for row in rows:
            file.write(np.ascontiguousarray(row, dtype).data)
            lengths.append(len(row))
    if not min(lengths):
        raise SidelabError(f"trace {lengths.index(0):,} is too short: no sample of it is left")
    shape = len(lengths), max(lengths)
    if min(lengths) == max(lengths):
        return ArrayTraces(FileMatrix.packed(joined, 0, shape, dtype), "the prepared traces")
    with joined.path.open("rb") as file:
        padded = (np.pad(np.fromfile(file, dtype, n), (0, shape[1] - n), "edge")[None] for n in lengths)
        matrix = FileMatrix.spilled(scratch(shape[0] * shape[1] * dtype.itemsize), padded)
    traces = ArrayTraces(matrix, "the prepared traces")
    traces.stated_lengths = np.array(lengths)
    return traces


def _read_rate(name: str, text: str | None, interval_s: float | None) -> float:
    """As a fraction of the sampling rate."""
    if not (match := _RATE.fullmatch(str(text).strip())) or not float(match[1]):
        raise UsageError(
            f"`{name}=` is a fraction of the sampling rate, such as 0.25 or 1/4, or a rate such as 10MHz; "
            f"not {text!r}"
        )
    if not match[4]:
        return float(match[1]) / int(match[2] or 1)
    if not interval_s:
        raise UsageError(
            f"these traces do not state their sampling rate, so give `{name}=` as a fraction of it"
        )
    return float(match[1]) * 1000.0 ** ["", "k", "m", "g"].index(match[3].lower()) * interval_s


def _read_range(name: str, text: str, otherwise: str = "") -> tuple[int, int]:
    if not (match := _RANGE.fullmatch(text)) or int(match[1]) >= int(match[2]):
        raise UsageError(f"`{name}=` must be START:END, rising{otherwise}; not {text!r}")
    return int(match[1]), int(match[2])


@contextmanager
def _explained(name: str, hint: str = "") -> Iterator[None]:
    try:
        yield
    except SidelabError:
        raise
    except ValueError as error:
        raise SidelabError(f"`{name}=`: {error}{hint}") from None
