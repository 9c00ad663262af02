"""Passes over traces give the same bits on any number of cores, and after an interruption."""

import os
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import sidelab as sl
from sidelab.analysis.cpa import Cpa
from sidelab.analysis.models import hamming_weight
from sidelab.analysis.snr import Snr
from sidelab.analysis.ttest import TTest
from sidelab.campaigns.traces import passes, sample_cache, strips
from sidelab.campaigns.traces.sample_cache import ColumnReader
from sidelab.lab.runs import checkpoints
from sidelab.lab.runs.runner import Runner
from sidelab.lab.traces.arrays import ArrayTraces

COUNT, SAMPLES = 3000, 600
CAMPAIGNS = {
    "cpa": partial(sl.cpa, "traces.npy", data="plaintext.npy", model="aes-sbox", parts=2),
    "snr": partial(sl.snr, "traces.npy", labels="labels.npy"),
    "tvla": partial(sl.tvla, "traces.npy", groups="groups.npy", order=2),
}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch, tmp_path):
    """So that a small set has several windows, strips, chunks and batches, and is worth threads."""
    monkeypatch.chdir(tmp_path)
    for module, name, value in [
        (strips, "SUM_BYTES", 1 << 21),
        (strips, "STRIP_BYTES", 1),
        (strips, "_TASK_BYTES", 1 << 20),
        (strips, "BATCH_BYTES", (1 << 19, 1 << 19)),
        (passes, "BATCH_BYTES", (1 << 21, 1 << 21)),
        (passes, "FEW_VALUES", 0),
        (sample_cache, "HELD_BYTES", 1),
    ]:
        monkeypatch.setattr(module, name, value)


@pytest.fixture
def traces():
    rng = np.random.default_rng(1)
    plaintext = rng.integers(256, size=(COUNT, 16), dtype=np.uint8)
    traces = rng.normal(size=(COUNT, SAMPLES)).astype(np.float32)
    traces[:, 550:552] += hamming_weight(plaintext[:, :2])
    known = {"plaintext": plaintext, "labels": plaintext[:, 0] % 16, "groups": plaintext[:, 0] & 1}
    for name, values in {"traces": traces, **known}.items():
        np.save(name, values)
    return traces


def test_each_kind_of_pass_equals_one_update_and_no_bit_depends_on_the_cores(traces):
    labels, counts, points = np.load("labels.npy"), [100, 130, 2000, COUNT], np.array([3, 50, 551])
    predictions = np.load("plaintext.npy") / 3

    def results(jobs):
        reader = ColumnReader(ArrayTraces(traces))
        with passes.Passes(Runner(jobs)).used():
            return [
                *reader.statistic(
                    partial(Snr, 16), labels, range(5, SAMPLES), lambda s, _: s.ratio(), counts
                ),
                *reader.statistic(
                    partial(Cpa, 16), predictions.__getitem__, range(SAMPLES), lambda s, _: s.correlation()
                ),
                reader.summed(partial(TTest, SAMPLES, 3), labels & 1, range(SAMPLES)).statistic(3),
                reader.summed(partial(TTest, 3), labels & 1, points, 700).statistic(),
                reader.map(lambda item: item * item, range(9)),
            ]

    plain = [
        *(Snr(16, SAMPLES - 5).update(traces[:n, 5:], labels[:n]).ratio() for n in counts),
        Cpa(16, SAMPLES).update(traces, predictions).correlation(),
        TTest(SAMPLES, 3).update(traces, labels & 1).statistic(3),
        TTest(3).update(traces[:700, points], labels[:700] & 1).statistic(),
        np.arange(9) ** 2,
    ]
    for expected, one, many in zip(plain, results(1), results(5), strict=True):
        assert np.array_equal(one, many) and np.allclose(one, expected, rtol=1e-6, atol=1e-9)


def test_columns_read_the_same_once_transposed_on_disk(traces, monkeypatch):
    monkeypatch.setattr(sample_cache, "HELD_BYTES", 1000)
    monkeypatch.setattr(sample_cache, "_STREAMED_BYTES", 700 * SAMPLES * traces.itemsize)
    reader, points = ColumnReader(ArrayTraces(traces)), np.array([0, 17, 18, SAMPLES - 1])
    reader.expect_columns()
    expected = traces[:, points]
    traces[:] = 0
    assert np.array_equal(reader.columns(COUNT, points), expected)
    rows, parts = zip(*reader.at_points(range(650, 1500), points), strict=True)
    assert [(some.start, some.stop) for some in rows] == [(650, 700), (700, 1400), (1400, 1500)]
    assert np.array_equal(np.vstack(parts), expected[650:1500])


def test_a_thread_names_a_sample_that_is_not_finite(traces):
    traces[2500, 300] = np.inf
    with passes.Passes(Runner(3)).used(), pytest.raises(sl.SidelabError, match="sample 300 of trace 2500"):
        new, labels = partial(Snr, 16), np.load("labels.npy")
        ColumnReader(ArrayTraces(traces)).statistic(new, labels, range(SAMPLES), lambda s, _: s.ratio())


class Reads:
    """Counts the reads of traces, and is interrupted at one."""

    def __init__(self, monkeypatch):
        monkeypatch.setattr(checkpoints, "_is_worth_keeping", lambda *_: True)
        read = ArrayTraces.read

        def counted(traces, *block):
            if next(self.numbers) == self.last:
                raise KeyboardInterrupt
            return read(traces, *block)

        monkeypatch.setattr(ArrayTraces, "read", counted)

    def during(self, job, last=None):
        self.numbers, self.last = count(), last
        return job().values(), next(self.numbers)


@pytest.mark.parametrize("name", CAMPAIGNS)
def test_an_interrupted_analysis_goes_on_where_it_was(traces, monkeypatch, name):
    reads = Reads(monkeypatch)
    whole, needed = reads.during(partial(CAMPAIGNS[name], jobs=1))
    for last in needed * 3 // 4, needed - 2:
        with pytest.raises(KeyboardInterrupt):
            reads.during(partial(CAMPAIGNS[name], jobs=3, folder=str(last)), last)
        assert not sl.info(str(last)).to_json()["finished"]
        resumed, left = reads.during(partial(sl.resume, str(last), jobs=2))
        assert resumed == whole and left < needed
        assert not Path(str(last), "checkpoints").exists()


@pytest.mark.parametrize("change", ["traces", "checkpoints"])
def test_checkpoints_that_are_damaged_or_of_other_traces_are_not_used(traces, monkeypatch, change):
    reads = Reads(monkeypatch)
    _, needed = reads.during(CAMPAIGNS["tvla"])
    with pytest.raises(KeyboardInterrupt):
        reads.during(partial(CAMPAIGNS["tvla"], folder="run"), needed - 2)
    kept = list(Path("run/checkpoints").glob("*/*.h5"))
    assert kept
    if change == "traces":
        np.save("traces", traces[::-1])
    else:
        for path in kept:
            path.write_bytes(path.read_bytes()[:-9] + bytes(range(9)))
    assert reads.during(partial(sl.resume, "run")) == reads.during(CAMPAIGNS["tvla"])


def test_a_checkpoint_is_not_used_for_a_file_in_a_subfolder_that_kept_its_size_and_time(traces, monkeypatch):
    (file := Path("set/day/traces.npy")).parent.mkdir(parents=True)
    np.save(file, traces)
    reads, job = Reads(monkeypatch), partial(sl.tvla, "set", groups="groups.npy", jobs=1)
    _, needed = reads.during(job)
    with pytest.raises(KeyboardInterrupt):
        reads.during(partial(job, folder="run"), needed - 2)
    before = file.stat()
    np.save(file, traces[::-1])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reads.during(partial(sl.resume, "run", jobs=1)) == reads.during(job)


@pytest.mark.parametrize("folder", [None, "new/run", "empty"])
def test_refused_traces_leave_nothing_behind(traces, folder):
    traces[2900, 7] = np.nan
    np.save("traces", traces)
    Path("empty").mkdir()
    before = set(Path().rglob("*"))
    with pytest.raises(sl.SidelabError, match="sample 7 of trace 2900"):
        CAMPAIGNS["snr"](folder=folder)
    assert set(Path().rglob("*")) == before
