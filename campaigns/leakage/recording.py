"""Traces that exist, in a user's file or in a run folder, with all that is known about them."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from sidelab.campaigns.capture import check_count
from sidelab.campaigns.experiment import Experiment, Options, describe
from sidelab.campaigns.leakage.known import Known
from sidelab.campaigns.leakage.preparation import Preparation, PreparedTraces, sample_range
from sidelab.campaigns.leakage.scope import Scope
from sidelab.campaigns.report import Result
from sidelab.campaigns.sources import capture_settings, experiment_of, open_source
from sidelab.campaigns.verdict import Doubt, noise_clause
from sidelab.lab.bench import open_bench
from sidelab.lab.errors import SidelabError, UsageError, unknown
from sidelab.lab.runfolder import RunFolder
from sidelab.lab.traceset import TraceSet
from sidelab.targets.fields import Field, Values
from sidelab.targets.target import Target

Source = str | Path | Target | TraceSet
#: (phase, first sample, end sample).
Span = tuple[str, int, int]
_Result = TypeVar("_Result", bound=Result)
_log = logging.getLogger("sidelab")
_READER_OPTIONS = ("channel", "data", "groups", "labels", "transpose")
_TARGET_OPTIONS = {
    "settings": "--set",
    "protect": "--protect",
    "operation": "--operation",
    "inputs": "--inputs",
}
_CHANGED = (
    "The design has changed since these traces were captured. Phases, and the cycles that an attack reads, "
    "are those of today's design, so finding nothing there proves nothing."
)


class AnalysisOptions(Options, total=False):
    """Beside a target's options, those of `open_traces` and of `Preparation`."""

    channel: str | None
    data: Any
    groups: Any
    labels: Any
    transpose: bool
    align: bool
    align_window: str | None
    max_shift: int | None
    warp: int | None
    filters: Sequence[str]


def refuse_reader_options(options: Mapping[str, Any]) -> None:
    for name in _reader_options(options):
        raise UsageError(f"--{name} is for trace files, not for a target")


@dataclass(frozen=True)
class Recording:
    stored: TraceSet
    count: int
    preparation: Preparation
    #: How sidelab captured the traces, if it did.
    experiment: Experiment | None = None
    window: str | None = None
    #: What `open` needs to find the traces again.
    origin: Mapping[str, Any] = field(default_factory=dict)
    #: Another recording's trace to align with.
    reference: np.ndarray | None = None
    #: Whether one pass over the traces is all that is needed.
    read_once: bool = False
    #: The experiment as a run folder has stored it, which outlasts its target's files.
    settings: Mapping[str, Any] | None = None
    #: Why there are `settings` and no `experiment`.
    target_error: SidelabError | None = None

    @classmethod
    def open(cls, source: Source, count: int | None, options: Mapping[str, Any]) -> "Recording":
        RunFolder.check_free(options.get("folder"))
        given = [flag for name, flag in _TARGET_OPTIONS.items() if options.get(name)]
        given += ["--bench, --noise or --jitter"] * (options.get("bench", "sim") != "sim")
        given += ["--no-generator"] * (not options.get("generator", True))
        assert not isinstance(source, Target)
        if given:
            raise UsageError(f"{given[0]} is for a target, and these traces are captured already")
        preparation, reader = Preparation.of(options), _reader_options(options)
        stored = open_source(source, **reader)
        count = stored.count if count is None else check_count(count, stored.count)
        origin = {"source": _absolute(source), **{name: _absolute(value) for name, value in reader.items()}}
        origin |= {"channel": reader["channel"]} if "channel" in reader else {}
        window, settings = options.get("window"), capture_settings(stored)
        recording = cls(stored, count, preparation, None, window, origin, settings=settings)
        try:
            return replace(recording, experiment=experiment_of(stored))
        except SidelabError as error:
            _log.warning("Going on without the target's phases and attacks: %s", error)
            return replace(recording, target_error=error)

    @classmethod
    def reopened(cls, stored: Mapping[str, Any]) -> "Recording":
        origin = stored["origin"]
        if None in origin.values():
            raise SidelabError("this run was made from arrays in memory, so it cannot be made again")
        options = {**origin, **stored["preparation"], "window": stored["window"]}
        return cls.open(origin["source"], stored["count"], options)

    def to_json(self) -> dict[str, Any]:
        preparation = asdict(self.preparation)
        return {"origin": self.origin, "count": self.count, "window": self.window, "preparation": preparation}

    @cached_property
    def traces(self) -> PreparedTraces:
        """Up to the end of the shortest trace: padding would pass for a leak."""
        length = int(self.stored.lengths[: self.count].min())
        if not length:
            raise SidelabError(f"trace {self.stored.lengths.argmin()} has no samples in the window")
        return PreparedTraces(
            self.stored, self.count, self._samples(length), self.preparation, self.reference, self.read_once
        )

    @cached_property
    def samples_per_cycle(self) -> float:
        if not self.experiment or self.experiment.bench.name == "sim" or not self.stored.sample_interval_s:
            return 1
        return round(1 / (self.stored.sample_interval_s * self.experiment.target.design.clock_hz), 6)

    @cached_property
    def spans(self) -> list[Span]:
        """Where the phases lie in the stored traces."""
        if not self.experiment or not self.experiment.operation.phases:
            return []
        if self.design_changed:
            _log.warning(_CHANGED)
        spans = self.experiment.phase_spans(rehearsal(self.experiment).pilot)
        rate = self.samples_per_cycle
        return [(name, round(first * rate), round(end * rate)) for name, first, end in spans]

    @cached_property
    def design_changed(self) -> bool:
        if not (self.experiment and self.settings and self.experiment.operation.phases):
            return False
        return self.experiment.target.design.hashes() != self.settings["hashes"]

    @property
    def noise(self) -> str:
        return noise_clause(self.experiment.bench) if self.experiment else ""

    @property
    def scope(self) -> Scope:
        """What these traces add to any verdict."""
        doubts = [Doubt(_CHANGED, "Capture again.")] if self.design_changed else []
        narrowed = ["the samples outside the window"] if self.window else []
        return Scope(doubts=doubts, not_covered=narrowed)

    def variants(self) -> list["Recording"]:
        return [self]

    def shown_spans(self) -> list[Span]:
        return clipped(self.spans, self.traces.window)

    @cached_property
    def public(self) -> Known:
        return Known(self.stored, "data", self.count, self._fields)

    @cached_property
    def secrets(self) -> Known:
        """For scoring and profiling only."""
        return Known(self.stored, "secrets", self.count, self._fields)

    def first_values(self) -> Values:
        """The secrets of the first trace, and what is published of them."""
        published = [field.name for field in self.experiment.operation.published] if self.experiment else []
        values = {name: column[0] for name, column in self.secrets.items()}
        return values | {name: self.public[name][0] for name in published if name in self.public}

    def split(self, count: int, most: int | None = None) -> tuple["Recording", "Recording"]:
        """The first `count` traces, and at most `most` of those that follow."""
        rest = _Rows(self.stored, range(count, self.count)[:most])
        return replace(self, count=count), replace(self, stored=rest, count=rest.count)

    @property
    def name(self) -> str:
        return (
            self.experiment.target.name if self.experiment else Path(self.origin["source"] or "traces").name
        )

    @property
    def caveat(self) -> str:
        if self.experiment:
            return self.experiment.bench.caveat
        return open_bench(**self.settings["bench"]).caveat if self.settings else ""

    def describe(self) -> list[tuple[str, object]]:
        rows = (
            describe(self.settings)
            if self.settings
            else self.experiment.describe()
            if self.experiment
            else []
        )
        rows += [("Warning", _CHANGED)] * self.design_changed
        rows += [("Source", self.origin["source"])] if self.origin.get("source") else []
        window, longest = self.traces.window, int(self.stored.lengths[: self.count].max())
        samples = f"{window.start}:{window.stop}" + (f" of {longest}" if len(window) < longest else "")
        return [*rows, ("Traces", self.count), ("Samples", samples), *self.traces.describe()]

    @cached_property
    def _fields(self) -> dict[str, Field]:
        if not self.experiment:
            return {}
        operation = self.experiment.operation
        outputs = {f"output_{field.name}": field for field in operation.outputs}
        return outputs | {field.name: field for field in operation.inputs + operation.published}

    def _samples(self, length: int) -> range:
        phase, visit, samples = re.fullmatch(  # type: ignore[union-attr]
            r"(?s)(?:([^\d:#][^:#]*)(?:#([1-9]\d*))?(?::|$))?(.*)", self.window or ""
        ).groups()
        chosen = range(length)
        if phase:
            visits = [span for span in self.spans if span[0] == phase]
            if not visits:
                raise unknown("phase of these traces", phase, dict.fromkeys(span[0] for span in self.spans))
            visits = visits[int(visit) - 1 : int(visit)] if visit else visits
            chosen = chosen[visits[0][1] : visits[-1][2]] if visits else range(0)
        within = sample_range(samples or ":", len(chosen))
        return chosen[within.start : within.stop]


class _Rows(TraceSet):
    def __init__(self, source: TraceSet, rows: range) -> None:
        self._source, self._rows, chosen = source, rows, slice(rows.start, rows.stop)
        self.count, self.samples, self.dtype = len(rows), source.samples, source.dtype
        self.scale, self.offset, self.sample_interval_s = (
            source.scale,
            source.offset,
            source.sample_interval_s,
        )
        self.data = {name: column[chosen] for name, column in source.data.items()}
        self.secrets = {name: column[chosen] for name, column in source.secrets.items()}

    @property
    def lengths(self) -> np.ndarray:
        return self._source.lengths[self._rows.start : self._rows.stop]

    def read(self, traces: slice = slice(None), samples: slice = slice(None)) -> np.ndarray:
        return self._source.read(slice(self._rows[traces].start, self._rows[traces].stop), samples)


_rehearsals: dict[tuple, Experiment] = {}


def rehearsal(experiment: Experiment) -> Experiment:
    """The operation on inputs other than the run's, so that its phases give no secret away."""
    key = experiment.operation_name, experiment.generator, *experiment.target.design.hashes().values()
    if key not in _rehearsals:
        _rehearsals[key] = replace(experiment, seed=-1, given=(), window=None, one_secret=False)
    return _rehearsals[key]


def saved(
    result: _Result, campaign: str, recording: Recording, options: Mapping[str, Any], **settings: Any
) -> _Result:
    """An analysis of existing traces stores no batches, so it gets its folder once it has succeeded."""
    manifest = {"recording": recording.to_json(), **settings}
    run = RunFolder.create(options.get("folder"), campaign, manifest)
    with run.writing():
        return result.saved_in(run)


def clipped(spans: Sequence[Span], samples: range) -> list[Span]:
    cut = ((name, max(first, samples.start), min(end, samples.stop)) for name, first, end in spans)
    return [span for span in cut if span[1] < span[2]]


def _reader_options(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: options.get(name) for name in _READER_OPTIONS}
    return {name: value for name, value in given.items() if isinstance(value, np.ndarray) or value}


def _absolute(value: Any) -> Any:
    """An option as a manifest holds it; None for what exists only in memory."""
    if isinstance(value, list | tuple):
        entries = [_absolute(entry) for entry in value]
        return None if None in entries else entries
    if isinstance(value, str) and "=" in value and not Path(value).exists():
        name, _, path = value.partition("=")
        return f"{name}={Path(path).absolute()}"
    return str(Path(value).absolute()) if isinstance(value, str | Path) else value if value is True else None
