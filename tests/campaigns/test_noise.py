import numpy as np
import pytest

from sidelab.campaigns.noise import noise
from sidelab.campaigns.noise.candidates import candidates, read_characterization, usable
from sidelab.campaigns.resume import resume
from sidelab.campaigns.spa import spa
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.targets.protections.noise import DEFAULT_FUNCTIONS, parse_functions, written
from sidelab.targets.registry import load_target

CHARACTERIZATION = (
    "name,operands,over_nop_ma,cycles\nnop,none,0,1\ndiv,random,0.1,34\nlw,random,0.4,3\nxor,random,1.8,1\n"
)


@pytest.fixture
def characterization(tmp_path):
    (path := tmp_path / "mine.csv").write_text(CHARACTERIZATION)
    return path


def test_functions_survive_being_written():
    assert written(parse_functions(DEFAULT_FUNCTIONS)) == DEFAULT_FUNCTIONS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("add", "not of the form"),
        ("beq/taken/1x1", "unknown instruction"),
        ("add\n.word 0/random/1x1", "not of the form"),
        ("add/random/0x1", "a round has 1 to"),
        ("add/random/1x1,add/random/1x2,add/random/1x3", "1, 2, 4 or 8"),
    ],
)
def test_malformed_functions_are_refused(text, cause):
    with pytest.raises(UsageError, match=cause):
        load_target("ecc", {"noise_functions": text}, ["noise"])


def test_noise_needs_an_accelerator_and_instructions_that_the_processor_has():
    with pytest.raises(UsageError, match="these settings have none"):
        load_target("ntt", {"impl": "sw"}, ["noise"])
    with pytest.raises(UsageError, match="multiply or divide"):
        load_target("ecc", {"cpu": "minimal", "noise_functions": "mul/random/1x9"}, ["noise"])
    assembly = load_target("ecc", {"cpu": "minimal"}, ["noise"]).recipe.files["noise_functions.S"]
    assert not any(name in assembly for name in ("mul", "div", "rem"))


def test_candidates_have_unequal_lengths_near_an_operation(characterization, rng):
    rows = usable(read_characterization(characterization), "lite")
    cycles = {row.kernel: row.cycles for row in rows}
    for functions in candidates(rows, 800, 5, rng):
        lengths = np.array([f.rounds * (f.unroll * cycles[f.kernel] + 9) for f in functions])
        assert len(set(lengths)) == 8
        assert lengths.min() > 300 and lengths.max() < 1200


def test_a_spreadsheets_csv_reads_the_same_and_a_bad_one_says_why(characterization):
    plain = usable(read_characterization(characterization), "lite")
    characterization.write_text(CHARACTERIZATION.replace(",", ";").replace(".", ","), encoding="utf-8-sig")
    assert usable(read_characterization(characterization), "lite") == plain
    for text, cause in (("", "no column name"), (CHARACTERIZATION.replace("34", "nan"), "cycles of div")):
        characterization.write_text(text)
        with pytest.raises(SidelabError, match=cause):
            usable(read_characterization(characterization), "lite")


@pytest.mark.slow
def test_the_search_defeats_thresholds_and_admits_that_subtraction_wins(characterization, tmp_path):
    short = {"settings": {"scalar_bits": 64}, "seed": 1, "jobs": 1}
    result = noise(n=3, instructions=characterization, keys=2, folder=tmp_path / "search", **short)
    values = result.values()
    assert values["check"]["threshold_verified"] == 0
    assert values["check"]["threshold_distance"] > 0.2
    assert values["check"]["subtract_verified"] > 0
    assert "does not stop" in result.report().verdict
    assert 0 < values["overhead"]["time"] < 0.01 and values["added_ma"] > 0.1
    assert resume(result.folder, jobs=1).values() == values
    assert load_target("ecc", {"noise_functions": result.functions}, ["noise"]).design.elf


@pytest.mark.slow
def test_thresholds_verify_none_of_a_hundred_keys(tmp_path):
    assert spa(protect=["noise"], keys=100, method="threshold", seed=1, folder=tmp_path).keys_verified == 0
