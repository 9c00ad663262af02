import pytest

from sidelab.campaigns.run import run
from support.command_line import sidelab, sidelab_json


@pytest.fixture
def starter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(kind):
        target = sidelab_json("new", kind, "mine")["target"]
        return lambda command, *options: sidelab_json(command, target, *options, "--seed", 1, "--jobs", 1)

    return write


@pytest.mark.parametrize("kind", ["core", "firmware", "python"])
def test_every_campaign_works_on_a_starter(starter, kind):
    campaign = starter(kind)
    assert campaign("run")["results"][0]["status"] == "ok"
    assert campaign("capture", "-n", 8)["traces"] == 8
    assert campaign("tvla")["leaks"]
    assert campaign("locate", "-n", 512)["leaks"]
    assert campaign("faults", "-n", 500)["undetected_sdc"] > 0


def test_compare_takes_the_protections_of_a_description(starter):
    plain, doubled = starter("core")("compare")["rows"]
    assert (plain["protect"], doubled["protect"]) == ([], ["duplicate"])
    assert doubled["overhead"]["luts"] > 0 == doubled["overhead"]["time"]
    assert plain["security"]["tvla"]["status"] == "leaks"
    assert doubled["security"]["ineffective_faults"]["status"] == "leaks"


def test_duplicated_registers_stay_apart_and_detect_every_fault(starter):
    campaign = starter("core")
    plain = campaign("faults", "--exhaustive", "--scope", "all")
    doubled = campaign("faults", "--exhaustive", "--scope", "all", "--protect", "duplicate")
    assert doubled["bits"] == 2 * plain["bits"] == 74
    assert plain["undetected_sdc"] == plain["counts"]["SDC"] > 100
    assert doubled["undetected_sdc"] == 0 and doubled["detected"]["SDC"] == doubled["counts"]["SDC"] > 100
    # Both copies load from the same gates.
    shared = campaign("faults", "-n", 500, "--protect", "duplicate")["by_kind"]
    assert shared["logic"]["failures"] > 0 == shared["storage"]["failures"]


def test_a_table_look_up_is_named_until_the_table_is_scanned(starter):
    campaign = starter("firmware")
    first = campaign("locate", "-n", 512)["lines"][0]
    assert (first["kind"], first["function"], first["file"], first["line"]) == (
        "address",
        "substitute",
        "mix.c",
        18,
    )
    scanned = campaign("locate", "-n", 512, "--protect", "scan-table")
    assert {row["kind"] for row in scanned["lines"]} == {"value", "overwrite"}


def test_run_says_when_the_model_disagrees(starter, tmp_path):
    starter("python")
    path = tmp_path / "mine/mine.py"
    assert "disagrees" not in sidelab("run", path).stdout
    path.write_text(path.read_text().replace('inputs["data"])}', 'inputs["data"]) ^ 1}'))
    assert "disagrees on input 1" in sidelab("run", path).stdout
    assert [answer.agrees for answer in run(str(path), 30).results] == [False] * 30


def test_the_python_starter_has_an_attack_a_protection_and_names(starter):
    campaign = starter("python")
    assert campaign("cpa")["verified"]
    assert campaign("locate", "-n", 512)["signals"][0]["name"] == "result"
    checked = campaign("faults", "--exhaustive", "--protect", "parity", "--scope", "result")
    assert checked["detected"]["SDC"] == checked["counts"]["SDC"] > 0


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ('"!rst_n"', '"rst_n"', "reset"),
        ('start = "start"', 'start = "!start"\nhold_start = true', "handshake"),
    ],
)
def test_a_core_that_never_works_gets_no_verdict(starter, tmp_path, right, wrong, cause):
    starter("core")
    path = tmp_path / "mine/mine.toml"
    path.write_text(path.read_text().replace(right, wrong))
    refused = sidelab("tvla", path, "--jobs", 1)
    assert refused.exit_code == 1 and cause in refused.stderr
