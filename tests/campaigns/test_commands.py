import json
import subprocess
import sys

import pytest

from sidelab.campaigns.report import Finding, Plot, Report, Table
from support.command_line import sidelab, sidelab_json


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_targets_lists_operations_settings_and_protections():
    ecc = next(target for target in sidelab_json("targets")["targets"] if target["name"] == "ecc")
    assert (
        ecc["operations"] == ["mul"] and ecc["settings"]["curve"] == "p256" and "ladder" in ecc["protections"]
    )
    assert "--protect ladder" in sidelab("targets").stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_run_reads_inputs_as_editors_save_them(encoding, tmp_path):
    (tmp_path / "in.json").write_text(
        json.dumps([{"a": [1] + [0] * 255}], indent=1), encoding, newline="\r\n"
    )
    (result,) = sidelab_json("run", "ntt", "forward", "--set", "n=256", "--inputs", "in.json")["results"]
    assert (result["status"], result["outputs"]) == ("ok", {"a": [1] * 256})


def test_build_writes_the_simulated_design(tmp_path):
    result = sidelab_json("build", "ntt", "--board", "sim", "-o", "out")
    assert result["luts"] > result["flip_flops"] > 1000
    assert '$readmemh("top_ram.init"' in (tmp_path / "out/top.v").read_text()
    assert len((tmp_path / "out/top_ram.init").read_text().split()) > 200
    lint = ["verilator", "--lint-only", "-Wno-fatal", "--top-module", "top", "top.v", "VexRiscv.v"]
    subprocess.run(lint, cwd=tmp_path / "out", check=True, capture_output=True)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("capture rsa", 2, "unknown target 'rsa'; valid: ecc"),
        ("capture ecc --set colour=red", 2, "valid: "),
        ("capture ecc --set curve=p1", 2, "p256"),
        ("capture ecc --set multipliers=two", 2, "whole number"),
        ("capture ecc --set multipliers", 2, "NAME=VALUE"),
        ("capture ecc --protect magic", 2, "ladder"),
        ("capture ecc --protect ladder,always-add", 2, "cannot be combined"),
        ("capture ecc -n 0", 2, "between 1 and"),
        ("capture ecc --bench desk", 2, "valid: sim"),
        ("capture ecc --window 9:3", 2, "ends before"),
        ("capture ecc --window lunch", 2, "unknown phase"),
        ("capture ntt --set n=256 --window 9000000:", 2, "outside the run"),
        ("run ecc add", 2, "valid: mul"),
        ("run ecc mul --inputs absent.json", 1, "absent.json: No such file"),
        ("run ecc mul --inputs broken.json", 1, "broken.json is not valid JSON"),
        ("run ecc mul --inputs letters.json", 2, "input 2: field 'k': 'xyz' is not hexadecimal"),
        ("run ecc mul --inputs typo.json", 2, "unknown field 'K'"),
        ("resume .", 1, "not a run folder"),
        ("info absent.npy", 1, "absent.npy"),
        ("captrue", 2, "capture"),
    ],
)
def test_bad_input_is_named_and_leaves_no_folder(arguments, status, message, tmp_path):
    files = {"broken": "[{", "letters": '[{}, {"k": "xyz"}]', "typo": '[{"K": "1"}]'}
    for name, text in files.items():
        (tmp_path / f"{name}.json").write_text(text)
    result = sidelab(*arguments.split())
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
    assert not (tmp_path / "runs").exists()


def test_help_imports_nothing_slow():
    script = "import sys; from sidelab.campaigns.cli import main; main(['--help'], standalone_mode=False)"
    shown = subprocess.check_output([sys.executable, "-c", f"{script}; print(*sys.modules)"], text=True)
    assert "capture" in shown and not {"numpy", "rich", "migen"} & set(shown.split())


def test_users_text_stays_text_in_a_report():
    text = '<script>"$\\frac$ [bold]'
    plot = Plot(text, lambda figure: figure.subplots().set_title(text), text)
    page = Report(text, text, [Table(text, [[text]], [text], text), plot, text], text).html(Finding.NONE)
    assert "<script>" not in page and page.count("&lt;script&gt;") == 12
