"""Descriptions with steps for tests, and where the package index keeps cores that others wrote."""

from importlib.util import find_spec
from pathlib import Path

from sidelab.campaigns.run import run
from support.paths import EXAMPLES

APB_AES = str(EXAMPLES / "bus/aes_apb.toml")
CHI = str(EXAMPLES / "stream/chi.toml")
LOGIKBENCH = Path(find_spec("logikbench").origin).with_name("benchmarks")


def described(folder, source, top, rest):
    """`source` is a file, or Verilog. `rest` goes on with `[core]`, from line 4."""
    if not isinstance(source, Path):
        (folder / "core.v").write_text(source)
        source = "core.v"
    (folder / "my.toml").write_text(f"[core]\nfiles = ['{source}']\ntop = '{top}'\n{rest}")
    return str(folder / "my.toml")


def answers(target, n=8, **options):
    results = run(target, n, seed=1, jobs=1, **options).results
    assert {str(answer.status) for answer in results} == {"ok"}
    return results
