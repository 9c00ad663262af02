"""Campaigns that are called from threads, or from inside joblib, give what they give alone."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from joblib import Parallel, delayed, parallel_config

from sidelab.campaigns.capture import capture
from sidelab.campaigns.faults.campaign import faults
from sidelab.campaigns.locate.campaign import locate
from sidelab.targets.registry import load_target
from support.own_designs import AES


def traces(target, folder, seed=1, jobs=1):
    stored = capture(target, 3000, seed=seed, jobs=jobs, folder=folder).traces
    return np.concatenate(list(stored.blocks("traces")))


def located(target, folder, seed):
    return locate(target, 2000, seed=seed, jobs=1, folder=folder).to_json()["signals"]


def faulted(target, folder, seed):
    return faults(target, 5000, seed=seed, jobs=1, folder=folder).to_json()["counts"]


@pytest.mark.parametrize("campaign", [traces, located, faulted])
def test_threads_that_share_a_target_do_not_share_a_simulation(tmp_path, campaign):
    target, seeds, together = load_target(AES), range(3), Barrier(3)
    alone = [campaign(target, tmp_path / f"alone{seed}", seed) for seed in seeds]

    def in_thread(seed):
        together.wait()
        return campaign(target, tmp_path / f"thread{seed}", seed)

    with ThreadPoolExecutor(len(seeds)) as threads:
        np.testing.assert_equal(list(threads.map(in_thread, seeds)), alone)


@pytest.mark.parametrize("settings", [{"backend": "threading"}, {"require": "sharedmem"}])
def test_workers_are_processes_however_joblib_is_set(tmp_path, settings):
    with parallel_config(**settings):
        found = traces(AES, tmp_path / "two", jobs=2)
    assert np.array_equal(found, traces(AES, tmp_path / "one"))


@pytest.mark.parametrize("backend", ["threading", pytest.param("loky", marks=pytest.mark.slow)])
def test_a_campaign_with_workers_inside_joblib(tmp_path, backend):
    def campaign(name, jobs):
        stored = capture(AES, 3000, seed=1, jobs=jobs, folder=tmp_path / name).traces
        return np.concatenate(list(stored.blocks("traces")))

    found = Parallel(2, backend)(delayed(campaign)(name, 2) for name in "ab")
    assert np.array_equal(found, [campaign("one", 1)] * 2)
