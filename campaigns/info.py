"""Describes targets, run folders and trace files, and runs nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sidelab.campaigns.catalogue import TargetList, targets
from sidelab.campaigns.core.experiment import describe
from sidelab.campaigns.core.report import Report, Result, Table
from sidelab.campaigns.sources import is_run_folder, open_source
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.traces.stored import PART
from sidelab.lab.traces.traceset import TraceSet
from sidelab.targets.registry import is_target, load_target
from sidelab.targets.target import Target

__all__ = ["SourceInfo", "info", "targets"]


def info(source: str | Path | Target, *, channel: str | None = None) -> "TargetList | SourceInfo":
    if isinstance(source, Target) or is_target(source):
        return TargetList([load_target(source if isinstance(source, Target) else str(source))])
    run = RunFolder(source) if is_run_folder(source) else None
    has_traces = run is None or any(shard.batch.start == 0 for shard in run.shards(PART))
    return SourceInfo(str(source), run, open_source(source, channel=channel) if has_traces else None)


@dataclass(frozen=True)
class SourceInfo(Result):
    source: str
    run: RunFolder | None
    traces: TraceSet | None

    def values(self) -> dict[str, Any]:
        values: dict[str, Any] = {"source": self.source}
        if self.run:
            stored = self.run.manifest.get("experiment", {})
            values |= {"campaign": self.run.campaign, "finished": self.run.finished}
            values |= {key: value for key, value in stored.items() if key != "inputs"}
        if traces := self.traces:
            values |= {"traces": traces.count, "samples": traces.samples, "dtype": traces.dtype.name}
            values |= {"unit": traces.unit, "sample_interval_s": traces.sample_interval_s}
            values |= {"data": list(traces.data), "secrets": list(traces.secrets)}
        return values

    def report(self) -> Report:
        facts: list[tuple[str, object]] = []
        verdict = f"{self.source} holds traces."
        if run := self.run:
            state = "a finished" if run.finished else "an unfinished"
            verdict = f"{self.source} is {state} {run.campaign} run." + " `sidelab resume` finishes it." * (
                not run.finished
            )
            facts += describe(run.manifest["experiment"]) if "experiment" in run.manifest else []
        if traces := self.traces:
            facts += [("Traces", traces.count), ("Samples", traces.samples), ("Stored as", traces.dtype.name)]
            facts += [("Unit", traces.unit or None), ("Sample interval (s)", traces.sample_interval_s)]
            facts += [
                ("Public data", ", ".join(traces.data) or None),
                ("Secrets", ", ".join(traces.secrets) or None),
            ]
        return Report(self.source, verdict, [Table("Contents", facts)])
