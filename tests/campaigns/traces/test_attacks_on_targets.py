"""Every attack of a target is tried, and its stored traces mean what a capture does."""

from pathlib import Path

import numpy as np
import pytest

from sidelab.campaigns.capture import capture
from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.resume import resume
from sidelab.campaigns.traces.recording import Recording
from sidelab.lab.bench import open_bench
from sidelab.lab.errors import UsageError
from sidelab.targets.attacks.aes import SBOX
from sidelab.targets.lattice.attacks import dry_run
from sidelab.targets.registry import BUILT_IN, load_target
from support.products import ProductAttack

QUIET = {"bench": open_bench("sim", noise=0.1), "seed": 1, "jobs": 1}
AES = """
#include <stdint.h>
static const uint8_t sbox[256] = {%s};
static uint8_t doubled(uint8_t x) { return x << 1 ^ (x >> 7) * 0x1b; }

void encrypt(const uint8_t *key, uint8_t *block)
{
    uint8_t k[16], t[16], constant = 1;
    for (int i = 0; i < WARMED; i++)
        (void)((const volatile uint8_t *)sbox)[i];
    for (int i = 0; i < 16; i++)
        block[i] ^= k[i] = key[i];
    for (int round = 1; round <= 10; round++, constant = doubled(constant)) {
        for (int i = 0; i < 16; i++)
            t[i] = sbox[block[5 * i & 15]];
        k[0] ^= constant;
        for (int i = 0; i < 16; i++) {
            int column = i & 12;
            uint8_t all = t[column] ^ t[column + 1] ^ t[column + 2] ^ t[column + 3];
            k[i] ^= i < 4 ? sbox[k[12 + (i + 1 & 3)]] : k[i - 4];
            block[i] = k[i] ^ t[i] ^ (round < 10 ? all ^ doubled(t[i] ^ t[column + (i + 1 & 3)]) : 0);
        }
    }
}
"""
DESCRIPTION = """
[firmware]
files = ["aes.c"]
function = "encrypt"
defines = { WARMED = 256 }
arguments = [
    { name = "key", role = "secret", bytes = 16 },
    { name = "block", role = "public", bytes = 16, in_place = true },
]
"""


@pytest.fixture(autouse=True)
def products(monkeypatch):
    monkeypatch.setitem(BUILT_IN, "products", "support.products:ProductsTarget")


def test_a_later_attack_is_tried_when_the_first_fails(monkeypatch):
    monkeypatch.setattr(ProductAttack, "max_traces", 10)
    result = cpa("products", **QUIET)
    assert (result.model, result.verified) == ("summed", True)
    (result.folder / "result.json").unlink()
    assert resume(result.folder, jobs=1).values() == result.values()


def test_a_failed_attack_names_its_noise_and_what_it_left_out():
    verdict = cpa("products", model="product", protect=["mask"], **QUIET).verdict
    assert verdict.finding == "none" and "under 0.1 mA of simulated noise" in str(verdict)
    assert "the attack summed" in verdict.not_covered


def test_inputs_that_never_vary_are_refused():
    with pytest.raises(UsageError, match="text: the same in all traces"):
        cpa("products", inputs=[{"text": [1, 2, 3, 4]}], **QUIET)


@pytest.mark.slow
def test_shuffled_ckks_falls_to_its_second_attack():
    result = cpa("ckks", protect=["shuffle"], parts=16, seed=1, jobs=1)
    assert (result.finding, result.model, result.parts_correct) == ("found", "plaintext", 16)


@pytest.fixture
def aes():
    Path("aes.c").write_text(AES % ", ".join(map(str, SBOX)))
    Path("aes.toml").write_text(DESCRIPTION)
    return "aes.toml"


def test_a_block_that_is_encrypted_in_place_verifies(aes):
    assert cpa(aes, 1024, model="aes-last-round", **QUIET).verified


def test_cache_misses_that_shift_a_leak_give_no_clean_result(aes):
    result = cpa(aes, 512, model="aes-sbox-distance", settings={"WARMED": 0}, **QUIET)
    assert result.finding == "inconclusive" and "differ in length" in str(result.verdict)


@pytest.mark.parametrize("window", ["multiply", "multiply:3:40", "multiply#2"])
def test_a_phase_of_stored_traces_is_what_a_capture_of_it_holds(window, monkeypatch):
    monkeypatch.setitem(BUILT_IN, "software", "support.software:SoftwareTarget")
    # Phases are placed by an execution on other inputs, so these must take the same path as that.
    rehearsed = capture("software", 1, seed=-1, jobs=1, fresh_secrets=True).traces.secrets["exponent"]
    options = {"inputs": [{"exponent": int(rehearsed[0, 0])}], "bench": open_bench("sim", noise=0), "seed": 1}
    whole, joined = (capture("software", 8, window=each, jobs=1, **options) for each in (None, window))
    stored = Recording.open(whole.folder, None, {"window": window})
    np.testing.assert_array_equal(stored.traces.read(), joined.traces.read())
    assert sum(end - first for _, first, end in stored.shown_spans()) == joined.traces.samples


def test_the_lattice_attack_learns_from_as_many_traces_on_every_cpu(monkeypatch):
    def count(target, operation, phase, inputs):
        raise LookupError(len(inputs))

    monkeypatch.setattr(dry_run, "noiseless_traces", count)
    (attack,) = load_target("mlkem").correlation_attacks()
    with pytest.raises(LookupError, match="512"):
        _ = dry_run.DryRun(attack.device, sparse=False).mean
