"""The fixed-versus-random test on traces that exist: a file, or a run folder."""

from dataclasses import replace
from functools import partial

import numpy as np

from sidelab.analysis.ttest import Halves, looks_interleaved
from sidelab.campaigns.leakage.columns import ColumnReader
from sidelab.campaigns.leakage.recording import Recording
from sidelab.campaigns.leakage.tvla_result import OUTCOMES, TvlaResult, judged, outcome_rows
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.progress import step
from sidelab.lab.runner import Runner
from sidelab.lab.stored_traces import StoredTraces


def t_test_on_traces(recording: Recording, order: int, runner: Runner) -> TvlaResult:
    recording = replace(recording, read_once=True)
    stored, count = recording.stored, recording.count
    if "group" not in stored.data:
        raise UsageError("the traces are in no groups; give one 0 or 1 for each with --groups FILE")
    groups = (stored.data["group"][:count] != 0).astype(np.uint8).reshape(count)
    if min(sizes := np.bincount(groups, minlength=2)) < 4:
        raise SidelabError("each group needs at least 4 traces, but they have {} and {}".format(*sizes))
    if captured := bool(recording.experiment or recording.settings):
        halves = np.arange(count) & 1
    else:
        # Every other trace of each group, which also splits groups that alternate.
        halves = np.where(groups, np.cumsum(groups), np.cumsum(1 - groups)) & 1
    cells = (groups + 2 * halves).astype(np.uint8)
    samples = recording.traces.samples
    with step("Testing", None):
        power = ColumnReader(recording.traces).summed(
            partial(Halves, samples, order), cells, range(samples), runner
        )
    outcomes = None
    if captured and isinstance(stored, StoredTraces):
        outcomes, done = Halves(len(OUTCOMES), 2), 0
        for cycles, statuses in zip(
            stored.blocks("cycles", count), stored.blocks("status", count), strict=True
        ):
            outcomes.update(outcome_rows(cycles, statuses), cells[done : done + len(cycles)])
            done += len(cycles)
    first, spans, facts = recording.traces.window.start, recording.shown_spans(), recording.describe()
    result = judged(recording.name, power, outcomes, order, first, spans, facts, recording.caveat)
    return replace(result, interleaved=looks_interleaved(groups))
