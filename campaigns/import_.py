"""Makes a run folder from users' trace files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sidelab.campaigns.core.plots import draw_trace
from sidelab.campaigns.core.report import Plot, Report, Result, Table
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.formats.names import listed
from sidelab.lab.formats.open_files import File, Known, each_file, given_values, open_traces
from sidelab.lab.formats.order import in_counting_order
from sidelab.lab.formats.stored import FileTraces, physical
from sidelab.lab.runs.folder import MANIFEST, RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.lab.support.cache import digest
from sidelab.lab.traces.stored import PART, StoredTraces, TraceWriter

_SHARD_BYTES = 64 << 20
_PLOTTED_SAMPLES = 1 << 23


def import_traces(
    files: File | Sequence[File],
    *,
    channel: str | None = None,
    data: Known | None = None,
    groups: File | np.ndarray | None = None,
    labels: File | np.ndarray | None = None,
    transpose: bool = False,
    folder: Path | str | None = None,
) -> "ImportResult":
    """Copies the samples unchanged, with their scale and known values. The arguments are `open_traces`'s."""
    RunFolder.check_free(folder)
    paths = [path.absolute() for path in in_counting_order(list(map(Path, each_file(files))))]
    for path in (path for path in paths if (path / MANIFEST).is_file()):
        raise UsageError(f"{path} is a run folder already; give it to any command as it is")
    source = open_traces(files, channel=channel, data=data, groups=groups, labels=labels, transpose=transpose)
    known = given_values(data, groups, labels)
    known_files = [(name, Path(file).absolute()) for name, file in known if not isinstance(file, np.ndarray)]
    reader = {
        "paths": list(map(str, paths)),
        "channel": channel,
        "data": [f"{name}={file}" if name else str(file) for name, file in known_files],
        "transpose": transpose,
    }
    manifest = {
        "count": source.count,
        "reader": reader,
        "channel": source.channel,
        "channels": source.channels,
        "fingerprint": _fingerprint(source),
        "calibration": {
            name: getattr(source, name) for name in ("scale", "offset", "unit", "sample_interval_s")
        },
    }
    return finish(RunFolder.create(folder, "import", manifest), Runner(1), source)


def finish(run: RunFolder, runner: Runner, source: FileTraces | None = None) -> "ImportResult":
    count = run.manifest["count"]
    with run.writing():
        if run.missing(PART, count):
            source = source or _reopened(run)
            size = max(1, _SHARD_BYTES // (source.samples * source.dtype.itemsize))
            # Copying waits for the disk, so more workers would gain nothing.
            Runner(1).fill(run, PART, count, size, partial(_copy, source, source.lengths), "Importing")
        return ImportResult(StoredTraces(run)).saved_in(run)


def _reopened(run: RunFolder) -> FileTraces:
    source = open_traces(**run.manifest["reader"])
    paths = list(map(Path, run.manifest["reader"]["paths"]))
    if _fingerprint(source) != run.manifest["fingerprint"] or in_counting_order(paths) != paths:
        raise SidelabError(f"the files or values that {run.path} comes from have changed; import them again")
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
        traces, manifest = self.traces, self.traces.run.manifest
        return {
            "traces": traces.count,
            "samples": traces.samples,
            "sample_interval_s": traces.sample_interval_s,
            "unit": traces.unit,
            "channel": manifest["channel"] or None,
            "channels": manifest["channels"],
            "data": list(traces.data),
            "secrets": list(traces.secrets),
        }

    def report(self) -> Report:
        traces, manifest = self.traces, self.traces.run.manifest
        shown = min(int(traces.lengths[0]), _PLOTTED_SAMPLES)

        def draw(figure: Any) -> None:
            axes = figure.subplots()
            draw_trace(axes, physical(traces, traces.read(slice(1), slice(shown)))[0])
            axes.set(xlabel="Sample", ylabel=traces.unit or "Stored value")

        shortest = int(traces.lengths.min())
        facts = [
            ("From", listed(manifest["reader"]["paths"])),
            ("Channel", manifest["channel"] or None),
            ("Other channels", listed([c for c in manifest["channels"] if c != manifest["channel"]]) or None),
            ("Sample interval (s)", traces.sample_interval_s),
            ("Unit", traces.unit or None),
            ("Stored as", traces.dtype.name),
            ("Known values", ", ".join(traces.data) or None),
            ("Secrets, for scoring only", ", ".join(traces.secrets) or None),
        ]
        length = f"{shortest:,} to " * (shortest < traces.samples) + f"{traces.samples:,}"
        title = "The first trace" if shown == traces.lengths[0] else "The start of the first trace"
        return Report(
            "Imported traces",
            f"Imported {traces.count:,} trace{'s' * (traces.count > 1)} of {length} samples.",
            [Plot(title, draw), Table("Contents", [fact for fact in facts if fact[1] is not None])],
        )
