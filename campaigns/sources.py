"""Opens a command's SOURCE: a run folder, trace files or an array. Says which options each kind takes."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from sidelab.campaigns.traces.metadata import without_target
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.runs.folder import MANIFEST, RunFolder, resume_command
from sidelab.lab.traces.arrays import ArrayTraces
from sidelab.lab.traces.stored import PART, StoredTraces
from sidelab.lab.traces.traceset import TraceSet
from sidelab.targets.registry import BUILT_IN, is_target, refuse_undescribed
from sidelab.targets.target import Target

Source = str | Path | Sequence[str | Path] | Target | TraceSet | ArrayLike
READER_OPTIONS = ("channel", "data", "groups", "labels", "transpose", "raw")
_TARGET_OPTIONS = ("settings", "protect", "operation", "inputs", "bench", "generator")
_DEFAULTS = {"bench": "sim", "generator": True}


def open_source(source: Source, *, profiling: bool = False, **reader_options: Any) -> TraceSet:
    """Opens traces, and reads no samples until they are asked for.

    Parameters
    ----------
    source : path, list of paths, array or TraceSet
        A run folder, trace files or a folder of them (docs/trace-files.md); or traces × samples as an
        array, a memory map, an HDF5 data set or a list of rows. A vector is one trace.
    profiling : bool
        Of a file with a profiling set and an attack set, read the first. Other sources ignore it.
    **reader_options
        For files and arrays. `data` maps names such as "plaintext" and "key" to arrays or files, with one
        row a trace; `groups` holds one 0 or 1 a trace, and `labels` one class. `channel` names an
        oscilloscope's channel or a file's array. With `transpose`, each column is a trace. `raw`, as in
        "int16:5000", gives the type and length of bare samples.

    Returns
    -------
    TraceSet
        It has a length, slices that give arrays, the lazy views `rows`, `window` and `map`, and the known
        values in `data` and `secrets`. Every analysis takes it as its source.

    Raises
    ------
    SidelabError
        If the source is missing or damaged, or the known values do not fit the traces.

    Examples
    --------
    >>> import sidelab as sl
    >>> traces = sl.open_source(np.arange(12).reshape(3, 4), groups=[0, 1, 0])
    >>> len(traces), traces[1, 2:].tolist()
    (3, [6, 7])
    >>> second = traces.rows(traces.data["group"] == 1).window(1, 3).map(np.square)
    >>> np.asarray(second).tolist()
    [[25, 36]]
    """
    if isinstance(source, Target) or is_target(source):
        raise UsageError("a target has no traces yet; `capture` takes some")
    if isinstance(source, StoredTraces | ArrayTraces) and not given_options(reader_options, reader_options):
        return source
    if isinstance(source, str | os.PathLike) and not Path(source).exists():
        if str(source).isidentifier():
            raise UsageError(f"{str(source)!r} is no file, folder or target; targets: {', '.join(BUILT_IN)}")
        raise SidelabError(f"there is no file or folder {source}")
    if run := run_folder_of(source):
        refuse_options(reader_options, reader_options, f"is for trace files, and {run.path} is a run folder")
        return _traces_of(run)
    from sidelab.lab.formats import open_traces  # its libraries are slow to import

    source = without_target(source) if isinstance(source, TraceSet) else source
    try:
        return open_traces(source, profiling=profiling, **reader_options)
    except SidelabError:
        if isinstance(source, str | os.PathLike):
            refuse_undescribed(source)
        raise


def run_folder_of(source: object) -> RunFolder | None:
    is_run = isinstance(source, str | os.PathLike) and (Path(source) / MANIFEST).is_file()
    return RunFolder(str(source)) if is_run else None


def given_options(options: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that are not at their defaults. A value may be an array."""

    def is_given(name: str, value: Any) -> bool:
        if name in _DEFAULTS:
            return bool(value != _DEFAULTS[name])
        return bool(value) if isinstance(value, bool | Sequence | Mapping) else value is not None

    return {name: options[name] for name in names if name in options and is_given(name, options[name])}


def refuse_options(options: Mapping[str, Any], names: Iterable[str], reason: str) -> None:
    if name := next(iter(given_options(options, names)), None):
        named = "`bench=`, with its settings such as `noise=`," if name == "bench" else f"`{name}=`"
        raise UsageError(f"{named} {reason}")


def refuse_reader_options(options: Mapping[str, Any], **own: Any) -> None:
    """For a target. `own` are a campaign's further arguments that only files take."""
    refuse_options({**options, **own}, (*READER_OPTIONS, *own), "is for trace files, not for a target")


def refuse_target_options(options: Mapping[str, Any], **own: Any) -> None:
    """For traces that exist. `own` are a campaign's further arguments that only targets take."""
    reason = "is for a target, and these traces are captured already"
    refuse_options({**options, **own}, (*_TARGET_OPTIONS, *own), reason)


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


def trace_values(traces: TraceSet) -> dict[str, Any]:
    values = {"traces": traces.count, "samples": traces.samples, "dtype": traces.dtype.name}
    values |= {"unit": traces.unit, "sample_interval_s": traces.sample_interval_s}
    return values | {"data": list(traces.data), "secrets": list(traces.secrets)}


def trace_facts(traces: TraceSet) -> list[tuple[str, object]]:
    titles = "Traces", "Samples", "Stored as", "Unit", "Sample interval (s)", "Public data", "Secrets"
    cells = (", ".join(each) if isinstance(each, list) else each for each in trace_values(traces).values())
    return [(title, cell or None) for title, cell in zip(titles, cells, strict=True)]
