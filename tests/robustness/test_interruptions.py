"""Every campaign is killed, runs out of disk, has a shard damaged and meets a second command."""

import json
import random
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np
import pytest

from sidelab.campaigns import import_
from sidelab.campaigns.faults import campaign as faults
from sidelab.campaigns.locate import counting
from sidelab.lab.bench import BENCHES
from sidelab.lab.chipwhisperer.bench import disconnect
from sidelab.lab.runs.folder import RunFolder
from support.command_line import sidelab
from support.disturbed import Disturbed, fill_disk, kill, pause, terminate
from support.hardware import write_target
from support.own_designs import AES, BRANCH, UNMASKED

SEEDED = "--seed 1 --jobs 1"
GADGET = f"{{gadget}} --noise 0.002 {SEEDED}"
ATTACKED = f"{{aes}} --model aes-sbox --parts 1 --noise 0.1 -n 600 {SEEDED}"
QUICK = {
    "capture": f"capture {GADGET} -n 1100",
    "tvla": f"tvla {GADGET} -n 1100 --order 2",
    "cpa": f"cpa {ATTACKED}",
    "snr": f"snr {GADGET} -n 1100",
    "template": f"template {ATTACKED}",
    "faults": f"faults {{gadget}} -n 900 {SEEDED}",
    "locate": f"locate {{gadget}} -n 1100 {SEEDED}",
    "import": "import {files}/traces.csv --groups {files}/groups.npy",
    "tvla-file": "tvla {files}/traces.csv --groups {files}/groups.npy --filter rectify",
}
#: These take seconds, so one run of each has all the mishaps.
LONG = {
    "spa": f"spa {{branch}} --keys 2 {SEEDED}",
    "attack": f"faults newhope --attack zero-inverse {SEEDED}",
    "instructions": f"instructions --set cpu=standard -n 4 {SEEDED}",
    "noise": f"noise --set scalar_bits=64 -n 1 --keys 1 {SEEDED}",
    "compare": f"compare {{branch}} --tests spa,tvla {SEEDED}",
}
GLITCH = {"glitch": f"glitch {{files}}/aes.toml -n 40 --bench virtual-aes-husky {SEEDED}"}
quick = pytest.mark.parametrize("unbroken", QUICK, indirect=True)
often = pytest.mark.parametrize("times", [1, pytest.param(12, marks=pytest.mark.slow)])


@dataclass
class Unbroken:
    name: str
    arguments: list
    folder: Path

    @cached_property
    def steps(self):
        return self.started(self.folder.with_name("counted")).ended().steps

    def moments(self, purpose, times):
        steps = range(len(self.steps))
        return random.Random(f"{self.name} {purpose}").sample(steps, min(times, len(steps)))

    def started(self, folder, step=None, disturb=None):
        return Disturbed([*self.arguments, "-o", folder], folder, step, disturb)

    def assert_finishes_alike(self, folder):
        """By `resume`, or by the same command again if it had not come as far as a manifest."""
        finished = {path: path.stat().st_mtime_ns for path in shards(folder)}
        ended = (resumed(folder) if begun(folder) else self.started(folder)).ended()
        assert ended.status == 0, ended.message
        assert finished == {path: path.stat().st_mtime_ns for path in finished}
        assert not list(folder.rglob(".partial-*"))
        assert result_of(folder) == result_of(self.folder)
        assert contents(folder) == contents(self.folder)


def resumed(folder, *disturbance):
    return Disturbed(["resume", folder, "--jobs", 1], folder, *disturbance)


def begun(folder):
    return (folder / "manifest.json").exists()


def shards(folder):
    return sorted(folder.rglob("0*.h5"))


def result_of(folder):
    return json.loads((folder / "result.json").read_text().replace(str(folder), "RUN"))


def contents(folder):
    """The rows of each part's traces and records, however they are cut into shards, and the CSV files."""
    found = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.csv")}
    for path in shards(folder):
        with h5py.File(path) as shard:
            for name in {"traces", "records", "levels", "outcomes"} & set(shard):
                if isinstance(shard[name], h5py.Dataset):
                    key = path.parent.relative_to(folder) / name
                    found[key] = found.get(key, b"") + shard[name][:].tobytes()
    return found


@pytest.fixture(scope="module")
def unbroken(request, tmp_path_factory, without_plots):
    files, rng = tmp_path_factory.mktemp("unbroken"), np.random.default_rng(1)
    np.savetxt(files / "traces.csv", rng.integers(-99, 99, (60, 20)), "%d", ",")
    np.save(files / "groups.npy", rng.integers(0, 2, 60))
    write_target(files)
    places = {"gadget": UNMASKED, "aes": AES, "branch": BRANCH, "files": files}
    arguments = [word.format(**places) for word in (QUICK | LONG | GLITCH)[request.param].split()]
    with pytest.MonkeyPatch.context() as patch:
        # Small batches, so that there are several.
        patch.setattr(import_, "_SHARD_BYTES", 3200)
        patch.setattr(faults, "_BATCH_SIZES", (300, 300))
        patch.setattr(counting, "MAX_PASSES", 1)
        patch.setitem(BENCHES, "virtual-aes-husky", "support.hardware:AesHusky")
        # Once here, so that the forked processes have everything loaded.
        assert (first := sidelab(*arguments, "-o", files / "run")).exit_code == 0, first.stderr
        disconnect()
        yield Unbroken(request.param, arguments, files / "run")


@often
@quick
def test_killed(unbroken, times, tmp_path):
    for step in unbroken.moments("kill", times):
        assert unbroken.started(tmp_path / f"{step}", step, kill).ended().status == -9
        unbroken.assert_finishes_alike(tmp_path / f"{step}")


def assert_names_the_full_disk(ended, folder):
    assert ended.status == 1 and "File too large" in ended.message, ended.message
    assert (f"`sidelab resume {folder}`" in ended.message) == begun(folder)
    assert not list(folder.rglob(".partial-*"))


@often
@quick
def test_out_of_disk(unbroken, times, tmp_path):
    last = max(step for step, name in enumerate(unbroken.steps) if name.startswith("open .partial"))
    for step in {min(step, last) for step in unbroken.moments("disk", times)}:
        folder = tmp_path / f"{step}"
        assert_names_the_full_disk(unbroken.started(folder, step, fill_disk).ended(), folder)
        unbroken.assert_finishes_alike(folder)


def assert_keeps_others_out(paused, unbroken, folder):
    paused.wait_until_paused()
    others = [unbroken.started(folder).ended(), resumed(folder).ended()]
    assert paused.ended().status == 0
    assert all(other.status == 1 and "in use" in other.message for other in others), others
    assert result_of(folder) == result_of(unbroken.folder)


@often
@quick
def test_beside_a_second_command(unbroken, times, tmp_path):
    manifest = unbroken.steps.index("os.rename manifest.json")
    working = [step for step, name in enumerate(unbroken.steps) if step > manifest and ".partial" in name]
    for step in {max(step, working[0]) for step in unbroken.moments("second", times)}:
        folder = tmp_path / f"{step}"
        assert_keeps_others_out(unbroken.started(folder, step, pause), unbroken, folder)


def damage_a_shard(folder, rng):
    """Returns the bytes of what is then to be set aside."""
    if not shards(folder):
        return []
    damaged = bytearray((path := rng.choice(shards(folder))).read_bytes())
    damaged[rng.integers(len(damaged))] ^= 1 << int(rng.integers(8))
    path.write_bytes(damaged)
    return [damaged]


@quick
def test_with_a_damaged_shard(unbroken, rng, tmp_path):
    folder = shutil.copytree(unbroken.folder, tmp_path / "run", ignore=shutil.ignore_patterns("result.json"))
    damaged = damage_a_shard(folder, rng)
    assert resumed(folder).ended().status == 0
    assert [path.read_bytes() for path in folder.rglob("*.damaged")] == damaged
    unbroken.assert_finishes_alike(folder)


@pytest.mark.parametrize(
    "unbroken",
    [
        *(pytest.param(name, marks=pytest.mark.slow) for name in LONG),
        pytest.param("glitch", marks=pytest.mark.chipwhisperer),
    ],
    indirect=True,
)
def test_one_mishap_after_another(unbroken, rng, tmp_path):
    assert unbroken.started(tmp_path, "os.rename report.html", kill).ended().status == -9
    damaged = damage_a_shard(tmp_path, rng)
    assert_names_the_full_disk(resumed(tmp_path, "open .partial", fill_disk).ended(), tmp_path)
    assert_keeps_others_out(resumed(tmp_path, "open .partial", pause), unbroken, tmp_path)
    assert [path.read_bytes() for path in tmp_path.rglob("*.damaged")] == damaged
    assert contents(tmp_path) == contents(unbroken.folder)


@pytest.mark.parametrize("unbroken", ["capture"], indirect=True)
class TestAnyCampaign:
    def test_killed_before_it_has_a_manifest(self, unbroken, tmp_path):
        unbroken.started(tmp_path, unbroken.steps.index("os.rename manifest.json"), kill).ended()
        assert "give that again" in sidelab("resume", tmp_path).stderr
        unbroken.assert_finishes_alike(tmp_path)

    def test_terminated_it_tidies_up_and_says_how_to_go_on(self, unbroken, tmp_path, caplog):
        second = [step for step, name in enumerate(unbroken.steps) if name.startswith("os.rename 0")][1]
        ended = unbroken.started(folder := tmp_path / "my run", second, terminate).ended()
        assert ended.status == 143 and f"`sidelab resume '{folder}'`" in ended.message
        assert not list(folder.rglob(".partial-*"))
        assert sidelab("snr", folder, "--field", "a", "-o", tmp_path / "snr").exit_code == 0
        assert "is unfinished" in caplog.text
        unbroken.assert_finishes_alike(folder)

    def test_interrupted_in_compiled_code(self, unbroken, tmp_path):
        def interrupt():
            raise SystemError("a dispatcher returned a result with an exception set") from KeyboardInterrupt()

        ended = unbroken.started(tmp_path, "os.rename 0", interrupt).ended()
        assert ended.status == 1 and "sidelab resume" in ended.message and "Aborted" in ended.message

    @pytest.mark.parametrize("lost", [1, -1])
    def test_a_lost_shard_is_not_passed_over(self, unbroken, lost, tmp_path):
        folder = shutil.copytree(unbroken.folder, tmp_path / "run")
        shards(folder)[lost].unlink()
        assert "has lost a shard" in sidelab("export", folder, "-o", tmp_path / "a.npy").stderr
        assert sidelab("resume", folder, "--jobs", 1).exit_code == 0
        assert contents(folder) == contents(unbroken.folder)

    def test_a_damaged_shard_that_another_had_hidden(self, unbroken, tmp_path):
        run = RunFolder(shutil.copytree(unbroken.folder, tmp_path / "run"))
        first = run.shards("traces")[0]
        first.path.write_bytes(b"")
        first.path.with_name("000000000-000001000.00000000.h5").write_bytes(b"?")
        assert run.missing("traces", 1100) == [first.batch]
