"""Several files, or the segments of a project, as one trace set."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.names import log
from sidelab.lab.formats.stored import FileTraces
from sidelab.lab.traces.traceset import overlaps

_INTERVAL_TOLERANCE = 1e-3


def joined(name: object, parts: Sequence[FileTraces]) -> FileTraces:
    """The parts one after another. If their scales differ, the result holds physical values."""
    first = parts[0]
    if len(parts) == 1:
        return first
    for part in parts:
        _require_alike(first, part)
    matrix = _Stack(parts)
    traces = FileTraces(matrix, name, **first.calibration)
    if matrix.rescaled:
        traces.scale, traces.offset = 1.0, 0.0
    traces.channel, traces.channels = first.channel, first.channels
    traces.stated_lengths = np.concatenate([part.lengths for part in parts])
    shortest = min(parts, key=lambda part: part.samples)
    if shortest.samples < traces.samples:
        log.warning(
            "the traces differ in length: %s has %d samples and the longest %d; "
            "short ones are padded with their last value",
            *(shortest.name, shortest.samples, traces.samples),
        )
    traces.data = _joined_values([(part.name, part.data) for part in parts])
    traces.secrets = _joined_values([(part.name, part.secrets) for part in parts])
    return traces


def _require_alike(first: FileTraces, part: FileTraces) -> None:
    ours, theirs = first.sample_interval_s, part.sample_interval_s
    if ours and theirs and not math.isclose(ours, theirs, rel_tol=_INTERVAL_TOLERANCE):
        raise SidelabError(
            f"the sample intervals differ: {ours:g} s in {first.name}, {theirs:g} s in {part.name}"
        )
    if first.unit and part.unit and first.unit != part.unit:
        raise SidelabError(f"the units differ: {first.unit} in {first.name}, {part.unit} in {part.name}")


def _joined_values(parts: Sequence[tuple[str, Mapping[str, np.ndarray]]]) -> dict[str, np.ndarray]:
    """`parts` are the name and the known values of each."""
    whole = {}
    for name in dict.fromkeys(name for _, some in parts for name in some):
        shape = next(some[name].shape[1:] for _, some in parts if name in some)
        if odd := [part for part, some in parts if name not in some or some[name].shape[1:] != shape]:
            log.warning("%s was left out: %s has none, or one of another size", name, odd[0])
        else:
            whole[name] = np.concatenate([some[name] for _, some in parts])
    return whole


class _Stack:
    def __init__(self, parts: Sequence[FileTraces]) -> None:
        self._parts = parts
        self._starts = [0, *itertools.accumulate(part.count for part in parts)]
        self.rescaled = len({(part.scale, part.offset) for part in parts}) > 1
        self.shape = self._starts[-1], max(part.samples for part in parts)
        self.dtype = np.result_type(*{part.physical_type if self.rescaled else part.dtype for part in parts})

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        rows, columns = block
        stacked = np.empty((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        for index, own, place in overlaps(self._starts, rows):
            part, target = self._parts[index], stacked[place]
            measured = self._values(part, own, columns)
            target[:, : measured.shape[1]] = measured
            if measured.shape[1] < target.shape[1]:
                target[:, measured.shape[1] :] = self._values(part, own, slice(-1, None))
        return stacked

    def _values(self, part: FileTraces, rows: slice, columns: slice) -> np.ndarray:
        stored = part.read(rows, columns)
        return part.to_physical(stored) if self.rescaled else stored
