"""Opens a command's SOURCE when it is a run folder or a trace file."""

from pathlib import Path
from typing import Any

from sidelab.campaigns.experiment import Experiment
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.runfolder import MANIFEST, RunFolder
from sidelab.lab.stored_traces import StoredTraces
from sidelab.lab.traceset import TraceSet
from sidelab.targets.registry import BUILT_IN


def is_run_folder(source: Path | str) -> bool:
    return (Path(source) / MANIFEST).is_file()


def open_source(source: Path | str | TraceSet, **reader_options: Any) -> TraceSet:
    """The traces of a run folder, or of files with `open_traces`'s options."""
    if isinstance(source, TraceSet):
        return source
    if not Path(source).exists():
        if str(source).isidentifier():
            raise UsageError(f"{str(source)!r} is no file, folder or target; targets: {', '.join(BUILT_IN)}")
        raise SidelabError(f"there is no file or folder {source}")
    if is_run_folder(source):
        for name in (name for name, value in reader_options.items() if value is not None):
            raise UsageError(f"--{name} is for trace files, and {source} is a run folder")
        return StoredTraces(RunFolder(source))
    from sidelab.lab.formats import open_traces  # its libraries are slow to import

    return open_traces(source, **reader_options)


def experiment_of(traces: TraceSet) -> Experiment | None:
    """How sidelab captured the traces, if it did. It holds the seed: keep it from attacks."""
    stored = traces.run.manifest.get("experiment") if isinstance(traces, StoredTraces) else None
    return Experiment.from_json(stored) if stored else None
