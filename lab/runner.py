"""The one runner: cuts a run into batches, and has workers do those that are not on disk yet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import h5py
from joblib import Parallel, cpu_count, delayed

from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.progress import step
from sidelab.lab.runfolder import RunFolder, Shard, write_shard

#: Does one batch and writes what it found to a shard. It is pickled on its way to a worker.
Work = Callable[[range, h5py.File], None]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Runner:
    #: Worker processes; by default one for each core.
    jobs: int | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"--jobs must be at least 1, not {self.jobs}")

    @property
    def workers(self) -> int:
        return self.jobs or cpu_count()

    def map(self, function: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
        """The results in order. One item, or one worker, starts no process."""
        if min(self.workers, len(items)) <= 1:
            yield from map(function, items)
            return
        try:
            workers = Parallel(self.workers, return_as="generator", batch_size=1, max_nbytes=None)
            yield from workers(delayed(function)(item) for item in items)
        except BrokenProcessPool:
            raise SidelabError("a worker was killed, perhaps for lack of memory; try fewer --jobs") from None

    def fill(
        self, run: RunFolder, part: str, total: int, batch_size: int, work: Work, label: str
    ) -> list[Shard]:
        """Makes the shards that `part` lacks for the indices below `total`, and returns all of them."""
        (run.path / part).mkdir(exist_ok=True)
        batches = list(cut(run.missing(part, total), batch_size))
        if batches:
            with step(label, total) as advance:
                advance(total - sum(map(len, batches)))
                for shard in self.map(partial(_do_batch, run.path.resolve() / part, work), batches):
                    advance(len(shard.batch))
        return [shard for shard in run.shards(part) if shard.batch.start < total]


def cut(spans: Iterable[range], size: int) -> Iterator[range]:
    for span in spans:
        for start in range(0, len(span), size):
            yield span[start : start + size]


def _do_batch(folder: Path, work: Work, batch: range) -> Shard:
    return write_shard(folder, batch, partial(work, batch))
