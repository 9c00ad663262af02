"""Scaling on a Dask scheduler on the loopback interface, and what a batch costs it.

python benchmarks/cluster.py

Scaling is by the clock, so it needs an idle machine with two cores or more. The costs are CPU time.
"""

import logging
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sidelab.campaigns.faults import faults
from sidelab.campaigns.tvla import tvla
from sidelab.lab.runs.cluster import connected
from sidelab.lab.runs.runner import Runner
from sidelab.targets.registry import load_target
from support.dask_cluster import LoopbackCluster, wait_until
from support.own_designs import AES

CASES = ((tvla, 1_000_000), (faults, 1_000_000))
EMPTY_BATCHES = 500


def cpu_seconds(cluster):
    """Of this process, the scheduler, and all workers together."""
    scheduler, *workers = (
        sum(psutil.Process(each.pid).cpu_times()[:2]) for each in (cluster.scheduler, *cluster.workers)
    )
    return time.process_time(), scheduler, sum(workers)


def costs(cluster, call):
    """Seconds by the clock, then as `cpu_seconds`; and what the call returns."""
    before = time.perf_counter(), *cpu_seconds(cluster)
    result = call()
    return [
        now - then for now, then in zip((time.perf_counter(), *cpu_seconds(cluster)), before, strict=True)
    ], result


def batches(campaign, target, count, address):
    with tempfile.TemporaryDirectory() as folder:
        campaign(target, count, seed=1, cluster=address, folder=folder)
        return len(list(Path(folder).glob("*/*.h5")))


if __name__ == "__main__":
    logging.getLogger("sidelab").setLevel(logging.ERROR)
    aes, alone = load_target(AES), {}
    print(f"{os.cpu_count()} cores, with a load of {psutil.getloadavg()[0]:.1f} at the start")
    print("| Campaign | Workers | Seconds | Speed-up | Batches | CPU ms: client | scheduler | worker |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch, LoopbackCluster(Path(scratch)) as cluster:
        for workers in (1, 2):
            cluster.add_worker()
            wait_until(lambda workers=workers: connected(cluster.address).workers == workers)
            for campaign, count in CASES:
                batches(campaign, aes, 100_000, cluster.address)
                (seconds, *cpu), done = costs(
                    cluster, partial(batches, campaign, aes, count, cluster.address)
                )
                speed_up = alone.setdefault(campaign, seconds) / seconds
                cells = " | ".join(f"{1000 * each / done:.1f}" for each in cpu)
                row = f"{workers} | {seconds:.1f} | {speed_up:.2f} | {done}"
                print(
                    f"| `{campaign.__name__}` | {row} | {cells} |",
                    flush=True,
                )
        (seconds, *cpu), _ = costs(
            cluster, lambda: list(Runner(cluster=cluster.address).map(abs, range(EMPTY_BATCHES)))
        )
        cells = " | ".join(f"{1000 * each / EMPTY_BATCHES:.1f}" for each in cpu)
        print(f"| empty batches | 2 | {seconds:.1f} | | {EMPTY_BATCHES} | {cells} |")
        connected(cluster.address).client.close()
