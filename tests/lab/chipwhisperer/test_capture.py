"""The bench on virtual scopes, with a modelled AES design whose every sample is known."""

import threading
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from sidelab.campaigns.capture import Capture, capture, plan_capture
from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.doctor import doctor
from sidelab.campaigns.resume import resume
from sidelab.campaigns.sources import open_source
from sidelab.lab.bench import Window
from sidelab.lab.chipwhisperer.recorder import TAIL_CYCLES
from sidelab.lab.chipwhisperer.user_links import SimpleSerialLink
from sidelab.lab.chipwhisperer.virtual.husky import Pll
from sidelab.lab.errors import SidelabError
from sidelab.lab.runs.runner import Runner
from sidelab.targets.attacks.aes import SBOX
from sidelab.targets.bitstream import BitstreamDevice
from support.hardware import (
    KEY,
    PLAINTEXT,
    AesBoard,
    AesHusky,
    AesLite,
    AesNano,
    AesPro,
    connected_scope,
    current,
    encrypt,
    write_target,
)

pytestmark = pytest.mark.chipwhisperer
SCOPES = [AesHusky, AesPro, AesLite]


def assert_sound(traces, cycles=slice(None), repeats=1):
    """Every trace is its plaintext's current on one scale, within the ADC's step, with the right output."""
    stored, scale = traces.read(), None
    for index, plaintext in enumerate(map(bytes, traces.data["plaintext"])):
        assert bytes(traces.data["output_ciphertext"][index]) == encrypt(
            bytes(traces.secrets["key"][index]), plaintext
        )
        high = traces.column("cycles")[index]
        # The Nano cannot time the trigger.
        tail = (300, high - 300) if traces.scale == 2**-8 else (high, TAIL_CYCLES)
        expected = np.pad(current(plaintext, tail[0]), (0, tail[1]))
        expected = expected[cycles].repeat(repeats)
        assert traces.lengths[index] == len(expected)
        measured = stored[index, : len(expected)]
        scale = scale or measured @ expected / (expected @ expected)
        step = np.gcd.reduce(measured)
        assert scale > 5 and np.abs(measured - scale * expected).max() < max(0.02 * scale, step)


def lasting(monkeypatch, scope, duration):
    monkeypatch.setattr(scope, "duration", staticmethod(duration), raising=False)


@pytest.mark.parametrize("protocol", ["simpleserial-1.1", "simpleserial-2.1", "cw305-registers"])
@pytest.mark.parametrize("scope", SCOPES)
def test_each_protocol_on_each_scope(tmp_path, scope, protocol):
    extra = 'clock_source = "board"' * (protocol == "cw305-registers")
    result = capture(write_target(tmp_path, protocol, extra), 5, bench=scope(noise=0))
    assert_sound(result.traces)
    assert 0.35 < np.abs(result.traces.read()).max() * result.traces.scale * 2 < 0.45
    assert result.to_json()["retries"] == {}


@pytest.mark.parametrize(
    ("scope", "settings", "executions"),
    [
        (AesHusky, {}, 1),
        (AesHusky, {"clock": 15e6}, 1),
        (AesPro, {}, 1),
        (AesPro, {"clock": 15e6}, 2),
        (AesLite, {}, 7),
    ],
)
def test_long_operations(tmp_path, monkeypatch, scope, settings, executions):
    lasting(monkeypatch, scope, lambda plaintext: 150_000)
    experiment = plan_capture(write_target(tmp_path), {"bench": scope(noise=0, **settings)})
    before = connected_scope().counts["captures"]
    assert_sound(Capture(experiment, 2).start({}).traces)
    assert connected_scope().counts["captures"] - before == 2 * executions


def test_segments(tmp_path, monkeypatch):
    lasting(monkeypatch, AesHusky, lambda plaintext: 200_000)
    phases = np.array([(1, first, first + 100) for first in range(50, 200_000, 5000)])
    monkeypatch.setattr(
        "sidelab.lab.chipwhisperer.bench.simulated_phases", lambda _, all_, __: [phases] * len(all_)
    )
    experiment = plan_capture(write_target(tmp_path), {"bench": AesHusky(noise=0, samples_per_cycle=4)})
    experiment = replace(experiment, window=Window(phase=1))
    execution = experiment.execution(0, values := experiment.values(0))
    before = connected_scope().counts["captures"]
    _, (trace,) = experiment.bench.capture(experiment.target.design, [execution], 400_000, experiment.window)
    assert connected_scope().counts["captures"] == before + 1
    expected = current(values["plaintext"], 200_000).reshape(40, 5000)[:, 50:150].ravel().repeat(4)
    assert np.corrcoef(trace, expected)[0, 1] > 0.9999


@pytest.mark.parametrize("scope", [AesHusky, AesLite])
def test_lengths_that_vary_and_windows(tmp_path, monkeypatch, scope):
    lasting(monkeypatch, scope, lambda plaintext: 100 + 200 * plaintext[0])
    assert_sound(capture(write_target(tmp_path), 12, seed=1, bench=scope(noise=0)).traces)
    windowed = capture(
        write_target(tmp_path), 4, seed=1, window="60:900", bench=scope(noise=0, samples_per_cycle=4)
    )
    assert_sound(windowed.traces, slice(60, 900), 4)


def test_a_fixed_number_of_samples_outlasts_the_trigger(tmp_path):
    traces = capture(write_target(tmp_path), 2, bench=AesLite(noise=0, samples=1000)).traces
    assert (
        traces.lengths.tolist() == [1000, 1000]
        and traces.read()[:, :300].any()
        and not traces.read()[:, 300:].any()
    )


def test_stitching_is_refused_when_executions_differ(tmp_path, monkeypatch):
    lasting(monkeypatch, AesLite, lambda plaintext: 30_000)
    monkeypatch.setattr(BitstreamDevice, "randomizers", ("blinding",))
    with pytest.raises(SidelabError, match="stitched from 2 executions, and with blinding they differ"):
        capture(write_target(tmp_path), 1, bench=AesLite())
    assert_sound(capture(write_target(tmp_path), 1, bench=AesLite(noise=0), generator=False).traces)
    durations = iter(range(30_000, 31_000))
    lasting(monkeypatch, AesLite, lambda plaintext: next(durations))
    with pytest.raises(SidelabError, match="unequal repeats"):
        capture(write_target(tmp_path), 1, bench=AesLite(), generator=False)


def started(tmp_path, scope, count):
    experiment = plan_capture(write_target(tmp_path, max_cycles=2000), {"bench": scope(noise=0, batch=4)})
    campaign = Capture(experiment, count)
    run = campaign.create_folder({"folder": "run"}, campaign.prepare(Runner(1)))
    return lambda: campaign.finish(run, Runner(1))


@pytest.mark.parametrize("scope", [*SCOPES, AesNano])
def test_spoiled_attempts_are_repeated_and_counted(tmp_path, scope):
    go_on = started(tmp_path, scope, 40)
    mishaps = ["missed trigger", "short read", "corrupt frame", "hang"]
    mishaps += ["clipping"] * (scope is not AesNano) + ["FIFO error"] * (scope is AesHusky)
    for position, mishap in enumerate(mishaps):
        connected_scope().schedule(mishap, after=2 + 4 * position)
    connected_scope().board.errors = 1
    result = go_on()
    assert_sound(result.traces)
    expected = {mishap.replace("hang", "hung target") for mishap in mishaps} | {"wrong output"}
    assert result.to_json()["retries"].keys() == expected
    assert "short read: 1" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize("mishap", ["missed trigger", "clipping", "corrupt frame", "hang", "disconnection"])
def test_a_lasting_failure_loses_no_finished_batch(tmp_path, mishap):
    go_on = started(tmp_path, AesHusky, 12)
    scope = connected_scope()
    before = scope.counts["captures"]
    # Each batch is one capture of segments. After a failure its executions are taken one by one.
    scope.schedule(mishap, after=2, times=100)
    with pytest.raises(SidelabError, match="sidelab resume"):
        go_on()
    assert scope.counts["captures"] - before == 3 + (0 if mishap == "disconnection" else 6)
    kept = open_source("run")
    assert kept.count == 8
    traces = resume("run").traces
    assert traces.count == 12 and traces.shards[:2] == kept.shards
    assert_sound(traces)


def test_the_scope_finds_the_boards_clock_again_after_programming(tmp_path):
    target = write_target(tmp_path, extra='clock_source = "board"', max_cycles=2000)
    experiment = plan_capture(target, {"bench": AesLite(noise=0), "seed": 1})
    connected_scope().schedule("hang")
    result = Capture(experiment, 2).start({})
    assert_sound(result.traces)
    assert result.to_json()["retries"] == {"hung target": 1}


def test_an_interrupted_stream_is_ended(tmp_path, monkeypatch):
    lasting(monkeypatch, AesHusky, lambda plaintext: 150_000)
    experiment = plan_capture(write_target(tmp_path), {"bench": AesHusky(gain=20), "seed": 1})
    scope, threads = connected_scope(), threading.active_count()
    monkeypatch.setattr(SimpleSerialLink, "start", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        experiment.bench.capture(
            experiment.target.design, [experiment.execution(0, experiment.values(0))], 400_000
        )
    assert scope.streaming and not scope.armed and threading.active_count() == threads


def test_a_clock_that_the_scope_cannot_make(tmp_path):
    with pytest.raises(SidelabError, match=r"at least 3\.2 MHz"):
        capture(write_target(tmp_path), 1, bench=AesLite(clock=1e6))


def test_the_doctor_passes_a_sound_bench(tmp_path):
    result = doctor(write_target(tmp_path), bench=AesPro()).to_json()
    assert result["ok"] and [check["status"] for check in result["checks"]] == ["ok"] * 9


@pytest.mark.parametrize(
    ("check", "owner", "name", "broken"),
    [
        ("clock", Pll, "outputs", lambda *arguments: None),
        ("serial link", AesBoard, "answer", lambda *arguments: None),
        ("bitstream", AesBoard, "configure", lambda self: (self.reset(), setattr(self, "errors", 9))),
        ("trigger", AesBoard, "gaps", slice(None)),
    ],
)
def test_the_doctor_names_the_first_failure(tmp_path, monkeypatch, check, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    result = doctor(write_target(tmp_path), bench=AesHusky()).to_json()
    assert (result["ok"], result["failed"]) == (False, check) and result["remedy"]


OWN_REFERENCE = """
from sidelab.targets.bitstream import BitstreamTarget

class Wrong(BitstreamTarget):
    bitstream = {"board": "cw305", "protocol": "simpleserial-1.1"}
    inputs = {"plaintext": {"bytes": 16, "command": "p"}}
    outputs = {"ciphertext": {"bytes": 16}}

    def reference(self, inputs):
        return {"ciphertext": inputs["plaintext"]}
"""


def test_a_users_own_reference_is_checked(tmp_path):
    (tmp_path / "wrong.py").write_text(OWN_REFERENCE)
    with pytest.raises(SidelabError, match="wrong output"):
        capture(str(tmp_path / "wrong.py"), 1, bench=AesHusky())


def test_cpa_on_the_run_of_a_bitstream(tmp_path, monkeypatch):
    start = AesBoard.start

    def leaking(board):
        start(board)
        mixed = np.frombuffer(board.registers[KEY], np.uint8) ^ np.frombuffer(
            board.registers[PLAINTEXT], np.uint8
        )
        board.left[100:116] = np.unpackbits(SBOX[mixed].astype(np.uint8)[:, None], axis=1).sum(axis=1) / 4

    monkeypatch.setattr(AesBoard, "start", leaking)
    capture(write_target(tmp_path), 60, seed=1, bench=AesHusky(noise=0.05), folder="run")
    assert cpa("run", model="aes-sbox", jobs=1).to_json()["verified"]
