"""Traces in a run folder: how a shard holds them, and the trace set that reads them back."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property, partial

import h5py
import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.runs.folder import RunFolder, resume_command
from sidelab.lab.traces.traceset import Columns, TraceSet, overlaps

PART = "traces"
#: The last chunk of each trace is stored whole, so wide ones would waste the disk.
_CHUNK_BYTES, _CHUNK_COLUMNS = 1 << 18, 1024


class TraceWriter:
    """Fills a shard. It is a bench's trace sink, or takes whole traces in one call."""

    def __init__(self, shard: h5py.File) -> None:
        self.shard = shard

    def __call__(self, block: np.ndarray) -> None:
        count, width = block.shape
        if "traces" not in self.shard:
            columns = math.ceil(width / math.ceil(width / _CHUNK_COLUMNS)) if width else 1
            rows = max(1, min(count, _CHUNK_BYTES // (columns * block.itemsize)))
            self.shard.create_dataset(
                "traces", (count, 0), block.dtype, maxshape=(count, None), chunks=(rows, columns)
            )
        traces = self.shard["traces"]
        traces.resize(traces.shape[1] + width, axis=1)
        traces[:, traces.shape[1] - width :] = block

    def finish(
        self, lengths: np.ndarray, data: Mapping[str, np.ndarray], secrets: Mapping[str, np.ndarray]
    ) -> None:
        if "traces" not in self.shard:
            self(np.zeros((len(lengths), 0), np.int16))
        self.shard["lengths"] = lengths
        for name, columns in (("data", data), ("secrets", secrets)):
            self.shard.create_group(name).update(columns)


class StoredTraces(TraceSet):
    """The first `count` traces of a run, by default all that it has finished without a gap."""

    def __init__(self, run: RunFolder, part: str = PART, count: int | None = None) -> None:
        self.run, self.shards, self.count = run, [], 0
        for shard in run.shards(part):
            if shard.batch.start == self.count and (count is None or self.count < count):
                self.shards.append(shard)
                self.count = shard.batch.stop
        if not self.shards or "calibration" not in run.manifest:
            hint = "" if run.finished else f"; {resume_command(run.path)} finishes the run"
            raise SidelabError(f"{run.path} holds no traces{hint}")
        self._edges = [0, *(shard.batch.stop for shard in self.shards)]
        self.count = min(self.count, count or self.count)
        extremes = np.array([(block.min(), block.max()) for block in self.blocks("lengths")])
        self._shortest, self.samples = int(extremes.min()), int(extremes.max())
        with self.shards[0].open() as first:
            self.dtype = first["traces"].dtype
            self.data, self.secrets = (
                Columns(first[name], partial(self._known, name)) for name in ("data", "secrets")
            )
        vars(self).update(run.manifest["calibration"], experiment=run.manifest.get("experiment"))

    @cached_property
    def lengths(self) -> np.ndarray:
        alike = self._shortest == self.samples
        return np.broadcast_to(self.samples, self.count) if alike else self.column("lengths")

    def blocks(self, dataset: str, count: int | None = None) -> Iterator[np.ndarray]:
        """A dataset that every shard has, with one row for each trace, a shard at a time."""
        count = count or self.count
        for shard in (shard for shard in self.shards if shard.batch.start < count):
            with shard.open() as file:
                block = file[dataset][: count - shard.batch.start]
            yield block

    def column(self, dataset: str) -> np.ndarray:
        return np.concatenate(list(self.blocks(dataset)))

    def _known(self, group: str, name: str) -> np.ndarray:
        return self.column(f"{group}/{name}")

    def read(self, traces: slice = slice(None), samples: slice = slice(None)) -> np.ndarray:
        rows, columns = self.bounded(traces, samples)
        values = np.zeros((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        for index, own, place in overlaps(self._edges, rows) if values.size else ():
            with self.shards[index].open() as file:
                if (width := min(columns.stop, (stored := file["traces"]).shape[1]) - columns.start) > 0:
                    source = own, slice(columns.start, columns.start + width)
                    stored.read_direct(values, source, (place, slice(width)))
        return values
