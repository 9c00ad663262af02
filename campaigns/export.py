"""Writes the traces of any source as a file for other tools."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from sidelab.campaigns.core.experiment import Options
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.report import Report, Result, Table
from sidelab.campaigns.sources import open_source
from sidelab.lab.errors import UsageError
from sidelab.lab.formats.open_files import File, Known
from sidelab.lab.formats.writing import require_writable, write_traces
from sidelab.lab.traces.traceset import TraceSet
from sidelab.targets.registry import is_target
from sidelab.targets.target import Target


@checked
def export_traces(
    source: str | Path | Target | TraceSet,
    file: Path | str,
    n: int | None = None,
    *,
    channel: str | None = None,
    data: Known | None = None,
    groups: File | None = None,
    labels: File | None = None,
    secrets: bool = True,
    **options: Unpack[Options],
) -> "ExportResult":
    """The suffix of `file` chooses the format. A target's `n` traces are captured first."""
    require_writable(Path(file))
    reader = {"channel": channel, "data": data or None, "groups": groups, "labels": labels}
    if isinstance(source, Target) or (not isinstance(source, TraceSet) and is_target(source)):
        from sidelab.campaigns.capture import capture

        for name in (name for name, value in reader.items() if value is not None):
            raise UsageError(f"--{name} is for trace files, not for a target")
        traces: TraceSet = capture(source if isinstance(source, Target) else str(source), n, **options).traces
    else:
        if n is not None or any(
            options.get(name) for name in ("settings", "protect", "operation", "inputs", "window")
        ):
            raise UsageError(
                f"-n, --set, --protect, --operation, --inputs and --window need a target, not {source}"
            )
        traces = open_source(source, profiling=False, **reader)
    return ExportResult(traces, write_traces(traces, file, secrets=secrets))


@dataclass(frozen=True)
class ExportResult(Result):
    traces: TraceSet
    #: The file of traces, then those of the values that its format cannot hold.
    files: list[Path]

    def values(self) -> dict[str, Any]:
        return {
            "file": str(self.files[0]),
            "files": list(map(str, self.files)),
            "traces": self.traces.count,
            "samples": self.traces.samples,
            "unit": self.traces.unit,
            "sample_interval_s": self.traces.sample_interval_s,
        }

    def report(self) -> Report:
        traces = self.traces
        verdict = f"Wrote {traces.count:,} trace{'s' * (traces.count > 1)} of {traces.samples:,} samples"
        sizes = Table("Files", [(str(file), file.stat().st_size) for file in self.files], ("File", "Bytes"))
        return Report("Exported traces", f"{verdict} to {self.files[0]}.", [sizes])
