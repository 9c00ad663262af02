"""Leakage assessment: Welch's t-test between two groups of traces, confirmed on two halves of them."""

from typing import Unpack

from sidelab.campaigns.core.campaign import check_count
from sidelab.campaigns.core.groups import Groups
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.sources import Source, refuse_reader_options, refuse_target_options
from sidelab.campaigns.traces.preparation import Preparation
from sidelab.campaigns.traces.recording import AnalysisOptions, Recording
from sidelab.campaigns.tvla.fixed_vector import choose_fixed_inputs
from sidelab.campaigns.tvla.on_targets import DEFAULT_PAIRED_TRACES, DEFAULT_TRACES, TvlaOfTarget
from sidelab.campaigns.tvla.on_traces import TvlaOfTraces
from sidelab.campaigns.tvla.result import TvlaResult
from sidelab.lab.errors import UsageError
from sidelab.targets.fields import format_fields
from sidelab.targets.registry import is_target

MIN_TRACES = 32


@checked
def tvla(
    source: Source,
    n: int | None = None,
    *,
    order: int = 1,
    multivariate: bool = False,
    contrast: str | None = None,
    scope: str | None = None,
    keep_traces: bool = False,
    **options: Unpack[AnalysisOptions],
) -> TvlaResult:
    """Tests for leakage with Welch's t-test between a fixed and a random group (docs/tvla.md).

    Parameters
    ----------
    source : target, path or array
        A target, or whatever `open_source` takes. Traces that exist need `groups`, unless they hold some.
    n : int, optional
        The traces of each t-test. By default all that exist; on a target 1,024, and more near the threshold.
    order : {1, 2, 3}
        Every order up to this one is tested.
    multivariate : bool
        Also test the centred product of each pair of samples, which shows shares that are handled at
        different times (docs/distinguishers.md). On a target it starts with 4,096 traces, and stores them.
    contrast : str, optional
        On a target, what differs between the groups. `inputs` may give the fixed values.
    scope : str, optional
        In simulation, test only these blocks: instances, registers or patterns, with commas between them.
    keep_traces : bool
        On a target, store the traces and not only their sums. Aligning or filtering does so too.
    **options
        `window`, `align`, `align_window`, `max_shift`, `warp`, `filters`, `jobs`, `cluster` and `folder`;
        for a target `settings`, `protect`, `operation`, `inputs`, `bench`, `seed` and `generator`
        (docs/runs.md); for files and arrays the options of `open_source`.

    Returns
    -------
    TvlaResult
        With `leaks`, `t`, `max_t` and the verdict. For an array it is saved only if `folder` is given.

    Examples
    --------
    >>> import sidelab as sl
    >>> rng = np.random.default_rng(1)
    >>> traces, groups = rng.normal(size=(1000, 50)), rng.integers(2, size=1000)
    >>> traces[:, 20] += groups
    >>> result = sl.tvla(traces, groups=groups)
    >>> result.leaks, result.to_json()["sample"]
    (True, 20)
    """
    if order not in (1, 2, 3):
        raise UsageError(f"`order=` must be 1, 2 or 3, not {order}")
    if not is_target(source):
        refuse_target_options({}, contrast=contrast, scope=scope, keep_traces=keep_traces)
        return TvlaOfTraces(Recording.open(source, n, options), order, multivariate).start(options)
    refuse_reader_options(options)
    default = DEFAULT_PAIRED_TRACES if multivariate else DEFAULT_TRACES
    count, preparation = check_count(default if n is None else n), Preparation.of(options)
    if count < MIN_TRACES:
        raise UsageError(f"`n=` must be at least {MIN_TRACES}, to fill two halves of two groups")
    groups = Groups.plan(source, contrast, options, scope)
    experiment = groups.experiment
    if preparation and experiment.given[1:] and not experiment.bench.sees_netlist:
        raise UsageError("traces are aligned or filtered for one object of `inputs=` at a time")
    preset = choose_fixed_inputs(groups)
    fixed = preset and format_fields(experiment.operation.inputs, preset)
    keep_traces = keep_traces or bool(preparation)
    return TvlaOfTarget(
        experiment,
        count,
        order,
        groups.contrast.name,
        preparation,
        keep_traces,
        n is None,
        fixed,
        multivariate,
    ).start(options)
