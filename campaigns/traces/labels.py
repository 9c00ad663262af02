"""A class for each trace, for SNR and templates: from a file, from a stored value, or from an attack."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from sidelab.analysis.class_sums import MAX_CLASSES
from sidelab.analysis.snr import Snr
from sidelab.analysis.templates import class_of
from sidelab.campaigns.capture import create_run
from sidelab.campaigns.core.campaign import check_count
from sidelab.campaigns.core.experiment import Experiment, target_for
from sidelab.campaigns.core.storing import store_traces
from sidelab.campaigns.cpa.acquisition import Acquisition, evidence_of, secret_names
from sidelab.campaigns.cpa.evidence import SUM_BYTES, TraceEvidence
from sidelab.campaigns.cpa.leaks import column_of, guesses_of
from sidelab.campaigns.sources import refuse_reader_options
from sidelab.campaigns.traces.preparation import Preparation
from sidelab.campaigns.traces.recording import AnalysisOptions, Recording
from sidelab.campaigns.traces.sample_cache import ColumnReader
from sidelab.lab.errors import SidelabError, UsageError, unknown
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.lab.traces.traceset import TraceSet
from sidelab.targets.attacks import CorrelationAttack, Leak, Part, Ranking
from sidelab.targets.fields import Role
from sidelab.targets.predictions import hamming_weight

#: Neighbouring predictions share a class until it has this many traces.
_CLASS_TRACES = 10
_FIELD_TRACES = 1024
_POOLED_LEAKS = 1024
_POOLED_VALUES = 1 << 24


@dataclass(frozen=True)
class Labelled:
    name: str
    #: One class a trace, from 0, and the lowest value that each class stands for.
    classes: np.ndarray
    values: np.ndarray
    #: Where it is sought.
    samples: range
    #: For a value that is pooled over many windows, their traces one below the other. `samples` is the first.
    stack: TraceSet | None = None
    #: The public bytes that the classes follow from, where all traces have one secret.
    public: np.ndarray | None = None

    def located(self, reader: ColumnReader) -> tuple[ColumnReader, range]:
        """Where to read it."""
        return (ColumnReader(self.stack), range(self.stack.samples)) if self.stack else (reader, self.samples)

    @classmethod
    def of(cls, name: str, labels: np.ndarray, samples: range, least: int = 1) -> "Labelled":
        present, counts = np.unique(labels, return_counts=True)
        if len(present) > MAX_CLASSES:
            raise UsageError(f"{name} takes {len(present):,} values; the limit is {MAX_CLASSES:,} classes")
        firsts, size = [0], 0
        for index, count in enumerate(counts.tolist()):
            if size >= least:
                firsts.append(index)
                size = 0
            size += count
        values = present[firsts[:-1] if size < least and len(firsts) > 1 else firsts]
        return cls(name, class_of(values, labels).astype(np.uint16), values, samples)


def stored_labels(recording: Recording, field: str | None) -> dict[str, np.ndarray]:
    """The weight of one element of a stored value, or else each column of the traces' labels."""
    stored, count = recording.stored, recording.count
    if not field:
        if "label" not in stored.data:
            raise UsageError("the traces have no labels; give --labels FILE, --field NAME or a --model")
        columns = stored.data["label"][:count].reshape(count, -1).T
        return {"label" if len(columns) == 1 else f"label {i}": column for i, column in enumerate(columns)}
    name, index = _parsed_field(field)
    if name not in stored.data and name not in stored.secrets:
        raise unknown("field", name, [*stored.data, *stored.secrets])
    column = (stored.data if name in stored.data else stored.secrets)[name][:count].reshape(count, -1)
    if index >= column.shape[1] or column.dtype.kind not in "iu":
        raise UsageError(f"--field {field}: {name} has {column.shape[1]} elements of {column.dtype}")
    return {f"weight of {name}[{index}]": hamming_weight(column[:, index])}


def labelled_columns(recording: Recording, field: str | None) -> list[Labelled]:
    samples = range(recording.traces.samples)
    return [Labelled.of(name, labels, samples) for name, labels in stored_labels(recording, field).items()]


@dataclass(frozen=True)
class _Shape:
    cycles: int
    weights: tuple[float, ...]


def key_of(part: Part, position: int) -> Hashable:
    """Names the variable of one of a part's leaks. Merged leaks of one shape have the same."""
    leak = part.leaks[position]
    if leak.merged and leak.cycles:
        return _Shape(len(leak.cycles), tuple(np.abs(leak.weights or ()).tolist()))
    return part.index, position


class _Stack(TraceSet):
    """Windows of equal width as further traces, each less its own mean, which is no leak."""

    def __init__(self, reader: ColumnReader, count: int, windows: Sequence[range]) -> None:
        self._values = np.vstack([reader.centred(count, window).astype(np.float32) for window in windows])
        (self.count, self.samples), self.dtype = self._values.shape, self._values.dtype

    def read(self, traces: slice = slice(None), samples: slice = slice(None)) -> np.ndarray:
        return self._values[traces, samples]


class _Profiling(TraceEvidence):
    """Answers an attack with the right guesses, and notes what they predict."""

    def __init__(self, *arguments: Any, right: np.ndarray) -> None:
        super().__init__(*arguments)
        self._right = right
        #: By `key_of`, then by where it is: the part, and its true predictions.
        self._seen: dict[Hashable, dict[range, tuple[Part, np.ndarray]]] = defaultdict(dict)

    def rank(self, parts: Sequence[Part]) -> list[Ranking]:
        rankings = []
        for part in parts:
            right = self._right[:, part.index]
            for position, leak in enumerate(part.leaks):
                seen, samples = self._seen[key_of(part, position)], self.samples_of(leak.cycles)
                if not leak.merged:
                    seen.clear()
                whole = (
                    not leak.merged
                    or not leak.cycles
                    or 0 <= leak.cycles.start < leak.cycles.stop <= self.cycles
                )
                if whole and (
                    not seen or len(seen) < min(_POOLED_LEAKS, _POOLED_VALUES // (self.count * len(samples)))
                ):
                    seen[samples] = part, column_of(leak, right, self.count)
            scores = 1.0 * (np.arange(guesses_of(part.leaks[0])) == right[0])
            rankings.append(Ranking(scores, True, self._cycle(part.leaks[0], right)))
        return rankings

    def labelled(self, part_name: str) -> dict[Hashable, Labelled]:
        variables = {}
        for key, seen in ((key, seen) for key, seen in self._seen.items() if seen):
            first, (part, _) = next(iter(seen.items()))
            # A sampling clock that is no multiple of the device's makes some windows a sample longer.
            windows = [window[: min(map(len, seen))] for window in seen]
            labels = np.concatenate([column for _, column in seen.values()])
            variable = Labelled.of(f"{part_name} {part.index}", labels, windows[0], _CLASS_TRACES)
            if isinstance(key, tuple) and len(self._right) == 1:
                variable = replace(variable, public=part.leaks[key[1]].public)
            if isinstance(key, _Shape):
                name = f"{len(seen):,} values of {len(first)} samples, pooled"
                variable = replace(variable, name=name, stack=_Stack(self.reader, self.count, windows))
            variables[key] = variable
        return variables

    def _cycle(self, leak: Leak, right: np.ndarray) -> int:
        if leak.cycles is None or leak.merged:
            return leak.cycles.start if leak.cycles else 0
        return leak.cycles.start + int(
            np.abs(self.correlate(column_of(leak, right, self.count), leak.cycles)).argmax()
        )


def labelled_by_attack(
    recording: Recording, attack: CorrelationAttack, parts: int
) -> dict[Hashable, Labelled]:
    """Each leak's true value in each trace, by `key_of`. It needs the secret: this is profiling."""
    names = secret_names(recording)
    if not names:
        raise UsageError(f"the model {attack.name} needs the traces' key; give it with --data key=FILE")
    if all(map(recording.secrets.is_constant, names)):
        right = np.array([attack.true_guesses(recording.first_values())])
    elif attack.movable:
        keys = zip(*(recording.secrets[name] for name in names), strict=True)
        right = np.array([attack.true_guesses(dict(zip(names, key, strict=True))) for key in keys])
    else:
        raise UsageError(f"the attack {attack.name} needs one secret in all traces")
    evidence = evidence_of(recording, _Profiling, right=right)
    attack.recover(evidence, parts)
    if not (variables := evidence.labelled(attack.part_name)):
        raise SidelabError(
            f"with {recording.count:,} traces, the attack {attack.name} did not find where to look"
        )
    return variables


def ratios(recording: Recording, variables: Sequence[Labelled], runner: Runner) -> Iterator[np.ndarray]:
    """Each variable's SNR in its samples. Neighbours with the same samples share a pass over the traces."""
    shared = ColumnReader(recording.traces)
    for _, group in groupby(variables, lambda variable: (variable.samples, variable.stack)):
        together = list(group)
        reader, samples = together[0].located(shared)
        classes = max(len(variable.values) for variable in together)
        labels = np.stack([variable.classes for variable in together], axis=1)
        width, strips = max(64, SUM_BYTES // (8 * classes * len(together))), []
        for start in range(0, len(samples), width):
            strip = samples[start : start + width]
            new = partial(Snr, classes, len(strip), len(together))
            strips.append(reader.summed(new, labels, strip, runner).ratio())
        yield from np.hstack(strips)


@dataclass(frozen=True)
class ProfilingSet:
    """Traces of a target with every input fresh, for labels from `field`."""

    experiment: Experiment
    field: str

    @classmethod
    def wanted(cls, target: Any, model: str | None, field: str | None, options: AnalysisOptions) -> bool:
        """Whether the labels are to come from a field, for want of an attack or by choice."""
        device = target_for(target, options)
        attacked = (attack.operation for attack in device.correlation_attacks())
        return bool(field) or not (
            model or any(options.get("operation") in (None, name) for name in attacked)
        )

    @classmethod
    def plan(cls, target: Any, field: str | None, options: AnalysisOptions) -> "ProfilingSet":
        refuse_reader_options(options)
        experiment = Experiment.plan(target, options)
        operation = experiment.operation
        inputs = sorted(operation.inputs, key=lambda each: each.role is not Role.SECRET)
        counts = {each.name: each.encoding.count for each in inputs}
        counts |= {f"output_{each.name}": each.encoding.count for each in operation.outputs}
        name, index = _parsed_field(field or next(iter(counts), "none"))
        if name not in counts:
            raise unknown("field", name, counts)
        if index >= counts[name]:
            raise UsageError(f"--field {field}: {name} has {counts[name]} elements")
        return cls(experiment, f"{name}:{index}")

    def create_run(
        self, campaign: str, n: int | None, options: AnalysisOptions, runner: Runner, **more: Any
    ) -> RunFolder:
        count, preparation = check_count(_FIELD_TRACES if n is None else n), asdict(Preparation.of(options))
        return create_run(
            campaign,
            self.experiment,
            options,
            runner,
            count,
            field=self.field,
            preparation=preparation,
            **more,
        )

    def captured(self, run: RunFolder, runner: Runner, count: int) -> Recording:
        traces = store_traces(run, runner, self.experiment, count)
        return Recording(traces, traces.count, Preparation.of(run.manifest["preparation"]), self.experiment)


def resumed_plan(run: RunFolder) -> Acquisition | ProfilingSet:
    if "field" in run.manifest:
        return ProfilingSet(Experiment.resumed(run), run.manifest["field"])
    return Acquisition.resumed(run)


def uses_attack(recording: Recording, model: str | None, field: str | None) -> bool:
    """Labels come first; without them, a known secret and an attack give the classes."""
    return bool(model or (not field and "label" not in recording.stored.data and secret_names(recording)))


def check_label_options(model: str | None, field: str | None, options: AnalysisOptions) -> None:
    if sum(choice is not None for choice in (model, field, options.get("labels"))) > 1:
        raise UsageError("give only one of --model, --field and --labels")


def _parsed_field(written: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?s)(.*?)(?::(\d+))?", written)
    assert match
    return match[1], int(match[2] or 0)
