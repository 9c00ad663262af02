"""An attack captures more and more traces, until it has the secret."""

import shutil
from collections.abc import Iterator, Sequence

from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.storing import Chooser, store_traces
from sidelab.lab.errors import SidelabError
from sidelab.lab.runs.folder import RunFolder, resume_command
from sidelab.lab.runs.runner import Runner
from sidelab.lab.traces.stored import PART, StoredTraces


def schedule(first: int, limit: int, growth: int = 2) -> list[int]:
    counts = [min(first, limit)]
    while counts[-1] < limit:
        counts.append(min(limit, counts[-1] * growth))
    return counts


def escalate(
    run: RunFolder,
    runner: Runner,
    experiment: Experiment,
    counts: Sequence[int],
    choose: Chooser | None,
    part: str = PART,
) -> Iterator[StoredTraces]:
    """The run's traces at each of the rising counts. Nothing is captured before it is asked for."""
    trace_bytes = 0
    for count in counts:
        needed = trace_bytes * sum(map(len, run.missing(part, count)))
        if needed > (free := shutil.disk_usage(run.path).free):
            raise SidelabError(
                f"the next traces need {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free; "
                f"make room, then {resume_command(run.path)}"
            )
        traces = store_traces(run, runner, experiment, count, choose, part)
        trace_bytes = traces.samples * traces.dtype.itemsize
        yield traces
