"""Keeps a profile apart from the attacked traces: templates recognise any noise that they were learnt on."""

from dataclasses import replace

import numpy as np

from sidelab.analysis.repeats import fingerprints, has_equals, repeated_runs
from sidelab.campaigns.traces.coverage import Scope
from sidelab.campaigns.traces.recording import Recording
from sidelab.campaigns.traces.screening import name_rows
from sidelab.lab.traces.traceset import View

#: Rises and falls tell traces of at least this many samples apart.
_SHAPE_SAMPLES = 48
#: If less than this share of the larger set is its own, the two are one set.
_OWN_SHARE = 0.2


def keep_apart(learnt: Recording, attacked: Recording) -> tuple[Recording, Recording | None]:
    """Traces that both have leave the larger set. If they are one set, there is none to attack."""
    width = int(min(each.stored.lengths[: each.count].min() for each in (learnt, attacked)))
    if not width:
        return learnt, attacked
    smaller, larger = (attacked, learnt) if attacked.count <= learnt.count else (learnt, attacked)
    (values, shapes), (other_values, other_shapes) = _prints(smaller, width), _prints(larger, width)
    if not (has_equals(values) or has_equals(other_values)):
        shared = np.isin(other_values, values)
    else:
        # Noiseless or coarse traces are rightly equal, but not one after another.
        shared = repeated_runs(np.append(values, other_values))[len(values) :] & np.isin(other_values, values)
        shared |= np.array_equal(values, other_values)
    if width >= _SHAPE_SAMPLES and not (has_equals(shapes) or has_equals(other_shapes)):
        shared |= np.isin(other_shapes, shapes)
    if not shared.any():
        return learnt, attacked
    if 1 - shared.mean() < _OWN_SHARE:
        remark = (
            "The profile is the attacked set, so its first traces were learnt from and the rest attacked."
        )
        return replace(learnt, notes=learnt.notes + Scope([remark])), None
    whose, other = ("profiling ", "attacked") if larger is learnt else ("", "in the profile")
    remark = f"Left out as also {other}: {name_rows(larger.row_numbers[shared], whose)}."
    rest = replace(larger.select(np.flatnonzero(~shared)), notes=larger.notes + Scope([remark]))
    return (rest, attacked) if larger is learnt else (learnt, rest)


def _prints(recording: Recording, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Of each trace's values, and of its rises and falls, which a copy in other units keeps."""
    batches = (batch for _, batch in View(recording.stored, range(recording.count), [range(width)]).batches())
    found = [
        (fingerprints(batch.astype(np.float32)), fingerprints(np.packbits(batch > np.roll(batch, 1, 1), 1)))
        for batch in batches
    ]
    values, shapes = map(np.concatenate, zip(*found, strict=True))
    return values, shapes
