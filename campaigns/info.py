"""Describes targets, run folders and trace files, and runs nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sidelab.campaigns.catalogue import TargetList, targets
from sidelab.campaigns.core.experiment import describe
from sidelab.campaigns.core.report import Report, Result, Table
from sidelab.campaigns.sources import (
    Source,
    open_source,
    refuse_reader_options,
    run_folder_of,
    trace_facts,
    trace_values,
)
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.traces.stored import PART
from sidelab.lab.traces.traceset import TraceSet
from sidelab.targets.registry import is_target, load_target
from sidelab.targets.target import Target

__all__ = ["SourceInfo", "info", "targets"]


def info(source: Source, *, channel: str | None = None, raw: str | None = None) -> "TargetList | SourceInfo":
    """Describes a target, a run folder or traces, and runs nothing.

    Parameters
    ----------
    source : target, path or array
        A target, or whatever `open_source` takes.
    channel : str, optional
        An oscilloscope's channel, or an array in the file.
    raw : str, optional
        The type and length of bare samples, as in "int16:5000".

    Returns
    -------
    TargetList or SourceInfo
        A target's settings, protections and operations; or the count, length and known values of traces.

    Examples
    --------
    >>> import sidelab as sl
    >>> sl.info(np.zeros((5, 100), np.int16)).to_json()["samples"]
    100
    """
    if is_target(source):
        refuse_reader_options({"channel": channel, "raw": raw})
        return TargetList([load_target(source if isinstance(source, Target) else str(source))])
    run = run_folder_of(source)
    has_traces = run is None or any(shard.batch.start == 0 for shard in run.shards(PART))
    traces = open_source(source, channel=channel, raw=raw) if has_traces else None
    return SourceInfo(str(source if isinstance(source, str | Path) else "The source"), run, traces)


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
            values |= trace_values(traces)
        return values

    def report(self) -> Report:
        facts: list[tuple[str, object]] = []
        verdict = f"{self.source} holds traces."
        if run := self.run:
            verdict = f"{self.source} is a finished {run.campaign} run."
            if not run.finished:
                verdict = f"{self.source} is an unfinished {run.campaign} run. `sidelab resume` finishes it."
            facts += describe(run.manifest["experiment"]) if "experiment" in run.manifest else []
        facts += trace_facts(self.traces) if self.traces else []
        return Report(self.source, verdict, [Table("Contents", facts)])
