"""The one runner: cuts a run into batches, and has workers do those that are not on disk yet."""

import io
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import cloudpickle
import h5py
import numpy as np

from sidelab.lab.bench import bench_class
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.progress import step
from sidelab.lab.runs.folder import RunFolder, Shard, store_shard, write_shard
from sidelab.lab.runs.manifest import is_from_this_software
from sidelab.lab.support.scratch import Scratch

if TYPE_CHECKING:
    from sidelab.lab.runs.cluster import Cluster

#: Does one batch and writes what it found to a shard. It is pickled on its way to a worker.
Work = Callable[[range, h5py.File], None]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Inline(Executor):
    """Does each task as it is submitted."""

    def submit(self, function: Callable[..., _Result], /, *arguments: Any, **named: Any) -> Future[_Result]:
        future = Future[_Result]()
        future.set_result(function(*arguments, **named))
        return future


@dataclass(frozen=True)
class Runner:
    #: Worker processes, or threads; by default one for each core.
    jobs: int | None = None
    #: The address of a Dask scheduler, whose workers then do all batches. They see none of our files.
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"`jobs=` must be at least 1, not {self.jobs}")
        if self.cluster is not None:
            if self.jobs is not None:
                raise UsageError(
                    "`jobs=` counts processes on this machine, so it does not go with `cluster=`"
                )
            self._dask()  # an unreachable scheduler is reported before anything is built

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Runner":
        """The runner that a campaign's options ask for."""
        return cls(options.get("jobs"), options.get("cluster"))

    @property
    def workers(self) -> int:
        if self.cluster:
            return max(self._dask().workers, 1)
        return self.cores

    @property
    def cores(self) -> int:
        """Those of this machine that may be used."""
        return self.jobs or _count_cores()

    @contextmanager
    def threads(self, wanted: int) -> Iterator[Executor]:
        """For work on arrays of this process. Tasks start in order, so one may wait for an earlier one.

        BLAS keeps to one thread meanwhile, as its own would crowd these, and spin on a busy machine.
        """
        count = min(wanted, self.cores) if wanted > 1 else 1
        pool = ThreadPoolExecutor(count, "sidelab") if count > 1 else Inline()
        with _blas().limit(limits=1):
            try:
                yield pool
            finally:
                pool.shutdown(cancel_futures=True)

    def _dask(self) -> "Cluster":
        from sidelab.lab.runs.cluster import connected

        return connected(str(self.cluster))

    def map(
        self,
        function: Callable[[Any], _Result],
        items: Sequence[_Item],
        load: Callable[[_Item], Any] | None = None,
    ) -> Iterator[_Result]:
        """The results in order. One item, or one worker, starts no process.

        Only `load` may read files: it runs on this machine, and `function` gets what it makes of an item.
        """
        if self.cluster:
            yield from self._dask().map(function, map(load, items) if load else items)
            return
        if load:
            function = partial(_on_loaded, function, load)
        if min(self.workers, len(items)) <= 1:
            yield from map(function, items)
            return
        from joblib.parallel import LokyBackend, Parallel, delayed

        # It may hold all of a user's inputs, so each worker gets it once and not with every batch.
        pickled = Scratch("the job for the workers")
        with pickled.writing() as file:
            cloudpickle.dump(function, file)
        try:
            workers = Parallel(
                self.workers,
                # Processes of this machine, whatever joblib is set to do where a campaign is called.
                backend=LokyBackend(nesting_level=0),
                require=None,
                return_as="generator",
                batch_size=1,
                max_nbytes=None,
                initializer=_end_with,
                initargs=(os.getpid(),),
            )
            yield from workers(delayed(_call)(pickled.path, item) for item in items)
        except BrokenExecutor:
            raise SidelabError("a worker was killed, perhaps for lack of memory; try fewer `jobs=`") from None

    def fill(
        self, run: RunFolder, part: str, total: int, batch_size: int, work: Work, label: str
    ) -> list[Shard]:
        """Makes the shards that `part` lacks for the indices below `total`, and returns all of them."""
        (run.path / part).mkdir(exist_ok=True)
        if run.missing(part, total) or not run.finished:
            self._check_consistent(run, part, total, work)
        # A second round is needed only if the worker of a killed run has added a shard meanwhile.
        while batches := list(cut(run.missing(part, total), batch_size)):
            with step(label, total) as advance:
                advance(total - sum(map(len, batches)))
                for shard in self._shards(run.path.resolve() / part, work, batches):
                    shard.note_written()
                    advance(len(shard.batch))
        return [shard for shard in run.shards(part) if shard.batch.start < total]

    def _check_consistent(self, run: RunFolder, part: str, total: int, work: Work) -> None:
        """Other software continues a simulated run only if it reproduces a finished batch."""
        bench = run.manifest.get("experiment", {}).get("bench")
        if not bench or part in run.consistent_parts or is_from_this_software(run.manifest):
            return
        if not bench_class(bench["name"]).reproducible:
            return
        if shards := [shard for shard in run.shards(part) if shard.batch.start < total]:
            shard = min(shards, key=lambda shard: len(shard.batch))
            with step("Checking that a finished batch comes out the same"):
                (contents,) = self.map(partial(_do_batch_in_memory, work), [shard.batch])
            with shard.open() as stored, h5py.File(io.BytesIO(contents)) as again:
                differing = stored.visititems(
                    lambda name, node: None if _same(node, again.get(name)) else name
                )
            if differing:
                packages = run.manifest["packages"]
                raise SidelabError(
                    f"this software gives other results than that which began {run.path} (sidelab "
                    f"{packages['sidelab']}, NumPy {packages.get('numpy')}): {differing} differs in "
                    f"{shard.path.name}. Its finished batches can be read; finish it with those versions, "
                    "or start a new run"
                )
        elif run.finished:
            raise SidelabError(
                f"no batch of {part} is left in {run.path}, so nothing shows that this software gives the "
                f"results of sidelab {run.manifest['packages']['sidelab']}; use that, or start anew"
            )
        run.consistent_parts.add(part)

    def _shards(self, folder: Path, work: Work, batches: list[range]) -> Iterator[Shard]:
        if self.cluster:
            contents = self.map(partial(_do_batch_in_memory, work), batches)
            return map(partial(store_shard, folder), batches, contents)
        return self.map(partial(_do_batch, folder, work), batches)


def cut(spans: Iterable[range], size: int) -> Iterator[range]:
    for span in spans:
        for start in range(0, len(span), size):
            yield span[start : start + size]


def _count_cores() -> int:
    from joblib import cpu_count  # slow to import, and a build needs no workers

    return cpu_count()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _call(pickled: Path, item: Any) -> Any:
    return _unpickled(pickled)(item)


@lru_cache(maxsize=1)
def _unpickled(path: Path) -> Callable[[Any], Any]:
    return cloudpickle.loads(path.read_bytes())


def _end_with(parent: int) -> None:
    """The workers of a killed command would stay for good, with their memory and its pipes."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    # On Windows a launcher may stand between the two, and an orphan keeps its parent's number anyway.
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _do_batch(folder: Path, work: Work, batch: range) -> Shard:
    return write_shard(folder, batch, partial(work, batch))


def _do_batch_in_memory(work: Work, batch: range) -> bytes:
    with h5py.File(contents := io.BytesIO(), "w") as shard:
        work(batch, shard)
    return contents.getvalue()


def _same(stored: h5py.HLObject, again: h5py.HLObject | None) -> bool:
    if not isinstance(stored, h5py.Dataset):
        return True
    if not isinstance(again, h5py.Dataset) or (stored.shape, stored.dtype) != (again.shape, again.dtype):
        return False
    blocks = stored.iter_chunks() if stored.chunks and stored.size else [()]
    # Sums of floats depend on the order of their terms, and so on the number of lanes.
    same = partial(np.allclose, equal_nan=True) if stored.dtype.kind == "f" else np.array_equal
    return all(same(stored[block], again[block]) for block in blocks)


def _on_loaded(function: Callable[[Any], _Result], load: Callable[[_Item], Any], item: _Item) -> _Result:
    return function(load(item))
