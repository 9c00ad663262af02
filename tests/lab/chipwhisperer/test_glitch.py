import os
import signal
import subprocess
import sys
from dataclasses import replace
from operator import methodcaller
from pathlib import Path

import pytest

from sidelab.campaigns.core.verdict import Finding
from sidelab.campaigns.faults import fault_attack
from sidelab.campaigns.glitch import glitch
from sidelab.campaigns.resume import resume
from sidelab.lab.bench import open_bench
from sidelab.lab.chipwhisperer.bench import disconnect
from sidelab.lab.chipwhisperer.glitcher import Glitcher
from sidelab.lab.chipwhisperer.rig import Rig
from sidelab.lab.chipwhisperer.virtual import fpga_scope
from sidelab.lab.chipwhisperer.virtual.husky import Husky
from sidelab.lab.errors import SidelabError
from sidelab.lab.runs.folder import RunFolder, write_shard
from sidelab.lab.timing.glitches import cycle_lengths
from support.command_line import sidelab_json
from support.hardware import KEY, AesBoard, AesHusky, AesLite, connected_scope, encrypt, write_target
from support.paths import ROOT

pytestmark = pytest.mark.chipwhisperer
FIRE = Glitcher.fire


@pytest.mark.parametrize("scope", [AesHusky, AesLite])
@pytest.mark.parametrize(("kind", "search"), [("clock", "grid"), ("voltage", "random")])
def test_the_map_is_the_devices_own(tmp_path, scope, kind, search):
    target = write_target(tmp_path, extra="reset = true", board="cw310")
    result = glitch(target, 100, kind=kind, search=search, cycle="50:51", seed=1, bench=scope())
    for (width, offset, _), outcome, *_ in result.attempts:
        length = min(cycle_lengths(width, offset, kind == "voltage"))
        if min(abs(length - 0.3), abs(length - 0.5)) > 0.02:
            assert outcome == ("H" if length < 0.3 else "SDC" if length < 0.5 else "masked")
    swept, refined = result.counts(False), result.counts(True)
    assert refined["SDC"] / sum(refined.values()) > 2 * swept["SDC"] / sum(swept.values()) > 0
    assert connected_scope().board.mount.resets == 1 + result.counts()["H"]
    assert result.finding is Finding.FOUND and "twice the longest path" in result.report().caveat


def test_glitches_too_weak_to_do_anything_prove_nothing(tmp_path):
    result = glitch(write_target(tmp_path), 40, width="1:5", offset="40:45", bench=AesHusky())
    assert result.counts()["masked"] == len(result.attempts) == 60 and result.finding is Finding.INCONCLUSIVE


@pytest.mark.parametrize(("scope", "kind"), [("lite", "clock"), ("nano", "voltage")])
def test_the_default_ranges_fault_a_virtual_kit(scope, kind):
    board = {"lite": "cwlite-arm", "nano": "cwnano"}[scope]
    options = f"--kind {kind} --bench virtual-{scope} --board {board} -n 4 --refine 12 --seed 1"
    found = sidelab_json("glitch", "aes", *options.split())
    assert found["sweep"]["masked"] == 4 and found["finding"] == "found"
    assert f"offsets of {-45 if scope == 'lite' else -48} to 48%" in found["covered"][1]


def test_glitches_that_only_crash_the_device_leave_a_doubt(tmp_path):
    target = write_target(tmp_path, extra="reset = true", board="cw310")
    swept = glitch(target, 300, cycle="50:51", seed=1, bench=AesHusky())
    crashes = replace(swept, attempts=[each for each in swept.attempts if each.outcome != "SDC"])
    assert crashes.finding is Finding.INCONCLUSIVE and "gave no answer in time" in str(crashes.verdict)
    caught = [each._replace(outcome="detected") if each.outcome == "H" else each for each in crashes.attempts]
    passed = replace(swept, attempts=caught).to_json()
    assert passed["finding"] == "none" and "one input" in passed["covered"]


def spoil(monkeypatch, mishap, **when):
    """Once the sweep has begun."""

    def fire(glitcher, *arguments):
        if not connected_scope().counts["spoiled"]:
            connected_scope().counts["spoiled"] = 1
            connected_scope().schedule(mishap, **when)
        return FIRE(glitcher, *arguments)

    monkeypatch.setattr(Glitcher, "fire", fire)


def test_a_missed_trigger_is_not_taken_for_a_harmless_glitch(tmp_path, monkeypatch):
    def glitches(missed):
        disconnect()
        spoil(monkeypatch, "missed trigger", after=2, times=missed)
        glitch(write_target(tmp_path), 5, width="1:5", offset="40:45", refine=0, bench=AesHusky())
        return connected_scope().counts["glitches"]

    assert glitches(2) == 5
    with pytest.raises(SidelabError, match="missed the trigger 6 times"):
        glitches(100)


CLOCK_GLITCHES = {"width": "2:4", "offset": "0.5:2"}


@pytest.mark.parametrize(
    ("scope", "board", "glitches"),
    [
        ("nano", "cwnano", {"kind": "voltage", "width": 49}),
        pytest.param("lite", "cwlite-arm", CLOCK_GLITCHES, marks=pytest.mark.slow),
        pytest.param("husky", "cw312-sam4s", CLOCK_GLITCHES, marks=pytest.mark.slow),
    ],
)
def test_a_sweep_on_the_stock_firmware_gives_the_key(scope, board, glitches):
    bench = open_bench(f"virtual-{scope}", board=board)
    glitch("aes", 48, cycle="2800:3700", refine=0, seed=1, bench=bench, folder="run", **glitches)
    assert fault_attack("run", attack="dfa").to_json()["verified"]


def test_a_sweep_resumes(tmp_path):
    whole = glitch(write_target(tmp_path), 40, seed=3, folder="run", bench=AesHusky())
    disconnect()
    for shard in [*Path("run/refinement").iterdir(), max(Path("run/sweep").iterdir())]:
        shard.unlink()
    assert resume("run").attempts == whole.attempts


def test_a_sweep_stored_without_delays_opens(tmp_path):
    whole = glitch(write_target(tmp_path), 20, refine=0, seed=3, folder="run", bench=AesHusky())
    for shard in RunFolder("run").shards("sweep"):
        with shard.open() as file:
            columns = {name: file[name][:] for name in ("glitches", "outcomes", "inputs", "outputs")}
        shard.path.unlink()
        write_shard(shard.path.parent, shard.batch, methodcaller("update", columns))
    assert resume("run").attempts == whole.attempts


def test_lasting_damage_is_not_taken_for_later_faults(tmp_path, monkeypatch):
    def damage(board, lengths):
        board.errors = 10**6 * (min(lengths) < 0.5)
        board.left = board.left[: 0 if board.errors else None]
        return board.advance(1, False)

    monkeypatch.setattr(AesBoard, "disturb", damage)
    monkeypatch.setattr(AesBoard, "configure", lambda board: (board.reset(), setattr(board, "errors", 0)))
    target = write_target(tmp_path, extra="reset = true", board="cw310")
    counts = glitch(target, 40, refine=0, seed=1, cycle=50, bench=AesHusky()).counts()
    assert counts["SDC"] == 0 and connected_scope().board.mount.configurations == 1 + counts["H"] > 1


def test_damage_that_shows_in_the_next_execution_is_put_down_to_its_own_glitch(tmp_path, monkeypatch):
    def damage(board, lengths):
        if min(lengths) < 0.5:
            board.registers[KEY] = bytes(16)
        return board.advance(1, False)

    monkeypatch.setattr(AesBoard, "disturb", damage)
    result = glitch(write_target(tmp_path), 60, refine=0, seed=1, cycle=50, bench=AesHusky())
    for attempt in result.attempts:
        length = min(cycle_lengths(attempt.glitch.width, attempt.glitch.offset, False))
        if abs(length - 0.5) > 0.02:
            assert (attempt.outcome, attempt.delayed) == (
                ("SDC", True) if length < 0.5 else ("masked", False)
            )
    first = result.values()["corruptions"][0]
    wrong = encrypt(bytes(16), bytes.fromhex(first["inputs"]["plaintext"]))
    assert first["delayed"] and first["outputs"]["ciphertext"] == wrong.hex()


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_the_crowbar_is_off_after_an_exception(tmp_path, monkeypatch, failure):
    seen, run = [], Rig.run

    def failing(rig, *arguments):
        if connected_scope().crowbar:
            seen.append(connected_scope())
            raise failure
        return run(rig, *arguments)

    monkeypatch.setattr(Rig, "run", failing)
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(failure):
        glitch(write_target(tmp_path), 5, kind="voltage", crowbar="both", bench=AesLite())
    assert seen and not seen[0].crowbar and signal.getsignal(signal.SIGTERM) is handler


def test_the_crowbar_is_off_after_an_interrupted_read(tmp_path, monkeypatch):
    seen, sample_data = [], Husky.sample_data

    def interrupted(scope, size):
        if scope.crowbar:
            seen.append(scope)
            raise KeyboardInterrupt
        return sample_data(scope, size)

    monkeypatch.setattr(Husky, "sample_data", interrupted)
    with pytest.raises(KeyboardInterrupt):
        glitch(write_target(tmp_path), 5, kind="voltage", seed=1, bench=AesHusky())
    assert not seen[0].crowbar


@pytest.mark.parametrize(("kind", "advice"), [("voltage", "unplug the scope"), ("clock", "sidelab resume")])
def test_a_connection_lost_while_arming(tmp_path, monkeypatch, kind, advice):
    spoil(monkeypatch, "disconnection")
    with pytest.raises(SidelabError, match=advice):
        glitch(write_target(tmp_path), 5, kind=kind, seed=1, bench=AesHusky())


def test_a_fixed_length_is_swept_beyond_the_trigger(tmp_path):
    bench = AesLite(samples=4000, samples_per_cycle=4)
    assert glitch(write_target(tmp_path), 2, refine=0, seed=1, bench=bench).space.cycle[1] == 999


def test_the_crowbar_stays_off_if_the_scope_would_hold_it_on(tmp_path, monkeypatch):
    switched = []

    def stuck(scope, address, data, write=Husky.write):
        write(scope, address, data)
        scope.registers[fpga_scope.GLITCH][5] &= ~0x04
        switched.append(scope.crowbar)

    monkeypatch.setattr(Husky, "write", stuck)
    with pytest.raises(SidelabError, match="could hold it on"):
        glitch(write_target(tmp_path), 5, kind="voltage", bench=AesHusky())
    assert not any(switched)


# The handler that runs last at exit would also switch it off, so the script reports before that one.
WAITING_SWEEP = """
import atexit, sys, time
from sidelab.campaigns.glitch import glitch
from sidelab.lab.chipwhisperer.rig import Rig
from support.hardware import AesHusky, connected_scope

def wait_while_on(rig, *arguments, run=Rig.run):
    if (scope := connected_scope()).crowbar:
        atexit.register(lambda: print("on" if scope.crowbar else "off"))
        print("on", flush=True)
        time.sleep(60)
    return run(rig, *arguments)

Rig.run = wait_while_on
glitch(sys.argv[1], 5, kind="voltage", bench=AesHusky())
"""


def test_the_crowbar_is_off_after_sigterm(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, "-c", WAITING_SWEEP, write_target(tmp_path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as sweep:
        assert sweep.stdout.readline() == "on\n"
        sweep.send_signal(signal.SIGTERM)
        assert sweep.stdout.read() == "off\n"
    assert sweep.returncode == 128 + signal.SIGTERM
