"""What each real scope does that a driver could get wrong, under the package's own classes."""

from dataclasses import replace

import numpy as np
import pytest

from sidelab.campaigns.capture import Capture, capture, plan_capture
from sidelab.campaigns.doctor import doctor
from sidelab.campaigns.glitch import glitch
from sidelab.campaigns.resume import resume
from sidelab.campaigns.tvla import tvla
from sidelab.lab.bench import Window, open_bench
from sidelab.lab.chipwhisperer import usb
from sidelab.lab.chipwhisperer.bench import disconnect
from sidelab.lab.chipwhisperer.drivers import driver_for
from sidelab.lab.chipwhisperer.lag import displacement, remaining_lag
from sidelab.lab.chipwhisperer.package import SetupError, chipwhisperer
from sidelab.lab.chipwhisperer.virtual import fpga_scope, husky, lite, nano
from sidelab.lab.chipwhisperer.virtual.board import Board
from sidelab.lab.chipwhisperer.virtual.bus import ModelledBus
from sidelab.lab.errors import SidelabError, UsageError
from support.hardware import (
    AesBoard,
    AesHusky,
    AesLite,
    AesNano,
    AesPro,
    connected_scope,
    current,
    write_target,
)

pytestmark = pytest.mark.chipwhisperer
ALL = [AesNano, AesLite, AesPro, AesHusky]


def lasting(monkeypatch, scope, cycles):
    monkeypatch.setattr(scope, "duration", staticmethod(lambda plaintext: cycles), raising=False)


def agreement(traces, cycles, window=slice(None)):
    """The least correlation of a trace with its plaintext's current."""
    drawn = (current(bytes(plaintext), cycles)[window] for plaintext in traces.data["plaintext"])
    return min(
        np.corrcoef(row[: len(each)], each)[0, 1] for row, each in zip(traces.read(), drawn, strict=True)
    )


@pytest.mark.parametrize(
    ("offset", "samples", "outcome"),
    [
        (0, 8, "right"),
        (48_800, 24_400, "right"),
        (48_800, 18_000, "wrong"),
        (48_800, 15_000, "short"),
        (48_800, 8, "short"),
    ],
)
def test_the_packages_own_capture_loses_short_windows_on_a_lite(offset, samples, outcome):
    """As NewAE's HDL does in a simulator. The model must, or the next test shows nothing."""
    package, plaintext = chipwhisperer(), bytes(range(16))
    with usb.plugged(ModelledBus(lite.Lite(AesBoard("simpleserial-2.1", lambda _: 80_000)))):
        scope = package.scope()
        scope.default_setup(verbose=False)
        scope.clock.adc_src = "clkgen_x1"
        target = package.target(scope, package.targets.SimpleSerial2)
        target.baud, scope.adc.offset, scope.adc.samples = 230_400, offset and offset + 4, samples
        trace = package.capture_trace(scope, target, bytearray(plaintext))
    drawn = np.pad(current(plaintext, 80_000), (0 if offset else 4, 0))[offset : offset + samples]
    right = trace is not None and np.corrcoef(-trace.wave, drawn)[0, 1] > 0.99
    assert ("short" if trace is None else "right" if right else "wrong") == outcome


@pytest.mark.parametrize("scope", [AesLite, AesPro])
@pytest.mark.parametrize("protocol", ["simpleserial-2.1", "cw305-registers"])
def test_short_late_windows(tmp_path, monkeypatch, scope, protocol):
    lasting(monkeypatch, scope, 70_000)
    target, bench = write_target(tmp_path, protocol), scope(noise=0, gain=25, retries=0)
    for first, samples in [(48_800, 18_000), (48_800, 8), (5000, 2000), (1, 100)]:
        traces = capture(target, 2, window=f"{first}:{first + samples}", bench=bench).traces
        assert agreement(traces, 70_000, slice(first, first + samples)) > 0.999


@pytest.mark.parametrize("scope", ALL)
def test_sample_0_is_the_triggers_cycle_and_the_last_round_is_kept(tmp_path, monkeypatch, scope):
    lasting(monkeypatch, scope, 11)
    monkeypatch.setattr(AesBoard, "overrun", 3)
    assert agreement(capture(write_target(tmp_path), 3, bench=scope(noise=0)).traces, 14) > 0.99


@pytest.mark.parametrize("gap", [slice(3, 6), slice(100, 200)])
def test_a_trigger_that_rises_twice(tmp_path, monkeypatch, gap):
    monkeypatch.setattr(AesBoard, "gaps", gap)
    result = capture(write_target(tmp_path), 6, window="0:50", bench=AesHusky(noise=0, retries=0))
    assert agreement(result.traces, 300, slice(50)) > 0.999 and result.to_json()["retries"] == {}


def test_a_husky_records_a_batch_as_segments(tmp_path):
    experiment = plan_capture(write_target(tmp_path), {"bench": AesHusky(noise=0)})
    before = connected_scope().counts["captures"]
    assert agreement(Capture(experiment, 100).start({}).traces, 300) > 0.999
    assert connected_scope().counts["captures"] == before + 1


def test_an_execution_without_a_trigger_shifts_no_segment(tmp_path, monkeypatch):
    experiment, start = plan_capture(write_target(tmp_path), {"bench": AesHusky(noise=0)}), AesBoard.start
    # The third has none, and the fifth rises twice.
    gaps = iter([slice(0), slice(0), slice(None), slice(0), slice(100, 200)])
    monkeypatch.setattr(AesBoard, "start", lambda b: (setattr(b, "gaps", next(gaps, slice(0))), start(b)))
    result = Capture(replace(experiment, window=Window(end=50)), 8).start({})
    assert agreement(result.traces, 300, slice(50)) > 0.999
    assert result.to_json()["retries"] == {"missed trigger": 1}


@pytest.mark.parametrize("kind", [nano.Nano, lite.Lite, lite.Pro, husky.Husky, husky.HuskyPlus])
def test_the_drivers_limits_are_the_devices(kind):
    with usb.plugged(ModelledBus(device := kind(Board()))):
        scope = driver_for(chipwhisperer().scope())
        model = scope.model
        assert (model.bits, model.lag) == (device.bits, device.latency)
        if not model.is_nano:
            assert model.buffer <= scope.handle.sc.hwMaxSamples < 1.03 * model.buffer
            assert model.segment_buffer == scope.handle.sc.hwMaxSegmentSamples


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(("hertz", "samples"), [(7_372_800, 4), (10e6, 7), (1e8 / 3, 2)])
def test_a_husky_samples_in_step_with_the_target(external, hertz, samples):
    (board := Board()).own_clock_hz = hertz * external
    with usb.plugged(ModelledBus(device := husky.Husky(board))):
        driver_for(chipwhisperer().scope()).set_clock(hertz, samples, external)
        assert device.samples_per_cycle == samples and board.clock_hz == pytest.approx(hertz, rel=0.002)


def test_a_sample_rate_that_a_husky_only_logs_is_refused(tmp_path):
    with pytest.raises(SetupError, match="cannot take"):
        bench = AesHusky(samples_per_cycle=16, clock=7_372_800)
        capture(write_target(tmp_path, extra='clock_source = "board"'), 1, bench=bench)


def test_a_trigger_counter_that_arming_does_not_clear(tmp_path, monkeypatch):
    monkeypatch.setattr(lite.Lite, "start_capture", fpga_scope.ModelledScope.start_capture)
    assert capture(write_target(tmp_path), 4, bench=AesLite()).traces.column("cycles").tolist() == [300] * 4


def test_a_lite_that_locks_only_once_the_package_has_connected_anew(tmp_path, monkeypatch):
    def write(scope, address, data, write=lite.Lite.write):
        write(scope, address, data)
        scope.counts["connections"] += address == fpga_scope.SETTINGS and data[0] & fpga_scope.RESET
        if scope.counts["connections"] < 2:
            scope._generator_locks_at = np.inf

    monkeypatch.setattr(lite.Lite, "write", write)
    assert agreement(capture(write_target(tmp_path), 2, bench=AesLite(noise=0)).traces, 300) > 0.999
    assert connected_scope().counts["connections"] == 2


@pytest.mark.parametrize("scope", [AesNano, AesLite])
def test_old_firmware(tmp_path, monkeypatch, scope):
    monkeypatch.setattr(scope.usb_device, "firmware", (0, 11, 0))
    with pytest.raises(SetupError, match=r"firmware is too old \(version 0.11.0.*upgrade_firmware"):
        capture(write_target(tmp_path), 1, bench=scope())
    assert doctor(write_target(tmp_path), bench=scope()).failure.check == "scope"


def test_firmware_that_cannot_program_an_ice40(tmp_path, monkeypatch):
    monkeypatch.setattr(lite.Lite, "firmware", (0, 52, 0))
    target = write_target(tmp_path, board="cw312-ice40")
    with pytest.raises(SetupError, match=r"too old .*0\.60.*upgrade_firmware"):
        capture(target, 1, bench=AesLite())
    assert "upgrade_firmware" in doctor(target, bench=AesLite()).failure.remedy


def test_a_glitch_module_without_its_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(lite.Lite, "glitch_shape", lambda scope: None)
    with pytest.raises(SetupError, match="glitch module's clock does not lock"):
        glitch(write_target(tmp_path), 1, bench=AesLite())


@pytest.mark.parametrize("scope", ALL)
def test_a_missing_trigger(tmp_path, monkeypatch, scope):
    monkeypatch.setattr(AesBoard, "gaps", slice(None))
    with pytest.raises(SidelabError, match=r"missed trigger.*raises its trigger pin.*IO4"):
        capture(write_target(tmp_path, max_cycles=2000), 1, bench=scope())


def test_the_nanos_traces_outlast_the_operation(tmp_path, monkeypatch):
    lasting(monkeypatch, AesNano, 20_000)
    traces = capture(write_target(tmp_path), 2, seed=1, bench=AesNano(noise=0), folder="run").traces
    assert 20_000 < traces.lengths[0] < 28_000 and agreement(traces, 20_000) > 0.99
    assert resume("run").experiment.bench.samples == traces.lengths[0]


def test_an_operation_that_outlasts_the_nanos_buffer(tmp_path, monkeypatch):
    lasting(monkeypatch, AesNano, 60_000)
    with pytest.raises(UsageError, match="only the first 50,000 samples"):
        capture(write_target(tmp_path), 1, bench=AesNano())
    traces = capture(write_target(tmp_path), 2, window="40000:41000", bench=AesNano(noise=0)).traces
    assert agreement(traces, 60_000, slice(40_000, 41_000)) > 0.99


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"gain": 20}, "fixed amplifier"),
        ({"clock": 10e6}, "3.75, 7.5"),
        ({"samples_per_cycle": 4}, "20 million"),
    ],
)
def test_what_a_nano_cannot_do(tmp_path, settings, cause):
    with pytest.raises(UsageError, match=cause):
        capture(write_target(tmp_path), 1, bench=AesNano(**settings))


def test_the_nano_keeps_traces_that_clip_and_says_so(tmp_path):
    experiment = plan_capture(write_target(tmp_path), {"bench": AesNano()})
    connected_scope().schedule("clipping", times=2)
    assert "traces that clip were kept: 2." in Capture(experiment, 3).start({}).report().caveat


def test_the_nanos_glitches(tmp_path):
    with pytest.raises(UsageError, match="only single voltage glitches"):
        glitch(write_target(tmp_path), 1, bench=AesNano())
    result = glitch(write_target(tmp_path), 40, kind="voltage", cycle="50:60", seed=1, bench=AesNano())
    for (width, _, _), outcome, *_ in result.attempts:
        # In sixteenths of a period, of which its edges take up to one.
        steps = round(width * 0.16)
        assert outcome in {7: ("SDC", "H"), 8: ("H",)}.get(steps, ("masked",))
    assert result.counts()["H"] and not connected_scope().crowbar


def test_a_husky_that_leaves_single_shots_out(tmp_path, monkeypatch):
    monkeypatch.setattr(husky.Husky, "drops_one_in", 2)
    options = {"width": 10, "offset": 10, "cycle": 50, "refine": 0, "bench": AesHusky()}
    assert glitch(write_target(tmp_path), 8, **options).counts()["SDC"] == 8
    monkeypatch.setattr(AesHusky, "virtual", False)
    assert (
        "leaves a voltage glitch out"
        in glitch(write_target(tmp_path), 2, kind="voltage", **options).report().caveat
    )


@pytest.mark.parametrize(("scope", "earliest"), [(AesLite, -45), (AesHusky, -48)])
def test_default_offsets_leave_out_the_lites_double_glitches(tmp_path, scope, earliest):
    assert glitch(write_target(tmp_path), 1, refine=0, bench=scope()).space.offset == (earliest, 48)


@pytest.mark.parametrize(
    ("scope", "settings", "latency"),
    [(AesNano, {}, 5), (AesLite, {}, 3), (AesPro, {"samples_per_cycle": 4}, 5), (AesHusky, {}, 11)],
)
def test_the_doctor_measures_the_lag(tmp_path, monkeypatch, scope, settings, latency):
    target = write_target(tmp_path)
    passed = doctor(target, bench=scope(**settings)).passed
    assert f"measured {scope.model.lag} samples" in passed["lag"] and "in its place" in passed["late window"]
    monkeypatch.setattr(scope.usb_device, "latency", latency)
    failure = doctor(target, bench=scope(**settings)).failure
    assert failure.check == "lag" and f"`lag=` {latency} " in failure.remedy
    assert doctor(target, bench=scope(lag=latency, **settings)).ok
    disconnect()
    assert (
        agreement(
            capture(target, 2, window="5:99", bench=scope(lag=latency, noise=0)).traces, 300, slice(5, 99)
        )
        > 0.99
    )


def test_the_doctor_averages_until_the_lag_shows():
    assert "measured 4 samples" in doctor(bench=open_bench("virtual-lite", board="cwlite-arm")).passed["lag"]


def test_the_doctor_claims_no_lag_from_noise(tmp_path):
    assert "not measured" in doctor(write_target(tmp_path), bench=AesLite(noise=50)).passed["lag"]


def test_the_doctor_finds_a_late_window_that_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(lite.Lite, "fifo_samples", 98_307)
    assert doctor(write_target(tmp_path, "cw305-registers"), bench=AesLite()).failure.check == "late window"


@pytest.mark.parametrize("late", [-2, 0, 1, 3])
def test_the_lag_of_a_current_that_rings_on(late):
    """A real cycle draws a sharp peak that decays, and a modelled one a level."""
    rng = np.random.default_rng(1)
    peaks = np.zeros(8400)
    peaks[::4] = 3 + rng.standard_normal(2100)
    signal = np.convolve(peaks, 0.7 ** np.arange(30))
    fast, slow = signal[200 - late :][:8000], signal[200 - 4 * late :: 4][:2000]
    fast, slow = (each[None] + 0.3 * rng.standard_normal(len(each)) for each in (fast, slow))
    assert remaining_lag(slow, fast, 4) == late
    assert displacement(slow, rng.standard_normal(fast.shape), 4) is None


@pytest.mark.parametrize(
    ("bench", "cut", "untimed"),
    [(AesLite(), False, False), (AesLite(samples=50), True, False), (AesNano(), True, True)],
)
def test_a_leakage_test_names_what_its_traces_leave_out(tmp_path, bench, cut, untimed):
    left_out = " ".join(tvla(write_target(tmp_path), 32, seed=1, bench=bench).verdict.not_covered)
    assert ("after its first" in left_out, "duration" in left_out) == (cut, untimed)
