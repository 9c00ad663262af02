"""One seeded result of every campaign, and the hashes of the built-in designs.

A redesign must leave them as they are. After a change that is meant to alter one, delete its entry from
`pinned_results.json`: the test then records it again, and fails once.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from sidelab.targets.registry import BUILT_IN, load_target
from support.command_line import sidelab_json
from support.paths import EXAMPLES

PINNED = Path(__file__).with_name("pinned_results.json")
#: Wording and places may change.
UNPINNED = {"verdict", "summary", "doubts", "covered", "not_covered", "text", "folder", "assumption"}
LONGEST_LIST = 12
COMMANDS = {
    "run": "run {aes} -n 2",
    "capture": "capture {aes} -n 16",
    "spa": "spa ecc --set scalar_bits=32",
    "spa-function": "spa {branch}",
    "cpa": "cpa {aes} --model aes-sbox",
    "cpa-curve": "cpa ecc --set scalar_bits=16 --protect ladder",
    "cpa-file": "cpa traces.npz",
    "tvla": "tvla {masked} --order 2 -n 20000",
    "tvla-file": "tvla traces.npz",
    "snr": "snr {aes} --model aes-sbox --parts 2 -n 1024",
    "snr-file": "snr traces.npz --field plaintext",
    "template": "template {aes} --model aes-sbox --parts 2 -n 256 --profile-traces 2048",
    "locate": "locate {masked} --tests toggles --set REUSE_MASK=1",
    "faults": "faults {aes} -n 2000 --scope all",
    "fault-attack": "faults ecc --set scalar_bits=16 --protect always-add --attack safe-error",
    "compare": "compare {masked} --tests tvla,flips",
    "instructions": "instructions -n 4",
}
SLOW_COMMANDS = {
    "spa-chosen": "spa mlkem",
    "cpa-lattice": "cpa mlkem --parts 4 -n 4096",
    "cpa-ckks": "cpa ckks --parts 4 -n 2048",
    "noise": "noise --set scalar_bits=64 -n 2 --keys 1",
}


def pinnable(value):
    if isinstance(value, dict):
        return {key: pinnable(each) for key, each in value.items() if key not in UNPINNED}
    return [pinnable(each) for each in value[:LONGEST_LIST]] if isinstance(value, list) else value


def assert_includes(new, old, place):
    """Later versions may add keys."""
    if isinstance(old, dict):
        for key in old:
            assert_includes(new[key], old[key], f"{place}.{key}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_includes(*pair, f"{place}[{index}]")
    else:
        assert new == (pytest.approx(old, rel=1e-3, abs=1e-4) if isinstance(old, float) else old), place


def assert_pinned(name, found):
    pinned = json.loads(PINNED.read_bytes())
    if name not in pinned:
        entries = sorted((pinned | {name: pinnable(found)}).items())
        rows = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries)
        PINNED.write_text(f"{{\n{rows}\n}}\n", encoding="utf-8")
        pytest.fail(f"{name} is now recorded")
    assert_includes(pinnable(found), pinned[name], name)


def write_traces():
    from sidelab.targets.attacks.aes import SBOX

    rng = np.random.default_rng(1)
    plaintext, key = rng.integers(256, size=(400, 16), dtype=np.uint8), np.arange(16, dtype=np.uint8)
    traces = rng.normal(size=(400, 32))
    traces[:, ::2] += np.unpackbits(np.uint8(SBOX)[plaintext ^ key][..., None], axis=2).sum(axis=2)
    np.savez("traces.npz", traces=traces, plaintext=plaintext, group=plaintext[:, 0] < 16)


@pytest.mark.usefixtures("without_plots")
@pytest.mark.parametrize(
    "name", [*COMMANDS, *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW_COMMANDS)]
)
def test_a_campaign_gives_its_pinned_result(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_traces()
    targets = {"aes": "aes/aes.toml", "branch": "branch/power.toml", "masked": "gadgets/masked.toml"}
    paths = {key: EXAMPLES / path for key, path in targets.items()}
    words = [word.format(**paths) for word in (COMMANDS | SLOW_COMMANDS)[name].split()]
    assert_pinned(name, sidelab_json(*words, "--seed", 1, "--jobs", 1))


# The names in `ssa`'s Verilog depend on the version of Python.
@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "ssa"])
def test_a_built_in_design_keeps_its_hashes(name):
    """The firmware's also depends on the compiler's version."""
    assert_pinned(f"gateware of {name}", load_target(name).design.hashes()["gateware"])
