"""The verdicts of `locate --tests probing` on random gadgets, against brute force."""

import pytest

import sidelab as sl
from sidelab.targets.registry import load_target
from support.probing_oracle import is_secure
from support.random_gadgets import random_gadget

GADGETS, PART = 1000, 50
#: The prover joins cones that different public values open, and cannot rule their leak out.
UNDECIDED = {((637, False, True), "none", "inconclusive")}


def choose_model(seed):
    """The order, and whether there are glitches and transitions."""
    return 1 + seed % 2, seed % 20 < 18, seed % 16 < 12


def compare(seed, folder):
    """For each model, with proofs and without: the case, the oracle's finding, and ours."""
    order, glitches, transitions = choose_model(seed)
    gadget = random_gadget(seed, order)
    target = load_target(gadget.write(folder))
    for strict in (False, True) if glitches else (False,):
        model = {"order": order, "glitches": glitches, "transitions": transitions, "strict": strict}
        expected = "none" if is_secure(gadget, **model) else "found"
        for proofs in (True, False):
            run = folder / f"run-{seed}-{strict}-{proofs}"
            result = sl.locate(target, tests="probing", **model, proofs=proofs, seed=seed, jobs=1, folder=run)
            yield (seed, strict, proofs), expected, result.to_json()["finding"]


@pytest.mark.parametrize(
    "seeds",
    [
        range(2, 4),
        # Its leak needs a probe on an input that a steady select blocks.
        [567],
        *(pytest.param(range(n, n + PART), marks=pytest.mark.slow) for n in range(0, GADGETS, PART)),
    ],
    ids=str,
)
def test_the_verdict_is_that_of_brute_force(seeds, tmp_path):
    results = [result for seed in seeds for result in compare(seed, tmp_path)]
    assert {result for result in results if result[1] != result[2]} <= UNDECIDED


@pytest.mark.slow
def test_a_third_of_the_gadgets_are_secure_and_a_third_are_not():
    for order in (1, 2):
        seeds = [seed for seed in range(GADGETS) if choose_model(seed)[0] == order]
        secure = sum(is_secure(random_gadget(seed, order), *choose_model(seed), True) for seed in seeds)
        assert len(seeds) / 3 <= secure <= len(seeds) * 2 / 3


@pytest.mark.parametrize(
    ("body", "relaxed"),
    [
        ("s <= m[15:0] == 'h5a3c; t <= s & k0; u <= s & k1; y <= t ^ u;", "found"),
        ("s <= p[15:0] == 'h5a3c; t <= s & k0; u <= s & k1; y <= t ^ u;", "found"),
        ("s <= m == 'h5a3c1; y <= k0 & s ^ k1;", "inconclusive"),
    ],
    ids=["mask", "public", "select"],
)
def test_a_register_that_no_simulation_moves_hides_no_leak(body, relaxed, tmp_path):
    (tmp_path / "d.v").write_text(
        "module d(input clk, k0, k1, input [19:0] p, m, output reg y, z0, z1);\n"
        f"reg s, t, u; always @(posedge clk) begin {{z0, z1}} <= {{k0, k1}}; {body} end\nendmodule\n"
    )
    (tmp_path / "d.toml").write_text(
        '[core]\nfiles = ["d.v"]\ntop = "d"\nclock = "clk"\ncycles = 4\nsecond_operation = false\n'
        '[ports]\nk = { role = "secret", shares = ["k0", "k1"] }\np = "public"\nm = "random"\n'
        'z = { role = "secret-output", shares = ["z0", "z1"] }\ny = "output"\n'
    )
    target = load_target(tmp_path / "d.toml")
    for strict, finding in ((False, relaxed), (True, "found")):
        result = sl.locate(
            target, tests="probing", strict=strict, seed=1, jobs=1, folder=tmp_path / str(strict)
        )
        assert result.to_json()["finding"] == finding
