"""A campaign passes only on outcomes that it saw, and says which inputs it saw them on."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np
import pytest

from sidelab.analysis.faults import FaultClass
from sidelab.campaigns.core.verdict import Finding
from sidelab.campaigns.faults import campaign, faults, plan, replay_fault
from sidelab.campaigns.faults.judging import percent
from sidelab.campaigns.faults.options import Pairing
from sidelab.campaigns.faults.plan import Plan
from sidelab.campaigns.faults.records import golden_outputs, read_wrong_outputs
from sidelab.campaigns.resume import resume
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.faults import engine
from sidelab.lab.runs.folder import RunFolder
from sidelab.targets.registry import load_target
from support.command_line import sidelab, sidelab_json
from support.paths import ROOT

CASES = ROOT / "tests/cases/designs"
EIGHT = CASES / "fault-exhaustive" / "eight.json"
SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 11))]
NO_FLAG = {"inputs": [{"mode": "0"}], "window": "1:4"}


pytestmark = pytest.mark.usefixtures("without_plots")


@cache
def case(name):
    return load_target(str(CASES / f"fault-{name}" / "d.toml"))


@pytest.fixture
def run(tmp_path):
    folders = (tmp_path / str(number) for number in count())
    return lambda name, n=None, seed=1, **more: faults(
        case(name), n, seed=seed, jobs=1, folder=next(folders), **more
    )


def records(result):
    return np.concatenate(list(result.records()))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_late_wrong_output_is_found(run, seed):
    result = run("late-output", seed=seed)
    assert result.finding is Finding.FOUND and not result.unknown and "100.00%" not in str(result.verdict)
    assert [row["name"] for row in result.values()["registers"] if "gates" not in row["name"]] == ["n"]
    assert records(result)["cycles"].max() > 60_000


def test_what_still_runs_is_a_doubt_that_its_remedy_settles(tmp_path):
    options = CASES / "fault-late-output" / "d.toml", "--seed", 1, "--jobs", 1, "-n", 400
    ended = sidelab("faults", *options, "--follow", 1000, "--fail-on-finding", "-o", tmp_path)
    assert ended.exit_code == 4 and "100.00%" not in ended.stdout
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["finding"] == "inconclusive" and result["unknown"] == result["counts"]["H"] > 50
    assert "by cycle 1,000" in result["verdict"] and "--follow 131072" in result["verdict"]
    replay = "faults", tmp_path, "--replay", result["unknown_examples"][0]
    assert sidelab_json(*replay)["finding"] == "inconclusive"
    assert {"finding": "found", "class": "SDC", "late": True}.items() <= sidelab_json(
        *replay, "--follow", 131072
    ).items()


@pytest.mark.parametrize("model", ["flip", "stuck-1"])
@pytest.mark.parametrize("flag", ["stuck", "spin", "orbit"])
def test_a_hang_is_proved_beside_a_timer_and_random_bits(run, flag, model):
    result = run("hangs", scope=flag, model=model, exhaustive=True, **NO_FLAG)
    assert result.finding is Finding.NONE and result.counts["H"] == 3
    assert "3 hangs without alarm, proved never to end" in result.verdict.covered
    assert "proved never" in str(replay_fault(result.folder, 0).verdict)


@pytest.mark.parametrize(
    ("flag", "finding", "late", "unknown"),
    [
        ("watched", Finding.NONE, 0, 0),
        ("pause", Finding.NONE, 3, 0),
        ("lucky", Finding.FOUND, 3, 0),
        ("counting", Finding.FOUND, 3, 0),
        ("slow", Finding.FOUND, 3, 0),
        ("slower", Finding.INCONCLUSIVE, 0, 3),
    ],
)
def test_an_execution_that_can_end_is_never_taken_for_a_hang(run, flag, finding, late, unknown):
    result = run("hangs", scope=flag, exhaustive=True, **NO_FLAG)
    assert (result.finding, result.late, result.unknown) == (finding, late, unknown)
    assert not unknown or "by cycle 4,194,304" in str(result.verdict)


def test_following_further_resumes_and_replays(run, monkeypatch):
    monkeypatch.setattr(campaign, "_FOLLOWED_SIZE", 2)
    whole = run("hangs", scope="slow", exhaustive=True, **NO_FLAG)
    assert (whole.undetected_sdc, whole.unknown) == (2, 1)
    assert replay_fault(whole.folder, 0).cycles == records(whole)["cycles"][0] > 1 << 18
    expected = whole.to_json()
    shutil.rmtree(whole.folder / "followed")
    (whole.folder / "result.json").unlink()
    assert resume(whole.folder, jobs=1).to_json() == expected


def modelled_end(rule, bit, cycle):
    """The cycle in which the random controller is done, or None if it never is."""
    wild, timer, notes, seen = 1 << bit, cycle - 1, (0,) * 4, set()
    while wild and (wild, timer, notes) not in seen:
        seen.add((wild, timer, notes))
        row = rule >> 6 * wild & 63
        address = (timer if row & 8 else wild) & 3
        following = row & 7 ^ (notes[address] if row >> 4 == 3 else 0) ^ (row >> 3 == 1 and timer == 9)
        if row & 16:
            notes = tuple((note + wild) % 8 if place == address else note for place, note in enumerate(notes))
        wild, timer, cycle = following, (timer + 1) % 16, cycle + 1
    return None if wild else max(cycle, 3)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("gates", [0, 32], ids=["periods at once", "periods later"])
def test_random_controllers_end_when_their_model_does(seed, gates, monkeypatch):
    monkeypatch.setattr(engine, "_CYCLES_PER_GATE", gates)
    planned = Plan.of(
        case("random-controller"), {"seed": seed, "scope": "wild", "window": "1:4", "exhaustive": True}
    )
    injections = planned.injections(range(planned.size))
    _, seen = planned.run(injections)
    rules = [int.from_bytes(execution.inputs, "little") for execution in planned.reference.executions]
    ends = [modelled_end(rules[each["input"]], int(each["bit"]), int(each["cycle"])) for each in injections]
    # The harness takes a cycle to say that it is done.
    assert [None if hung else cycles - 2 for hung, cycles in zip(seen.hung, seen.cycles, strict=True)] == ends
    assert not seen.unknown.any() and seen.hung.sum() > 50 and seen.late.sum() > 5


def test_how_a_hang_ends_does_not_depend_on_its_batch():
    planned = Plan.of(case("hangs"), {"seed": 1, "follow": 6000, "inputs": [{"mode": "0"}]})
    injections = planned.injections(range(40_000))
    injections = injections[[len(planned.machine.storage[site].bits) < 4 for site in injections["site"]]]
    injections = injections[~np.array([planned.machine.storage[s].is_memory for s in injections["site"]])]
    whole, seen = planned.records(injections)
    parts = [planned.records(part) for part in np.array_split(injections, 7)]
    assert (np.concatenate([part for part, _ in parts]) == whole).all()
    assert (np.concatenate([each.unknown for _, each in parts]) == seen.unknown).all()
    assert seen.unknown.any() and seen.late.any() and (seen.hung & ~seen.unknown).any()


@pytest.mark.parametrize("seed", SEEDS)
def test_exhaustive_means_every_given_input(run, seed):
    result = run("exhaustive", seed=seed, scope="all", exhaustive=True, inputs=EIGHT)
    stored = records(result)
    stored["input"] %= 8
    assert result.faults == len(set(stored[["storage", "bit", "cycle", "input"]].tolist())) == 18 * 3 * 8
    assert (
        result.finding is Finding.FOUND and "each fault on each of 8 given inputs" in result.verdict.covered
    )
    assert replay_fault(result.folder, next(iter(result.examples))).finding is Finding.FOUND
    assert run("exhaustive", seed=seed, scope="all", inputs=EIGHT).finding is Finding.FOUND


def test_given_inputs_that_are_safe_pass_without_a_claim_for_others(run):
    verdict = run(
        "exhaustive", scope="all", exhaustive=True, inputs=json.loads(EIGHT.read_text())[1:]
    ).verdict
    assert verdict.finding is Finding.NONE
    assert "on 7 given inputs" in str(verdict) and "no proof for other inputs" in str(verdict)


def test_the_limit_counts_every_input(run, monkeypatch):
    monkeypatch.setattr(plan, "MAX_EXHAUSTIVE", 400)
    with pytest.raises(UsageError, match=r"432 faults .* on 8 inputs.* fewer `inputs=`"):
        run("exhaustive", scope="all", exhaustive=True, inputs=EIGHT)


def test_inputs_of_unequal_length_each_get_all_their_cycles(run):
    inputs = [{"mode": "0", "key": "1", "p": "2"}, {"mode": "10", "key": "1", "p": "2"}]
    result = run("hangs", scope="a", exhaustive=True, inputs=inputs)
    assert np.bincount(records(result)["input"] % 2).tolist() == [8 * n for n in result.golden.lengths[:2]]
    verdict = run("hangs", 400, scope="lfsr", inputs=inputs).verdict
    assert verdict.finding is Finding.INCONCLUSIVE and "Input 1 met only" in str(verdict)


def test_a_sample_spreads_evenly_over_given_inputs(run):
    result = run("shared-logic", scope="all", inputs=[{"p": f"{value:x}"} for value in range(40)])
    counts = np.bincount(records(result)["input"] % 40)
    assert counts.min() > 190 and counts.max() < 310
    assert any(
        f"{counts.min()} to {counts.max()} faults on each of 40 given" in each
        for each in result.verdict.covered
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pass_names_what_it_could_not_see(run, seed):
    result = run("shared-logic", seed=seed, scope="all").to_json()
    assert result["finding"] == "none" and "one fault at a time" in result["verdict"]
    assert "64 drawn inputs" in result["verdict"] and "faults in gates" in result["not_covered"][0]


def test_latent_faults_that_do_no_harm_pass(run):
    verdict = run("hangs", scope="lfsr", exhaustive=True, **NO_FLAG).verdict
    assert verdict.finding is Finding.NONE
    assert "30 latent faults, followed into a second operation on the same inputs" in verdict.covered


@pytest.mark.parametrize("model", ["flip", "stuck-1"])
@pytest.mark.parametrize(
    ("scope", "finding"),
    [
        ("constant", Finding.FOUND),
        ("slow", Finding.FOUND),
        ("checked", Finding.NONE),
        ("stuck", Finding.NONE),
        ("slower", Finding.INCONCLUSIVE),
    ],
)
def test_latent_faults_are_followed_into_the_next_operation(run, scope, finding, model):
    result = run("latent", scope=scope, model=model, window="2:4", exhaustive=True)
    assert result.finding is finding and not result.undetected_sdc and result.next_operation.followed
    assert resume(result.folder).to_json() == result.to_json()


def test_a_campaign_that_tested_nothing_does_not_pass(run, tmp_path):
    assert "every input that was drawn gave the same output" in str(
        run("exhaustive", scope="all", exhaustive=True).verdict
    )
    unchanged = run("hangs", scope="stuck", model="reset", exhaustive=True, **NO_FLAG)
    assert "No fault is known to have changed a bit" in str(unchanged.verdict)
    assert replay_fault(unchanged.folder, 0).finding is Finding.INCONCLUSIVE
    idle = run("shared-logic", scope="all", inputs=[{"key": "0", "p": "0"}])
    assert "none of the design's registers ever changed" in str(idle.verdict)


def test_wrong_outputs_are_kept_with_their_records(run):
    result = run("shared-logic", 2000, scope="a")
    ((indices, stored, outputs),) = read_wrong_outputs(result.run)
    assert indices.tolist() == np.flatnonzero(records(result)["outcome"] == FaultClass.SDC).tolist()
    right = golden_outputs(result.run)[stored["input"]]
    last = stored["cycle"] == 10
    assert last.any() and ((outputs ^ right).view("<u4")[last, 0] == 1 << stored["bit"][last]).all()


def test_only_all_is_a_hundred_percent():
    assert [percent(share) for share in (1, 0.99996, 0.9999)] == ["100.00%", ">99.99%", "99.99%"]


def test_threads_do_not_share_a_machine():
    def outcomes(seed):
        planned = Plan.of(case("shared-logic"), {"seed": seed})
        return planned.records(planned.injections(range(50_000)))[0].tobytes()

    alone = list(map(outcomes, range(4)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outcomes, range(4))) == alone


def as_released(description, folder, count, **options):
    """A finished run with the manifest of release 0.1.0, which says that nothing was followed."""
    planned = Plan.of(str(description), {"scope": "all", **options})
    planned = Plan._measured(
        planned.experiment, replace(planned.choices, follow=0), Pairing(), planned.storage
    )
    manifest = {"count": count, **planned.to_json(), "experiment": planned.experiment.to_json()}
    del (
        manifest["pairing"],
        manifest["golden"],
        manifest["choices"]["follow"],
        manifest["choices"]["follow_further"],
    )
    return resume(RunFolder.create(folder, "faults", manifest).path, jobs=1).folder


def test_older_runs_are_not_passed_on_evidence_that_they_lack(tmp_path):
    late = resume(as_released(CASES / "fault-late-output/d.toml", tmp_path / "late", 1000, seed=1))
    assert late.finding is Finding.INCONCLUSIVE and late.unknown == late.counts["H"] > 0
    replayed = replay_fault(late.folder, next(iter(late.unknown_examples)))
    assert (replayed.outcome, replayed.finding) == (FaultClass.H, Finding.INCONCLUSIVE)
    lock = resume(
        as_released(EIGHT.with_name("d.toml"), tmp_path / "lock", 54, seed=1, exhaustive=True, inputs=EIGHT)
    )
    assert "Each fault met only one of the 8 given inputs" in str(lock.verdict)


def test_a_finished_run_opens_after_its_design_has_changed(tmp_path):
    source = shutil.copytree(CASES / "fault-shared-logic", tmp_path / "design") / "d.v"
    folder = as_released(source.with_suffix(".toml"), tmp_path / "run", 1000, seed=1)
    before = resume(folder)
    assert before.finding is Finding.NONE
    source.write_text(source.read_text().replace("a != b", "1'b0 & b[0] | a[15:1] != b[15:1] | a[0] & !b[0]"))
    after = resume(folder)
    assert after.counts == before.counts and "the design has changed since" in str(after.verdict)
    stored = records(after)
    last_cycle = np.flatnonzero((stored["cycle"] == 10) & (stored["bit"] == 0)).tolist()
    same = int(np.flatnonzero((stored["cycle"] == 10) & (stored["bit"] > 0))[0])
    assert "ends as it did" in str(replay_fault(folder, same).verdict)
    with pytest.raises(SidelabError, match="no longer runs as it did"):
        for index in last_cycle:
            replay_fault(folder, index)
