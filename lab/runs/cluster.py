"""Runs a runner's batches on a Dask scheduler that someone else has started."""

import atexit
import json
import logging
import platform
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from functools import cache, lru_cache
from importlib.metadata import PackageNotFoundError, version
from itertools import islice
from secrets import token_hex
from typing import Any

import cloudpickle

from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.runs.folder import WorkersLostError

CONNECT_SECONDS = 10
#: Those that decide a design's netlist and firmware, or the inputs that a seed gives.
_PACKAGES = ("sidelab", "numpy", "litex", "migen", "pythondata-cpu-vexriscv", "ziglang", "pyosys")
#: Batches in flight for each worker: enough to hide the way there and back.
_AHEAD = 3
_POLL_SECONDS = 2
#: A larger function goes to each worker once, and not with every batch.
_INLINE_BYTES = 1 << 18

_log = logging.getLogger("sidelab")
_clusters: dict[str, "Cluster"] = {}
#: Users' targets need not be safe for threads.
_one_batch = threading.Lock()


def connected(address: str) -> "Cluster":
    """The connection to a scheduler, which stays open for later campaigns."""
    if address not in _clusters or _clusters[address].client.status != "running":
        _clusters[address] = Cluster(address)
    return _clusters[address]


class Cluster:
    def __init__(self, address: str) -> None:
        self.address = address
        self.client = _client(address)
        atexit.register(self.client.close)
        self._check_dask()
        if any(threads > 1 for threads in self.client.nthreads().values()):
            _log.warning(
                "Each worker process does one batch at a time. "
                "To use all cores, start workers with --nworkers CORES --nthreads 1."
            )

    @property
    def workers(self) -> int:
        try:
            return len(self.client.nthreads())
        except Exception as error:
            raise self._lost() from error

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """The results in order. Items are taken only as workers are ready for them."""
        task, work, remaining = _task(), cloudpickle.dumps(function), iter(items)
        if len(work) > _INLINE_BYTES:
            # A task's result, unlike scattered data, is made again when its worker is lost.
            work = self.client.submit(bytes, work, key=f"sidelab-work-{token_hex(8)}")
        pending: deque[Any] = deque()
        counted = workers = 0.0
        try:
            while True:
                if time.monotonic() > counted + _POLL_SECONDS:
                    counted, workers = time.monotonic(), max(self.workers, 1)
                for item in islice(remaining, max(0, int(_AHEAD * workers) - len(pending))):
                    # As bytes, nothing of ours needs to be importable on the scheduler.
                    arguments = json.dumps(_versions()), work, cloudpickle.dumps(item)
                    pending.append(self.client.submit(task, *arguments, key=f"sidelab-{token_hex(8)}"))
                if not pending:
                    return
                yield self._result(pending[0])
                pending.popleft()
        finally:
            if pending and self.client.status == "running":
                self.client.cancel(list(pending))

    def _result(self, future: Any) -> Any:
        from distributed import KilledWorker

        warned = False
        while True:
            try:
                problem, result = future.result(_POLL_SECONDS)
            except TimeoutError:
                if future.status == "error":
                    raise
                if not self.workers and not warned:
                    warned = True
                    _log.warning("The scheduler at %s has no workers; waiting for some.", self.address)
            except KilledWorker:
                raise WorkersLostError(
                    "one batch was running on several workers when they died, perhaps for lack of memory; "
                    "raise their --memory-limit, then `sidelab resume`"
                ) from None
            except CancelledError:
                raise self._lost() from None
            else:
                if problem:
                    raise SidelabError(f"{problem}; install the same versions on every worker")
                return result

    def _lost(self) -> SidelabError:
        return WorkersLostError(f"lost the scheduler at {self.address}; `sidelab resume` finishes the run")

    def _check_dask(self) -> None:
        """Between other versions of these, not even a message would arrive."""
        found = self.client.get_versions()
        others = {"the scheduler": found["scheduler"]}
        others |= {f"the worker {address}": worker for address, worker in found["workers"].items()}
        for who, theirs in others.items():
            for name in ("python", "distributed"):
                here, there = (side["packages"][name].split(".")[:2] for side in (found["client"], theirs))
                if here != there:
                    raise SidelabError(
                        f"{who} has {name} {'.'.join(there)}, and this machine {'.'.join(here)}; "
                        "install the same versions everywhere"
                    )


def _client(address: str) -> Any:
    try:
        from distributed import Client, Security
    except ImportError:
        raise SidelabError("`cluster=` needs Dask: pip install 'sidelab[cluster]'") from None
    form = "such as tcp://HOST:8786 or tls://HOST:8786"
    if not address.rpartition(":")[2].isdigit() or not address.rpartition(":")[0].rpartition("/")[2]:
        raise UsageError(f"`cluster=` takes a scheduler's address, {form}, not {address!r}")
    if address.startswith("tls://") and Security().get_connection_args("client")["ssl_context"] is None:
        raise UsageError(
            "a tls:// scheduler needs your certificates: set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, "
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY"
        )
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False, name="sidelab")
    except ValueError as error:
        raise UsageError(f"`cluster=` takes a scheduler's address, {form}: {error}") from None
    except (OSError, TypeError, RuntimeError) as error:
        cause = error.__cause__.__cause__ or error.__cause__ if error.__cause__ else error
        raise SidelabError(
            f"cannot reach a Dask scheduler at {address} ({cause}); "
            "check that `dask scheduler` runs there, and its TLS settings"
        ) from None


def _task() -> Callable[..., tuple[str, Any]]:
    """A local function travels by value, so even a worker without sidelab can answer."""

    def sidelab(versions: str, work: bytes, item: bytes) -> tuple[str, Any]:
        import platform

        try:
            from sidelab.lab.runs.cluster import serve
        except ImportError as error:
            return f"the worker on {platform.node()} cannot import sidelab ({error})", None
        return serve(versions, work, item)

    return sidelab


def serve(versions: str, work: bytes, item: bytes) -> tuple[str, Any]:
    """On a worker: (what is wrong with it, the result). Each batch checks, since workers may join late."""
    for name, expected in json.loads(versions).items():
        if (own := _versions().get(name)) != expected:
            return f"the worker on {platform.node()} has {name} {own}, and this machine {expected}", None
    with _one_batch:
        return "", _function(work)(cloudpickle.loads(item))


@lru_cache(maxsize=2)
def _function(work: bytes) -> Callable[[Any], Any]:
    return cloudpickle.loads(work)


@cache
def _versions() -> dict[str, str]:
    def installed(name: str) -> str:
        try:
            return version(name)
        except PackageNotFoundError:
            return "none"

    return {name: installed(name) for name in _PACKAGES}
