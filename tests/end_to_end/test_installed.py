"""The package as users get it: built from the committed files, and run far from the checkout."""

import json
import subprocess
import sys
import sysconfig
import venv

import pytest

from support.paths import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_spa_reads_a_fresh_key(source, tmp_path):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, requirement], check=True
        )
        (requirement,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    subprocess.run([tmp_path / "env/bin/pip", "install", "--no-deps", requirement], check=True)
    # The dependencies are borrowed. A path listed this way does not bring the editable install along.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    result = json.loads(
        subprocess.check_output([tmp_path / "env/bin/sidelab", "spa", "--json"], cwd=tmp_path)
    )
    assert (result["verified"], result["traces"]) == (True, 1)
    assert "<figure" in (tmp_path / result["folder"] / "report.html").read_text()
