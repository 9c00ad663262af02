"""Writes the traces of any source as a file for other tools."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from numpy.typing import ArrayLike

from sidelab.campaigns.core.experiment import Options
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.report import Report, Result, Table, counted
from sidelab.campaigns.sources import (
    Source,
    open_source,
    refuse_reader_options,
    refuse_target_options,
    trace_values,
)
from sidelab.campaigns.traces.metadata import without_target
from sidelab.lab.formats.open_files import File, Known
from sidelab.lab.formats.writing import require_writable, write_traces
from sidelab.lab.traces.traceset import TraceSet
from sidelab.targets.registry import is_target
from sidelab.targets.target import Target


@checked
def export_traces(
    source: Source,
    file: Path | str,
    n: int | None = None,
    *,
    channel: str | None = None,
    data: Known | None = None,
    groups: File | ArrayLike | None = None,
    labels: File | ArrayLike | None = None,
    secrets: bool = True,
    **options: Unpack[Options],
) -> "ExportResult":
    """Writes traces as a file for other tools.

    Parameters
    ----------
    source : target, path or array
        A target, whose traces are captured first, or whatever `open_source` takes.
    file : path
        A new file. Its suffix chooses the format: .npy, .h5, .trs or .csv.
    n : int, optional
        How many traces of a target to capture; 100 by default.
    channel, data, groups, labels
        For files and arrays, as in `open_source`.
    secrets : bool
        False leaves stored keys out.
    **options
        For a target: `settings`, `protect`, `operation`, `inputs`, `window`, `bench`, `seed`, `generator`,
        `jobs`, `cluster` and `folder` (docs/runs.md).

    Returns
    -------
    ExportResult
        Its `files` are `file`, then those of the known values that the format cannot hold.

    Examples
    --------
    >>> import sidelab as sl
    >>> written = sl.export_traces(np.ones((4, 50)), "set.npy", groups=[0, 1, 0, 1])
    >>> [file.name for file in written.files]
    ['set.npy', 'set.group.npy']
    """
    require_writable(Path(file))
    reader: dict[str, Any] = {"channel": channel, "data": data, "groups": groups, "labels": labels}
    if is_target(source):
        from sidelab.campaigns.capture import capture

        refuse_reader_options(reader)
        traces: TraceSet = capture(source if isinstance(source, Target) else str(source), n, **options).traces
    else:
        refuse_target_options(options, n=n, window=options.get("window"))
        traces = open_source(source, **reader)
    return ExportResult(traces, write_traces(without_target(traces), file, secrets=secrets))


@dataclass(frozen=True)
class ExportResult(Result):
    traces: TraceSet
    #: The file of traces, then those of the values that its format cannot hold.
    files: list[Path]

    def values(self) -> dict[str, Any]:
        values = trace_values(self.traces)
        kept = {name: values[name] for name in ("traces", "samples", "unit", "sample_interval_s")}
        return {"file": str(self.files[0]), "files": list(map(str, self.files)), **kept}

    def report(self) -> Report:
        traces = self.traces
        verdict = f"Wrote {counted(traces.count, 'trace')} of {traces.samples:,} samples"
        sizes = Table("Files", [(str(file), file.stat().st_size) for file in self.files], ("File", "Bytes"))
        return Report("Exported traces", f"{verdict} to {self.files[0]}.", [sizes])
