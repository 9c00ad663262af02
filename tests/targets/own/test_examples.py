import re

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from sidelab.campaigns.run import run
from sidelab.campaigns.tvla import tvla
from sidelab.targets.registry import load_target
from support.command_line import sidelab, sidelab_json
from support.own_designs import AES, BRANCH, MASKED, UNMASKED, assert_agrees_with_verilator
from support.paths import EXAMPLES


@pytest.fixture
def campaign(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: sidelab_json(*arguments, "--seed", 1, "--jobs", 1)


def test_the_aes_core_agrees_with_openssl():
    for answer in run(AES, 600, seed=1, jobs=1).results:
        key, plaintext = (answer.inputs[name].to_bytes(16) for name in ("key", "plaintext"))
        expected = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(plaintext)
        assert answer.outputs["ciphertext"].to_bytes(16) == expected


def test_cpa_recovers_the_aes_key(campaign, tmp_path):
    key = "2b7e151628aed2a6abf7158809cf4f3c"
    (tmp_path / "key.json").write_text(f'[{{"key": "{key}"}}]')
    result = campaign("cpa", AES, "--model", "aes-sbox", "--inputs", "key.json")
    assert result["verified"] and key in str(result["key"])


@pytest.mark.parametrize("gadget", [UNMASKED, MASKED])
def test_the_gadgets_compute_and(gadget):
    for answer in run(gadget, 100, seed=1).results:
        assert answer.outputs == {"c": answer.inputs["a"] & answer.inputs["b"]}


@pytest.mark.slow
def test_the_masked_gadget_and_its_generator_agree_with_verilator():
    assert assert_agrees_with_verilator(MASKED, 6) == 4


def test_the_unmasked_gadget_leaks(campaign):
    """A fixed value drawn blindly would have the mean weight under a quarter of all seeds."""
    assert all(tvla(UNMASKED, seed=seed, jobs=1, folder=str(seed)).leaks for seed in range(8))
    assert campaign("locate", UNMASKED)["signals"][0]["name"] == "c"


def test_only_a_bare_core_is_noiseless_by_default(campaign):
    def noise(target, *options):
        folder = campaign("capture", target, "-n", 1, *options)["folder"]
        return sidelab_json("info", folder)["bench"]["noise"]

    assert (noise(AES), noise(AES, "--jitter"), noise(AES, "--noise", 0.02), noise(BRANCH)) == (
        0,
        0,
        0.02,
        0.5,
    )


def test_noise_that_drowns_a_small_core_gets_a_warning(campaign, caplog):
    campaign("capture", AES, "--noise", 0.01)
    assert not caplog.text
    campaign("capture", AES, "--noise", 0.51)
    assert "a leak may hide in 0.51 mA of noise" in caplog.text


def test_the_masked_gadget_leaks_at_the_second_order_only(campaign):
    first, second = campaign("tvla", MASKED, "-n", 200_000, "--order", 2)["orders"]
    assert first["max_t"] < 4.5 and second["leaking_samples"]
    assert campaign("tvla", MASKED, "--no-generator")["leaks"]


def test_locate_finds_nothing_in_the_masked_gadget(campaign):
    result = campaign("locate", MASKED, "-n", 100_000, "--fail-on-finding")
    assert result["finding"] == "none" and result["threshold"] > 5
    assert {"cross01", "cross10", "inner0", "inner1", "c0", "c1"} <= {s["name"] for s in result["signals"]}


def test_locate_puts_the_register_with_the_reused_mask_first(campaign):
    result = campaign("locate", MASKED, "--set", "REUSE_MASK=1")
    assert [s["name"] for s in result["signals"] if s["leaks"] and s["kind"] == "register"] == ["cross01"]
    first = result["signals"][0]
    assert (first["name"], first["cycle"], first["leaking_bits"]) == ("cross01", 1, 8)
    assert sidelab("locate", MASKED, "--set", "REUSE_MASK=1", "--jobs", 1, "--fail-on-finding").exit_code == 3
    assert sidelab("locate", MASKED, "-n", 128, "--jobs", 1, "--fail-on-finding").exit_code == 4


@pytest.mark.parametrize("protect", [[], ["constant-time"]])
def test_the_c_function_computes_powers(protect):
    for answer in run(load_target(BRANCH, protect=protect), 50, seed=1).results:
        exponent = int.from_bytes(answer.inputs["exponent"])
        assert answer.outputs == {"result": pow(answer.inputs["base"], exponent, 65521)}


def test_locate_names_the_planted_line_and_no_other(campaign):
    source = (EXAMPLES / "branch/power.c").read_text().splitlines()
    (planted,) = (number for number, line in enumerate(source, 1) if re.search("the planted branch", line))
    result = campaign("locate", BRANCH, "-n", 512)
    timing = [(row["file"], row["line"]) for row in result["lines"] if row["kind"] in ("branch", "address")]
    assert timing == [("power.c", planted)]
    assert (result["lines"][0]["line"], result["functions"][0]["name"]) == (planted, "power")

    mended = campaign("locate", BRANCH, "-n", 512, "--protect", "constant-time")
    assert {row["kind"] for row in mended["lines"]} == {"value", "overwrite"}


def test_spa_reads_the_exponent_from_one_trace(campaign):
    result = campaign("spa", BRANCH)
    assert result["bits_total"] > 56 and result["edit_distance"] <= 2
    assert campaign("spa", AES)["bits_correct"] < 100
