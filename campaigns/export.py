"""Writes the traces of any source as a file for other tools."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from sidelab.campaigns.core.campaign import check_count
from sidelab.campaigns.core.experiment import Options
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.report import Report, Result, Table, counted
from sidelab.campaigns.sources import (
    READER_OPTIONS,
    Source,
    given_options,
    open_source,
    refuse_reader_options,
    refuse_target_options,
    trace_values,
)
from sidelab.campaigns.traces.metadata import without_target
from sidelab.campaigns.traces.preparation import Preparation, PreparationOptions, with_known_values
from sidelab.campaigns.traces.recording import AnalysisOptions, Recording
from sidelab.lab.errors import UsageError
from sidelab.lab.formats.writing import require_writable, write_traces
from sidelab.lab.traces.traceset import TraceSet
from sidelab.targets.registry import is_target
from sidelab.targets.target import Target

if TYPE_CHECKING:
    from sidelab.campaigns.faults.outputs import OutputsResult


@checked
def export_traces(
    source: Source,
    file: Path | str,
    n: int | None = None,
    *,
    secrets: bool = True,
    **options: Unpack[AnalysisOptions],
) -> "ExportResult | OutputsResult":
    """Writes traces, as they are or prepared, as a file for other tools or for later analyses.

    A run of `faults` or `glitch` has no traces. Its wrong outputs are written, as a .csv table.

    Parameters
    ----------
    source : target, path or array
        A target, whose traces are captured first, or whatever `open_source` takes.
    file : path
        A new file. Its suffix chooses the format: .npy, .h5, .trs or .csv.
    n : int, optional
        How many traces: by default all that exist, or 100 of a target.
    secrets : bool
        False leaves stored keys out.
    **options
        `window`, and those that prepare the traces (docs/preparing.md). For files and arrays: `channel`,
        `data`, `groups`, `labels`, `raw` and `transpose`, as in `open_source`. For a target: `settings`,
        `protect`, `operation`, `inputs`, `bench`, `seed`, `generator`, `jobs`, `cluster` and `folder`
        (docs/runs.md).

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
    if not is_target(source) and isinstance(source, str | Path) and Path(source).is_dir():
        from sidelab.campaigns.faults.outputs import export_wrong_outputs, is_fault_run

        if is_fault_run(source):
            refuse_target_options(options)
            if unused := given_options(
                options, ("window", *READER_OPTIONS, *PreparationOptions.__annotations__)
            ):
                raise UsageError(f"{source} holds faults and no traces, so leave out `{next(iter(unused))}=`")
            return export_wrong_outputs(source, Path(file), n if n is None else check_count(n), secrets)
    require_writable(Path(file))
    rest: Mapping[str, Any] = {**options, "folder": None}
    if is_target(source):
        source, rest = capture_for_preparing(source, n, options, options.get("folder"))
        n = None
    if n is None and not given_options(rest, ("window", *PreparationOptions.__annotations__)):
        refuse_target_options(rest)
        traces, remarks = open_source(source, **given_options(rest, READER_OPTIONS)), []
    else:
        recording = replace(Recording.open(source, n, rest), read_once=True)
        traces, remarks = with_known_values(recording), list(recording.notes.remarks)
    return ExportResult(traces, write_traces(without_target(traces), file, secrets=secrets), remarks)


def capture_for_preparing(
    target: Any, n: int | None, options: Mapping[str, Any], folder: Path | str | None
) -> tuple[TraceSet, dict[str, Any]]:
    """A target's traces, and the options that are left for `Recording.open`."""
    from sidelab.campaigns.capture import capture

    refuse_reader_options(options)
    Preparation.of(options, captured=True)  # a mistake shows before the capture
    own: Any = {name: value for name, value in options.items() if name in Options.__annotations__}
    rest = {name: value for name, value in options.items() if name not in own}
    own["folder"] = folder
    return capture(target if isinstance(target, Target) else str(target), n, **own).traces, rest


@dataclass(frozen=True)
class ExportResult(Result):
    traces: TraceSet
    #: The file of traces, then those of the values that its format cannot hold.
    files: list[Path]
    #: What the preparation found.
    remarks: Sequence[str] = ()

    def values(self) -> dict[str, Any]:
        values = trace_values(self.traces)
        kept = {name: values[name] for name in ("traces", "samples", "unit", "sample_interval_s")}
        return {"file": str(self.files[0]), "files": list(map(str, self.files)), **kept}

    def report(self) -> Report:
        traces = self.traces
        verdict = f"Wrote {counted(traces.count, 'trace')} of {traces.samples:,} samples"
        sizes = Table("Files", [(str(file), file.stat().st_size) for file in self.files], ("File", "Bytes"))
        return Report("Exported traces", " ".join([f"{verdict} to {self.files[0]}.", *self.remarks]), [sizes])
