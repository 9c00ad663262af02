"""Recording and replay, with a modelled scope in a real one's place under the real bench."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import sidelab as sl
from sidelab.campaigns.cli import main
from sidelab.lab.chipwhisperer import usb
from sidelab.lab.chipwhisperer.bench import ChipWhispererBench
from sidelab.lab.chipwhisperer.programming import Programmer
from sidelab.lab.chipwhisperer.virtual import husky, lite, nano
from sidelab.lab.chipwhisperer.virtual.bus import ModelledBus
from sidelab.targets.bitstream import BitstreamDevice
from support.hardware import AesBoard, write_target

pytestmark = pytest.mark.chipwhisperer


@pytest.fixture
def target(tmp_path, monkeypatch):
    monkeypatch.setattr(Programmer, "program", lambda *arguments: None)
    monkeypatch.setattr(BitstreamDevice, "bitstream", lambda *arguments: b"")
    # The design stands for any target, though a Nano drives no FPGA board.
    monkeypatch.setattr(ChipWhispererBench, "_require_fit", lambda *arguments: None)
    return write_target(tmp_path)


def plugged(kind, cycles=300):
    return usb.plugged(ModelledBus(kind(AesBoard("simpleserial-2.1", lambda _: cycles), noise_ma=0.5)))


def captured(target, count=3, seed=1):
    result = sl.capture(target, count, seed=seed, bench="chipwhisperer")
    return result.traces.read(), result.to_json()["retries"]


@pytest.mark.parametrize(
    ("kind", "cycles"),
    [(nano.Nano, 300), (lite.Lite, 300), (husky.Husky, 300), (lite.Pro, 150_000), (husky.Husky, 150_000)],
)
def test_a_replay_gives_the_recorded_traces_and_time_outs(target, kind, cycles):
    with plugged(kind, cycles), sl.record_usb("kit.usb"):
        usb.plugged_bus().scope.schedule("missed trigger", after=4)
        traces, retries = captured(target)
    with sl.replay_usb("kit.usb"):
        again, retries_again = captured(target)
    assert np.array_equal(again, traces) and traces.std() > 1
    assert retries_again == retries and Path("kit.usb").stat().st_size < 4 * traces.size + 500_000


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"seed": 2}, r"line [\d,]+ has .* and the bench asks for"),
        ({"count": 2}, "line"),
        (None, "were not made"),
    ],
)
def test_a_replay_stops_where_the_bench_does_something_else(target, changes, cause):
    with plugged(lite.Lite), sl.record_usb("kit.usb"):
        captured(target)
    with (
        pytest.raises(sl.SidelabError, match=f"replay of kit.usb differs.*{cause}"),
        sl.replay_usb("kit.usb"),
    ):
        changes and captured(target, **changes)


def test_on_the_command_line(target):
    def invoke(*options):
        command = [
            "capture",
            target,
            "-n",
            "2",
            "--seed",
            "1",
            "--json",
            "--bench",
            "chipwhisperer",
            *options,
        ]
        return CliRunner().invoke(main, command, catch_exceptions=False)

    with plugged(lite.Lite):
        recorded = invoke("--record-usb", "kit.usb")
    replayed = invoke("--replay-usb", "kit.usb")
    first, second = (sl.open_source(json.loads(done.stdout)["folder"]) for done in (recorded, replayed))
    assert np.array_equal(first.read(), second.read())
    assert "exists already" in invoke("--record-usb", "kit.usb").output
    assert "with --bench chipwhisperer" in invoke("--replay-usb", "kit.usb", "--bench", "virtual-lite").output
    assert "absent.usb" in invoke("--replay-usb", "absent.usb").output


HEADER = b'{"format":"sidelab USB traffic","version":1}\n'


@pytest.mark.parametrize(
    "content",
    [
        b"",
        HEADER,
        gzip.compress(HEADER * 99)[:-9],
        *(
            gzip.compress(HEADER + line)
            for line in (b"[]", b"7", b'{"time":[]}', b'{"time":NaN}', b'{"transfer":[],"answer":"x"}')
        ),
    ],
)
def test_a_file_that_is_no_recording(content):
    Path("kit.usb").write_bytes(content)
    with pytest.raises(sl.UsageError, match="no whole recording"), sl.replay_usb("kit.usb"):
        pass
