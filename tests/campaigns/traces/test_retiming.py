"""Resampling, clock recovery and cutting in campaigns, and saving what they make."""

import numpy as np
import pytest
from scipy import signal

import sidelab as sl
from sidelab.analysis.clock import Clock
from support.clocked import clocked, wandering_time
from support.command_line import sidelab, sidelab_json

KEY = b"H4ck3rm4n-l33t42".hex()


@pytest.fixture
def measured(shared_data):
    """A ChipWhisperer's traces of AES, at four samples a cycle, and their plaintexts."""
    traces = sl.open_source(shared_data / "aes/npy_pair")
    return traces.read(samples=slice(2400)), traces.data["plaintext"]


def best_guess(traces, **options):
    return sl.cpa(traces, model="aes-sbox", jobs=1, **options).to_json()["best_guess"]


def test_measured_traces_on_a_wandering_clock_give_their_key_once_it_is_recovered(measured, rng):
    traces, plaintexts = measured
    fine = signal.resample_poly(traces, 16, 1, axis=1)
    taken = [np.interp(wandering_time(2400, 0.37, 0.03, rng), np.arange(38400) / 16, row) for row in fine]
    taken = np.array([row[:6000] for row in taken])
    assert best_guess(taken, data=plaintexts, align=True) != KEY
    assert best_guess(taken, data=plaintexts, recover_clock=True) == KEY


@pytest.mark.parametrize("name", ["aes/npy_pair", "aes/two_groups/traces.npy", "kyber/poly_tomsg.npy"])
def test_the_loops_of_measured_programs_are_not_taken_for_their_clock(shared_data, name):
    assert 1 / Clock.find(list(sl.open_source(shared_data / name)[:8])).frequency == pytest.approx(
        4, rel=0.01
    )


def test_one_long_measured_recording_is_cut_into_its_encryptions(measured, rng):
    traces, plaintexts = measured
    pauses = (rng.normal(traces.mean(), 0.01, rng.integers(50, 900)) for _ in traces)
    np.save("long.npy", np.concatenate([part for pair in zip(traces, pauses, strict=True) for part in pair]))
    np.save("plaintexts.npy", plaintexts)
    words = "long.npy", "--data", "plaintexts.npy", "--cut", "100:700", "--cut-keep", "-100:2300"
    assert sidelab_json("export", *words, "-o", "cut.h5")["traces"] == 100
    saved = sl.open_source("cut.h5")
    assert np.array_equal(saved.read(), traces) and np.array_equal(saved.data["plaintext"], plaintexts)
    result = sidelab_json("cpa", *words, "--model", "aes-sbox", "--jobs", 1)
    assert result["best_guess"] == KEY and "100 pieces of 1 trace" in result["verdict"]
    assert sl.resume(result["folder"], jobs=1).to_json()["best_guess"] == KEY


@pytest.mark.parametrize("leak", [0, 0.6])
def test_a_leak_in_one_cycle_shows_on_the_recovered_clock_and_none_is_made_up(rng, leak):
    groups, heights = rng.integers(2, size=400), rng.normal(4, 0.5, (400, 300))
    heights[:, 250] += leak * groups
    traces = np.array([clocked(row, 7.3, 0.04, rng)[:2050] for row in heights])
    result = sl.tvla(traces, groups=groups, recover_clock=True, per_cycle=1, jobs=1)
    assert result.leaks == bool(leak) and "the clock's own timing" in result.verdict.not_covered
    assert not leak or result.to_json()["sample"] in (249, 250)


def test_templates_carry_over_to_a_device_with_another_clock(rng):
    def measure(count, period):
        labels, heights = rng.integers(2, size=count), rng.normal(4, 0.2, (count, 120))
        heights[:, 80] += 2 * labels
        traces = [clocked(row, period, 0.02, rng)[: int(110 * period)] for row in heights]
        return sl.open_source(np.array(traces), labels=labels)

    profile, attacked = measure(200, 7.3), measure(100, 8.1)
    assert sl.template(attacked, profile=profile, recover_clock=True, per_cycle=2, jobs=1).accuracy > 0.95
    with pytest.raises(sl.UsageError, match="the same pattern"):
        sl.template(attacked, profile=profile, cut="0:100")


@pytest.fixture
def bursts(rng):
    """Six traces that hold a pattern once, but for trace 2, which lacks it, and trace 4, which has two."""
    pattern, traces = 40 * rng.normal(size=64), rng.normal(0, 3, (6, 1000))
    for row, place in (0, 100), (1, 700), (3, 5), (4, 300), (4, 500), (5, 936):
        traces[row, place : place + 64] += pattern
    np.save("pattern.npy", pattern)
    return traces.astype(np.int16)


@pytest.mark.parametrize("cut", ["100:164", "pattern.npy"])
def test_pieces_keep_the_known_values_of_their_traces(bursts, cut):
    result = sl.export_traces(bursts, "cut.h5", cut=cut, labels=np.arange(6))
    saved = sl.open_source("cut.h5")
    assert saved.data["label"].tolist() == [0, 1, 3, 4, 4, 5] and saved.dtype == np.int16
    assert np.array_equal(saved[1], bursts[1, 700:764])
    assert "Left out: 1 trace without the pattern." in result.report().verdict


def test_pieces_that_pass_an_end_are_left_out_and_counted(bursts):
    result = sl.export_traces(bursts, "cut.npy", cut="100:164", cut_keep="-10:70")
    assert result.traces.shape == (4, 80) and "2 pieces that would pass" in result.report().verdict


def test_known_values_that_fit_neither_traces_nor_pieces_are_refused(bursts):
    with pytest.raises(sl.SidelabError, match=r"after cutting, the counts differ.*6 pieces of 1 trace"):
        sl.export_traces(bursts.ravel(), "cut.npy", cut="100:164", labels=np.arange(7))


def test_a_pattern_that_is_nowhere_is_refused(bursts, rng):
    with pytest.raises(sl.SidelabError, match="nowhere"):
        sl.view(rng.normal(size=(20, 5000)), cut="pattern.npy")


def test_filters_come_before_resampling_and_units_and_rates_are_kept(rng):
    from sidelab.lab.traces.arrays import ArrayTraces

    carrier = np.rint(100 * np.sin(2.0 * np.arange(4000))).astype(np.int8)
    source = ArrayTraces(carrier, scale=-0.01, offset=5.0, unit="V", sample_interval_s=1e-9)
    sl.export_traces(source, "envelope.h5", filters=["rectify"], resample="50MS/s")
    saved = sl.open_source("envelope.h5")
    assert (saved.samples, saved.unit, saved.sample_interval_s) == (200, "V", pytest.approx(2e-8))
    assert np.allclose(saved.to_physical(saved[0, 20:-20]), 2 / np.pi, atol=0.01)


def test_traces_of_unequal_lengths_keep_them(rng):
    rows = [rng.normal(size=length) for length in (100, 100, 60, 81)]
    for name, options, lengths in (
        ("a.h5", {"resample": 0.5}, [50, 50, 30, 41]),
        ("b.h5", {"filters": "centre", "window": "10:90"}, [80, 80, 50, 71]),
    ):
        sl.export_traces(rows, name, **options)
        assert sl.open_source(name).lengths.tolist() == lengths


def test_saved_traces_give_the_result_of_the_options_that_made_them(rng):
    groups = rng.integers(2, size=200)
    traces = rng.normal(size=(200, 400)) + 5 * rng.normal(size=400)
    traces[:, 200:208] += groups[:, None]
    traces = np.array([np.roll(row, 2 * rng.integers(10)) for row in traces])
    options = {"resample": "1/2", "align": True, "window": ":150"}
    sl.export_traces(traces, "saved.h5", groups=groups, **options)
    direct, saved = sl.tvla(traces, groups=groups, jobs=1, **options), sl.tvla("saved.h5", jobs=1)
    assert direct.leaks and saved.to_json()["max_t"] == pytest.approx(direct.to_json()["max_t"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--resample 0", "--resample is a fraction"),
        ("--resample fast", "--resample is a fraction"),
        ("--resample 1/0", "--resample is a fraction"),
        ("--resample 100e6", "write a rate with its unit"),
        ("--resample 10MHz", "do not state their sampling rate"),
        ("--recover-clock", "no line"),
        ("--recover-clock 0.5", "at most 0.4"),
        ("--recover-clock --resample 2", "resamples already"),
        ("--recover-clock --per-cycle 0", "--per-cycle must be"),
        ("--per-cycle 2", "needs --recover-clock"),
        ("--cut 5:3", "START:END, rising or a trace file"),
        ("--cut missing.npy", "or a trace file"),
        ("--cut 0:4", "at least 8 samples"),
        ("--cut 0:9999", "outside the first trace"),
        ("--cut 0:50 --cut-keep -999:5", "passes an end"),
        ("--cut 0:50 --cut-threshold 2", "at most 1"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(rng, tmp_path, words, message):
    np.save("noise.npy", rng.normal(size=(8, 500)))
    ended = sidelab("export", "noise.npy", "-o", "out.npy", *words.split())
    assert ended.exit_code in (1, 2) and message in ended.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["noise.npy"]


def test_a_target_is_not_retimed_in_an_analysis():
    assert "--resample is for traces that exist" in sidelab("tvla", "ntt", "--resample", 0.5).stderr


def test_simulated_traces_stay_so_when_they_are_resampled_cut_or_chosen():
    run = sl.capture(sl.new("core", "mine").target, 64, seed=1, jobs=1)
    caveat = run.report().caveat
    chosen = sl.open_source(run.folder).rows(slice(32))
    cut = {"resample": 8, "cut": "0:16", "cut_threshold": 0.5}
    for source, options in (run.folder, {"resample": 2}), (run.folder, cut), (chosen, {"resample": 2}):
        assert sl.view(source, **options).report().caveat == caveat != ""
