import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from sidelab._cache import cache_folder
from sidelab.campaigns.capture import capture
from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.faults import faults
from sidelab.campaigns.locate import locate
from sidelab.campaigns.new import new
from sidelab.campaigns.resume import resume
from sidelab.campaigns.snr import snr
from sidelab.campaigns.traces import strips
from sidelab.campaigns.tvla import tvla
from sidelab.lab.bench import open_bench
from sidelab.lab.errors import SidelabError
from sidelab.lab.runs import cluster as dask_support
from sidelab.lab.runs.runner import Runner
from sidelab.targets.registry import load_target
from support.command_line import sidelab
from support.dask_cluster import LoopbackCluster, wait_until
from support.own_designs import AES


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """The workers have no design in their cache. They share only the compiled loops, which serve any."""
    folder, loops = tmp_path_factory.mktemp("cluster"), cache_folder() / "loops"
    loops.mkdir(parents=True, exist_ok=True)
    (folder / "cache").mkdir()
    (folder / "cache" / "loops").symlink_to(loops)
    with LoopbackCluster(folder, cache=folder / "cache") as cluster:
        yield cluster
        dask_support.connected(cluster.address).client.close()


@pytest.fixture
def cluster(running):
    """With two live workers."""
    running.workers = [worker for worker in running.workers if worker.poll() is None]
    while len(running.workers) < 2:
        running.add_worker()
    wait_until(lambda: dask_support.connected(running.address).workers == 2)
    return running


@pytest.fixture(scope="module")
def aes(tmp_path_factory):
    """Its files are gone, as they would be on another machine."""
    folder = shutil.copytree(Path(AES).parent, tmp_path_factory.mktemp("aes") / "copy")
    target = load_target(folder / "aes.toml")
    _ = target.design
    shutil.rmtree(folder)
    return target


@pytest.mark.parametrize(("campaign", "count"), [(tvla, 300_000), (faults, 400_000)])
def test_a_cluster_gives_the_local_result_though_a_worker_is_killed(cluster, aes, tmp_path, campaign, count):
    local = campaign(aes, count, seed=1, jobs=1, folder=tmp_path / "local").values()
    assert campaign(aes, count, seed=1, cluster=cluster.address, folder=tmp_path / "whole").values() == local

    def shards(run):
        return len(list(tmp_path.glob(f"{run}/*/[0-9]*.h5")))

    def kill_a_worker_midway():
        wait_until(lambda: shards("broken"))
        cluster.workers[0].kill()
        cluster.workers[0].wait()
        return shards("broken")

    with ThreadPoolExecutor(1) as pool:
        killed = pool.submit(kill_a_worker_midway)
        broken = campaign(aes, count, seed=1, cluster=cluster.address, folder=tmp_path / "broken")
    assert killed.result() < shards("broken") and broken.values() == local


def test_traces_are_stored_here_and_analysed_there(cluster, tmp_path):
    options = {"seed": 1, "bench": open_bench(noise=0.01)}
    local = capture(AES, 1500, jobs=1, folder=tmp_path / "local", **options)
    remote = capture(AES, 1500, cluster=cluster.address, folder=tmp_path / "remote", **options)
    remote.traces.shards[1].path.unlink()
    assert np.array_equal(
        resume(tmp_path / "remote", cluster=cluster.address).traces.read(), local.traces.read()
    )
    here, there = (
        cpa(tmp_path / "remote", model="aes-sbox", folder=tmp_path / name, **where).values()
        for name, where in (("here", {"jobs": 1}), ("there", {"cluster": cluster.address}))
    )
    assert here["verified"] and here == there


def test_an_analysis_of_floats_gives_the_same_bits_on_a_cluster(cluster, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(strips, "STRIP_BYTES", 1)
    monkeypatch.setattr(strips, "BATCH_BYTES", (1 << 18, 1 << 18))
    sent, send = [], dask_support.Cluster.map
    monkeypatch.setattr(
        dask_support.Cluster, "map", lambda *call: (sent.append(each) or each for each in send(*call))
    )
    traces, labels = rng.normal(size=(1000, 600)).astype(np.float32), rng.integers(16, size=1000)
    here, there = (
        snr(traces, labels=labels, **where) for where in ({"jobs": 2}, {"cluster": cluster.address})
    )
    assert len(sent) > 3 and np.array_equal(here.curves[0].ratio, there.curves[0].ratio)


def test_a_python_target_travels_with_its_code(cluster, tmp_path):
    target = load_target(new("python", tmp_path / "mine").target)
    shutil.rmtree(tmp_path / "mine")
    local = locate(target, seed=1, jobs=1, folder=tmp_path / "local")
    assert (
        locate(target, seed=1, cluster=cluster.address, folder=tmp_path / "remote").values() == local.values()
    )


def test_a_large_function_and_an_error_both_cross(cluster):
    table = list(range(200_000))
    runner = Runner(cluster=cluster.address)
    assert list(runner.map(lambda index: table[index], range(20), load=lambda item: 2 * item)) == table[:40:2]
    with pytest.raises(ZeroDivisionError):
        list(runner.map(lambda item: 1 / item, [1, 0]))


def test_another_version_is_named(cluster, monkeypatch):
    versions = dask_support._versions() | {"sidelab": "0.0.1"}
    monkeypatch.setattr(dask_support, "_versions", lambda: versions)
    with pytest.raises(SidelabError, match=r"the worker on .* has sidelab \S+, and this machine 0.0.1"):
        list(Runner(cluster=cluster.address).map(abs, [1]))


def test_an_unreachable_scheduler_is_reported_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_support, "CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        result = sidelab("tvla", AES, "--cluster", address, "-o", tmp_path / "run")
    assert result.exit_code == 1 and f"cannot reach a Dask scheduler at {address}" in result.stderr
    assert not (tmp_path / "run").exists()
    assert "certificates" in sidelab("tvla", AES, "--cluster", address.replace("tcp", "tls")).stderr
    assert sidelab("tvla", AES, "--cluster", "8786").exit_code == 2
    assert sidelab("tvla", AES, "--cluster", address, "--jobs", 2).exit_code == 2
