import io
import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from rich.console import Console

import sidelab as sl
from sidelab.campaigns.cli import main
from sidelab.campaigns.core.plots import Panel
from sidelab.campaigns.core.report import Plot, Report, Table
from sidelab.campaigns.core.stored_result import StoredResult
from sidelab.campaigns.core.verdict import Doubt, Finding, Verdict
from sidelab.campaigns.info import targets
from sidelab.campaigns.run import run
from sidelab.lab.errors import UsageError
from sidelab.lab.runs.folder import RunFolder
from support.command_line import sidelab, sidelab_json
from support.paths import EXAMPLES


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_targets_lists_operations_settings_and_protections():
    ecc = next(target for target in sidelab_json("targets")["targets"] if target["name"] == "ecc")
    assert (
        ecc["operations"] == ["mul"] and ecc["settings"]["curve"] == "p256" and "ladder" in ecc["protections"]
    )
    assert all(words in sidelab("targets").stdout for words in ("--protect ladder", "newae-aes:"))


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
        ("capture rsa", 2, "unknown target 'rsa'; valid: aes, ecc"),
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
        ("run ecc mul --operation add", 2, "one operation"),
        ("faults core.v", 2, "sidelab new core mine core.v"),
        ("tvla core.v", 2, "sidelab new core mine core.v"),
        ("tvla mine", 2, "the target in it is mine/mine.toml"),
    ],
)
def test_bad_input_is_named_and_leaves_no_folder(arguments, status, message, tmp_path):
    files = {"broken": "[{", "letters": '[{}, {"k": "xyz"}]', "typo": '[{"K": "1"}]'}
    for name, text in files.items():
        (tmp_path / f"{name}.json").write_text(text)
    (tmp_path / "mine").mkdir()
    for name in ("core.v", "mine/mine.toml"):
        (tmp_path / name).touch()
    result = sidelab(*arguments.split())
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
    assert not (tmp_path / "runs").exists()


def test_help_imports_nothing_slow():
    script = "import sys; from sidelab.campaigns.cli import main; main(['--help'], standalone_mode=False)"
    shown = subprocess.check_output([sys.executable, "-c", f"{script}; print(*sys.modules)"], text=True)
    assert "capture" in shown and not {"numpy", "rich", "migen"} & set(shown.split())


def test_listing_the_targets_loads_no_simulator():
    script = "import sys; from sidelab.campaigns.cli import main; main(['targets'], standalone_mode=False)"
    shown = subprocess.check_output([sys.executable, "-c", f"{script}; print(*sys.modules)"], text=True)
    assert "mlkem:" in shown and not {"numba", "h5py", "litex", "scipy"} & set(shown.split())


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("cap", "capture"),
        ("tvla n", "ntt newhope newae-aes newae-aes-serial newae-ecc"),
        ("spa --protect ladder,bl", "ladder,blind-scalar"),
        ("capture ecc --set curve = p", "p256 p192 p384"),
        ("capture ecc --set curve = p192 --window s", "scalar-loop"),
        ("capture ecc --protect = la", "ladder"),
        ("capture ecc --protect noise --set noise_f", "noise_functions=default"),
        ("run mlkem e", "encaps"),
        ("spa mlkem --protect m", "mask"),
        ("instructions --set cpu = m", "minimal"),
        ("faults newhope --attack zero-i", "zero-inverse"),
        ("faults ntt --model stuck", "stuck-0 stuck-1"),
        (
            "cpa traces.npy --model aes-last",
            "aes-last-round-distance aes-last-round aes-last-round-sbox-distance",
        ),
        ("compare ecc --effort f", "full"),
        ("capture ecc --bench virtual-n", "virtual-nano"),
        ("capture absent.toml --protect l", ""),
        ("capture program.py --protect l", ""),
    ],
)
def test_bash_completes(typed, offered, tmp_path):
    """Bash makes a word of each `=`."""
    (tmp_path / "program.py").write_text("raise SystemExit('a Tab ran it')")
    words = {"COMP_WORDS": f"sidelab {typed}", "COMP_CWORD": str(len(typed.split()))}
    answer = CliRunner().invoke(
        main, prog_name="sidelab", env={"_SIDELAB_COMPLETE": "bash_complete", **words}
    )
    assert (answer.exit_code, answer.stdout.split()) == (0, [f"plain,{word}" for word in offered.split()])


def test_python_refuses_arguments_that_it_would_ignore():
    with pytest.raises(UsageError, match="unknown argument of run 'sead'"):
        run("ntt", sead=1)
    with pytest.raises(UsageError, match="bench=open_bench"):
        run("ntt", noise=0.1)
    with pytest.raises(UsageError, match="cannot be combined"):
        run("ecc", protect="ladder,always-add")


def test_a_result_shows_its_verdict_and_no_data_at_a_prompt():
    assert repr(targets()).startswith("<TargetList: Targets: aes, ecc, ")


def test_columns_that_do_not_fit_a_terminal_go_below_and_break_no_word():
    table = Table("Wide", [["multipliers=1", *["broken 448"] * 8]], ["Variant", *["Threshold SPA"] * 8])
    table.print(console := Console(width=80, record=True, file=io.StringIO()))
    shown = console.export_text()
    assert (shown.count("broken 448"), shown.count("Threshold"), shown.count("multipliers=1")) == (8, 8, 2)


def test_users_text_stays_text_in_a_report():
    text = '<script>"$\\frac$ [bold]'
    plot = Plot(text, lambda: Panel([], text), text)
    page = Report(text, text, [Table(text, [[text]], [text], text), plot, text], text).html(Finding.NONE)
    assert page.count("<script>") == 1 and page.count("&lt;script&gt;") == 14


def test_an_error_names_a_parameter_in_python_and_its_flag_on_the_command_line():
    with pytest.raises(sl.UsageError, match="`order=` must be") as caught:
        sl.tvla("ntt", order=4)
    assert caught.value.parameters == ["order"]
    assert "Error: --keys must be" in sidelab("spa", "--keys", 0).stderr
    assert "Error: -n must be" in sidelab("capture", "ntt", "-n", 0).stderr


def test_a_verdict_names_a_parameter_in_python_and_its_flag_on_the_command_line(tmp_path, monkeypatch):
    doubtful = Verdict("Nothing.", doubts=[Doubt("Too few.", "Raise `n=`.")])
    monkeypatch.setattr(StoredResult, "verdict", doubtful)
    run = RunFolder.create(tmp_path / "python", "tvla", {})
    assert StoredResult(run, {}).to_json()["verdict"] == "Inconclusive. Nothing. Too few. Raise `n=`."

    def resume(folder, **workers):
        return StoredResult(run, {}).saved_in(run)

    monkeypatch.setattr(sl, "resume", resume)
    assert "Raise -n." in sidelab("resume", run.path).stdout
    assert sidelab_json("resume", run.path)["doubts"] == [{"reason": "Too few.", "remedy": "Raise -n."}]
    assert "Raise -n." in (run.path / "report.html").read_text()
    assert str(doubtful).endswith("Raise `n=`.")


def test_a_count_may_be_one_of_numpys_numbers(tmp_path):
    result = sl.capture(str(EXAMPLES / "gadgets/unmasked.toml"), np.int64(8), jobs=1, folder=tmp_path)
    assert sl.resume(tmp_path).to_json()["traces"] == len(result.traces) == 8
