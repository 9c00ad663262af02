"""Makes a run folder from users' trace files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike

from sidelab.campaigns.core.campaign import Campaign
from sidelab.campaigns.core.keywords import recorded
from sidelab.campaigns.core.plots import Panel, Trace
from sidelab.campaigns.core.report import Plot, Report, Result, Table, counted
from sidelab.campaigns.sources import run_folder_of, trace_facts, trace_values
from sidelab.campaigns.traces.metadata import without_target
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.formats.names import listed
from sidelab.lab.formats.open_files import File, Known, given_values, named_files, open_traces
from sidelab.lab.formats.order import in_counting_order
from sidelab.lab.formats.stored import FileTraces
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.lab.support.cache import digest
from sidelab.lab.traces.stored import PART, StoredTraces, TraceWriter
from sidelab.lab.traces.traceset import TraceSet

_SHARD_BYTES = 64 << 20
_PLOTTED_SAMPLES = 1 << 23


@recorded
def import_traces(
    files: File | Sequence[File] | ArrayLike,
    *,
    channel: str | None = None,
    data: Known | None = None,
    groups: File | ArrayLike | None = None,
    labels: File | ArrayLike | None = None,
    transpose: bool = False,
    raw: str | None = None,
    folder: Path | str | None = None,
) -> "ImportResult":
    """Makes a run folder from trace files or an array: the samples unchanged, their scale and known values.

    Parameters
    ----------
    files : path, list of paths or array
        Trace files, a folder of them, or traces in memory, as in `open_source`.
    channel, data, groups, labels, transpose, raw
        As in `open_source`.
    folder : path, optional
        The run folder, which must be new or empty. By default it is a new one under `runs`.

    Returns
    -------
    ImportResult
        Every analysis takes its `folder` as a source.

    Examples
    --------
    >>> import sidelab as sl
    >>> imported = sl.import_traces(np.eye(4), groups=[0, 1, 0, 1], folder="set")
    >>> sl.open_source(imported.folder).data["group"].tolist()
    [0, 1, 0, 1]
    """
    RunFolder.check_free(folder)
    files = without_target(files) if isinstance(files, TraceSet) else files
    named = named_files(files)
    paths = [path.absolute() for path in in_counting_order(named)]
    if run := next(filter(run_folder_of, paths), None):
        raise UsageError(f"{run} is a run folder already; give it to any command as it is")
    source = open_traces(
        named or files, channel=channel, data=data, groups=groups, labels=labels, transpose=transpose, raw=raw
    )
    known = [(name, file) for name, file in given_values(data, groups, labels) if isinstance(file, Path)]
    options = {
        "paths": list(map(str, paths)),
        "channel": channel,
        "data": [f"{name}={file.absolute()}" if name else str(file.absolute()) for name, file in known],
        "transpose": transpose,
        "raw": raw,
    }
    return Import(_Reader(options, source), source.count, _fingerprint(source)).start({"folder": folder})


@dataclass(frozen=True)
class _Reader:
    """The arguments of `open_traces`, and what they gave, unless the run is resumed."""

    options: dict[str, Any]
    traces: FileTraces | None = None

    def to_json(self) -> dict[str, Any]:
        return self.options


@dataclass(frozen=True)
class Import(Campaign["ImportResult"]):
    name = "import"

    reader: _Reader
    count: int
    fingerprint: str

    def prepare(self, runner: Runner) -> dict[str, Any]:
        return {name: getattr(self.reader.traces, name) for name in ("channel", "channels", "calibration")}

    def execute(self, run: RunFolder, runner: Runner) -> "ImportResult":
        if run.missing(PART, self.count):
            source = self.reader.traces or self._reopen(run)
            size = max(1, _SHARD_BYTES // (source.samples * source.dtype.itemsize))
            # Copying waits for the disk, so more workers would gain nothing.
            Runner(1).fill(run, PART, self.count, size, partial(_copy, source, source.lengths), "Importing")
        return ImportResult(StoredTraces(run))

    @classmethod
    def restore(cls, name: str, run: RunFolder) -> Any:
        return _Reader(run.manifest[name]) if name == "reader" else super().restore(name, run)

    def _reopen(self, run: RunFolder) -> FileTraces:
        if not (paths := named_files(self.reader.options["paths"])):
            raise SidelabError(f"{run.path} comes from traces in memory; import them again")
        source = open_traces(**self.reader.options)
        if _fingerprint(source) != self.fingerprint or in_counting_order(paths) != paths:
            raise SidelabError(
                f"the files or values that {run.path} comes from have changed; import them again"
            )
        return source


def _fingerprint(source: FileTraces) -> str:
    files = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, source.files)]
    values = sorted(
        (name, digest(rows.tobytes())) for name, rows in {**source.data, **source.secrets}.items()
    )
    return digest(files, values, source.count, source.samples)


def _copy(source: FileTraces, lengths: np.ndarray, batch: range, shard: h5py.File) -> None:
    rows = slice(batch.start, batch.stop)
    writer = TraceWriter(shard)
    step = _SHARD_BYTES // source.dtype.itemsize
    for first in range(0, source.samples, step):
        writer(source.read(rows, slice(first, first + step)))
    data, secrets = (
        {name.replace("/", "_"): values[rows] for name, values in named.items()}
        for named in (source.data, source.secrets)
    )
    writer.finish(lengths[rows], data, secrets)


@dataclass(frozen=True)
class ImportResult(Result):
    traces: StoredTraces

    def values(self) -> dict[str, Any]:
        manifest = self.traces.run.manifest
        return trace_values(self.traces) | {
            "channel": manifest["channel"] or None,
            "channels": manifest["channels"],
        }

    def report(self) -> Report:
        traces, manifest = self.traces, self.traces.run.manifest
        shown = min(int(traces.lengths[0]), _PLOTTED_SAMPLES)

        def draw() -> Panel:
            trace = Trace(traces.read(slice(1), slice(shown))[0], scale=traces.scale, offset=traces.offset)
            return Panel([trace], y=traces.unit or "Stored value")

        shortest = int(traces.lengths.min())
        facts = [
            ("From", listed(manifest["reader"]["paths"]) or None),
            ("Channel", manifest["channel"] or None),
            ("Other channels", listed([c for c in manifest["channels"] if c != manifest["channel"]]) or None),
            *trace_facts(traces),
        ]
        length = f"{shortest:,} to {traces.samples:,}" if shortest < traces.samples else f"{shortest:,}"
        title = "The first trace" if shown == traces.lengths[0] else "The start of the first trace"
        return Report(
            "Imported traces",
            f"Imported {counted(traces.count, 'trace')} of {length} samples.",
            [Plot(title, draw), Table("Contents", [fact for fact in facts if fact[1] is not None])],
        )
