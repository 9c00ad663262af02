"""A program that was linked elsewhere runs on the SoC, or is refused with the cause."""

import pytest

from sidelab.campaigns.faults import faults
from sidelab.campaigns.locate import locate
from sidelab.campaigns.run import run
from sidelab.lab.errors import SidelabError
from sidelab.lab.support.elf import code_labels, symbol_address
from sidelab.lab.support.source_lines import SourceLines
from sidelab.targets.registry import load_target
from support.programs import POWER, check_powers, link


@pytest.fixture
def described(tmp_path):
    def write(table, *build):
        link(tmp_path, *build)
        (tmp_path / "app.toml").write_text(f'[firmware]\nelf = "app.elf"\n{table}')
        return tmp_path / "app.toml"

    return write


def calling(function, *values):
    arguments = ", ".join(f"{{ value = {value} }}" for value in values)
    return f"function = {function!r}\narguments = [{arguments}]\nreturns = {{ bits = 32 }}\n"


@pytest.mark.parametrize(
    ("extensions", "cpu"),
    [
        ("+m+c", "imac"),
        pytest.param("+m", "standard", marks=pytest.mark.slow),
        pytest.param("", "minimal", marks=pytest.mark.slow),
    ],
)
def test_it_runs_at_its_own_addresses_and_gives_lines(described, tmp_path, extensions, cpu):
    target = load_target(described(POWER, extensions), {} if extensions else {"cpu": cpu})
    assert target.recipe.cpu == cpu
    check_powers(run(target, 8, seed=1, jobs=1).results)
    lines = locate(target, 512, seed=1, jobs=1, folder=tmp_path / "run").lines
    assert ("power", "power.c", 24, "branch") in [line[:4] for line in lines]


def test_variables_and_all_that_start_up_code_would_do(described):
    variables = '[{ name = "key", role = "secret" }, { name = "text", role = "public", in_place = true }]'
    target = described(f"{calling('main')}variables = {variables}")
    (answer,) = run(target, inputs={"key": "010203", "text": "f0f0f0"}, jobs=1).results
    assert answer.outputs == {"result": 135, "text": b"\xf1\xf2\xf3"}


def test_a_stripped_program_is_called_by_address(described, tmp_path):
    elf = link(tmp_path).read_bytes()
    with pytest.raises(SidelabError, match="has no symbols, so give the address of gp_of"):
        load_target(described(calling("gp_of"), "+m+c", "-s"))
    target = described(calling(symbol_address(elf, "gp_of")), "+m+c", "-s")
    assert run(target, jobs=1).results[0].outputs["result"] == symbol_address(elf, "__global_pointer$")


def test_lines_are_not_those_of_discarded_code(tmp_path):
    elf = link(tmp_path).read_bytes()
    lines, labels = SourceLines(elf), code_labels(elf)
    assert "abandoned" not in [label.name for label in labels]
    assert lines.at(2) == ("_start", "0x00000002", 0)
    peek = symbol_address(elf, "peek")
    assert lines.at(peek) == ("peek", "main.c", 13)
    for label in labels:
        assert all(lines.at(label.address + offset).line != 22 for offset in range(0, label.size, 2))


def test_traps_name_their_cause(described):
    stray = run(described(calling("peek", 0x4000_0000)), jobs=1).first_trap
    assert "outside the RAM" in stray and "main.c:14" in stray and "key memory" in stray
    assert "an illegal instruction, at main.c:21" in run(described(calling("illegal")), jobs=1).first_trap
    assert "a jump to 0x40000000" in run(described(calling("jump", 0x4000_0000)), jobs=1).first_trap
    with pytest.raises(SidelabError, match=r"stack overflowed.*raise ram_kib"):
        run(described(calling("deep", 300)), jobs=1)


@pytest.mark.slow
def test_more_memory_and_skips(described, tmp_path):
    target = described(calling("peek", 0x4000_0000) + "memory = [{ address = 0x4000_0000, bytes = 4 }]")
    assert run(target, jobs=1).results[0].status == "ok"
    result = faults(described(POWER), 200, model="skip", seed=1, jobs=1, folder=tmp_path / "run")
    assert result.counts["SDC"] and result.rankings["lines"][0][0].startswith("power.c:")


@pytest.mark.parametrize(
    ("table", "build", "message"),
    [
        (POWER, ["+m+f+zbb"], "built for rv32imf_.*lacks f, zbb; build it for rv32imc"),
        (POWER + 'cpu = "lite"', [], "lite lacks c.*choose cpu = imac"),
        (calling("powr"), [], "Did you mean 'power'"),
        (calling("abandoned", 1), [], "inlined or discarded"),
        (calling("peek"), [], "takes 1 arguments"),
        (calling(0x7000), [], "no instruction at 0x7000"),
        (POWER + 'variables = [{ name = "key", role = "secret", bytes = 4 }]', [], "3 bytes in the program"),
        (POWER + "memory = [{ address = 0, bytes = 0x1000000 }]", [], "the limit is"),
        (POWER + "memory = [{ address = 0xF000_0000, bytes = 4 }]", [], "control registers"),
    ],
)
def test_refusals(described, table, build, message):
    with pytest.raises(SidelabError, match=message):
        _ = load_target(described(table, *build)).design


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda elf: b":10000000", "no ELF file"),
        (lambda elf: elf[:18] + b"\x28" + elf[19:], "is for ARM"),
        (lambda elf: elf[:16] + b"\x01" + elf[17:], "not linked yet"),
        (lambda elf: elf[:30], "cut short"),
        (lambda elf: elf[: len(elf) // 2], "cut short"),
    ],
)
def test_other_files(described, tmp_path, change, message):
    target, path = described(POWER), tmp_path / "app.elf"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(SidelabError, match=message):
        load_target(target)
