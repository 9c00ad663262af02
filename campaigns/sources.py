"""Opens a command's SOURCE when it is a run folder or a trace file."""

import logging
from pathlib import Path
from typing import Any

from sidelab.campaigns.core.experiment import Experiment
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.runs.folder import MANIFEST, RunFolder, resume_command
from sidelab.lab.traces.stored import PART, StoredTraces
from sidelab.lab.traces.traceset import TraceSet
from sidelab.targets.registry import BUILT_IN, refuse_undescribed


def is_run_folder(source: Path | str) -> bool:
    return (Path(source) / MANIFEST).is_file()


def open_source(source: Path | str | TraceSet, *, profiling: bool = False, **reader_options: Any) -> TraceSet:
    """The traces of a run folder, or of files with `open_traces`'s options.

    `profiling` asks for a file's profiling set. A source that has none gives the same traces as without it.
    """
    if isinstance(source, TraceSet):
        return source
    if not Path(source).exists():
        if str(source).isidentifier():
            raise UsageError(f"{str(source)!r} is no file, folder or target; targets: {', '.join(BUILT_IN)}")
        raise SidelabError(f"there is no file or folder {source}")
    if is_run_folder(source):
        for name in (name for name, value in reader_options.items() if value is not None):
            raise UsageError(f"--{name} is for trace files, and {source} is a run folder")
        return _traces_of(RunFolder(source))
    from sidelab.lab.formats import open_traces  # its libraries are slow to import

    try:
        return open_traces(source, profiling=profiling, **reader_options)
    except SidelabError:
        refuse_undescribed(source)
        raise


def _traces_of(run: RunFolder) -> StoredTraces:
    traces, command = StoredTraces(run), resume_command(run.path)
    if not run.finished:
        logging.getLogger("sidelab").warning(
            "%s is unfinished, and holds %d traces so far; %s finishes it", run.path, traces.count, command
        )
    elif traces.count < max(_promised(run), run.shards(PART)[-1].batch.stop):
        raise SidelabError(
            f"{run.path} has lost a shard after trace {traces.count:,}; {command} makes it again"
        )
    return traces


def _promised(run: RunFolder) -> int:
    """The traces that a finished run has at least. Attacks stop early, once they have succeeded."""
    return run.manifest.get("count", 0) if run.campaign in ("capture", "import", "tvla", "snr") else 0


def capture_settings(traces: TraceSet) -> dict[str, Any] | None:
    """The JSON form of `experiment_of`, which needs no target."""
    return traces.run.manifest.get("experiment") if isinstance(traces, StoredTraces) else None


def experiment_of(traces: TraceSet) -> Experiment | None:
    """How sidelab captured the traces, if it did. It holds the seed: keep it from attacks."""
    stored = capture_settings(traces)
    return Experiment.from_json(stored) if stored else None
