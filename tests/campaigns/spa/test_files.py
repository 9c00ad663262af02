"""`sidelab spa` on users' files."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from sidelab.campaigns.cli import main
from sidelab.campaigns.resume import resume
from sidelab.campaigns.spa import spa
from support.loops import CURVE, challenge_for, double_and_add, ladder, random_bits, smooth_shape


def sidelab(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def public_key(bits):
    x, y = challenge_for(int(bits, 2)).result
    return {"curve": "secp256r1", "Rx": f"{x:x}", "Ry": f"0x{y:X}"}


@pytest.mark.parametrize("name", ["fpga_pattern", "fpga_random", "mcu_ladder"])
def test_measured_sets_are_read_without_labels(shared_data, tmp_path, name):
    traces, described = shared_data / "ecc" / f"{name}.npy", shared_data / "ecc" / f"{name}.json"
    facts = json.loads(described.read_text())
    secret, segments = facts.get("processed_scalar", facts["k"]), facts["segments"]

    scored = spa(traces, segments=segments, secret=secret, folder=tmp_path / "scored").values()
    assert scored["bits_correct"] >= 254
    assert scored["verified"] is None

    ran = sidelab(
        "spa", traces, "--segments", segments, "--public", described, "--json", "-o", tmp_path / "checked"
    )
    checked, key = json.loads(ran.stdout), f"{int(facts['k'], 16) % CURVE.order:064x}"
    assert (checked["verified"], checked["key"], checked["bits_correct"]) == (True, key, None)
    assert facts["k"] not in (tmp_path / "checked" / "manifest.json").read_text()


def test_late_traces_are_aligned_averaged_and_resumed(rng, tmp_path):
    bits, shapes = random_bits(rng), (smooth_shape(rng, 60), smooth_shape(rng, 100))
    clean = double_and_add(rng, bits, *shapes, 0)
    np.save(
        path := tmp_path / "<b>.npy",
        [np.roll(clean, rng.integers(300)) + rng.normal(0, 3, len(clean)) for _ in range(16)],
    )
    result = spa(path, public=public_key(bits), align=True, folder=tmp_path / "run")
    assert (result.values()["bits"], result.values()["traces"]) == (bits, 16)
    assert "<b>.npy" not in (result.folder / "report.html").read_text(encoding="utf-8")
    (result.folder / "result.json").unlink()
    assert resume(result.folder).key == result.key


def test_templates_from_a_file_with_a_known_key(rng, tmp_path):
    shape, known, bits = 2 * smooth_shape(rng, 60), random_bits(rng), random_bits(rng)
    np.save(tmp_path / "own.npy", [ladder(rng, known, shape, -3, 0.5, quiet=0) for _ in range(4)])
    np.save(tmp_path / "victim.npy", ladder(rng, bits, shape, -3, 0.5, quiet=0))
    profile = {"profile": tmp_path / "own.npy", "profile_secret": int(known, 2), "folder": tmp_path / "run"}
    assert spa(tmp_path / "victim.npy", method="template", segments=256, **profile).values()["bits"] == bits


def test_pure_noise_is_no_finding(rng, tmp_path):
    np.save(path := tmp_path / "noise.npy", rng.normal(size=256 * 40))
    (public := tmp_path / "public.json").write_text(json.dumps(public_key(random_bits(rng))))
    ran = sidelab(
        "spa", path, "--segments", 256, "--public", public, "--fail-on-finding", "-o", tmp_path / "run"
    )
    assert ran.exit_code == 0
    assert ran.stdout.startswith("No key was found in one trace")


@pytest.mark.parametrize(
    ("arguments", "public", "cause"),
    [
        (["--method", "guess"], None, "unknown method 'guess'; valid: auto"),
        (["--secret", "xyz"], None, "not hexadecimal"),
        (["--segments", "3"], None, "--segments must be between 8"),
        (["--segments", "2000"], None, "from 8 to 1,000"),
        (["-n", "5"], None, "5 traces are asked for, and there are 2"),
        (["--protect", "ladder"], None, "--protect is for a target"),
        (["--window", "5000:"], None, "holds none of the samples 0:1000"),
        (["--method", "template"], None, "needs --profile"),
        ([], [], "must be a JSON object"),
        ([], {"curve": "p257"}, "unknown curve"),
        ([], {"curve": "P-256", "Rx": "1"}, "lacks Ry"),
        ([], {"curve": "P-256", "Rx": "1", "Ry": "2"}, "R is not on the curve"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_no_folder(tmp_path, arguments, public, cause):
    np.save(path := tmp_path / "traces.npy", np.zeros((2, 1000)))
    if public is not None:
        (tmp_path / "public.json").write_text(json.dumps(public))
        arguments = ["--public", tmp_path / "public.json"]
    ran = sidelab("spa", path, *arguments, "-o", tmp_path / "run")
    assert ran.exit_code in (1, 2)
    assert cause in ran.stderr
    assert not (tmp_path / "run").exists()


def test_a_reading_with_every_fourth_bit_wrong_is_no_pass(rng, tmp_path):
    bits, shapes = random_bits(rng), (smooth_shape(rng, 60), smooth_shape(rng, 100))
    shown = "".join(str(int(bit) ^ (rng.random() < 0.25)) for bit in bits[1:])
    np.save(tmp_path / "t.npy", double_and_add(rng, "1" + shown, *shapes, 0.1))
    assert spa(tmp_path / "t.npy", secret=int(bits, 2), folder=tmp_path / "run").finding == "found"


@pytest.mark.parametrize("secret", [1 << 255 | 1, (1 << 256) - 1, sum(1 << 255 - n * n for n in range(16))])
def test_a_one_sided_secret_is_not_found_in_a_trace_that_ignores_it(rng, tmp_path, secret):
    trace = np.tile(smooth_shape(rng, 60), 256) + rng.normal(0, 0.1, 60 * 256)
    trace[6000:6060] += 5
    np.save(tmp_path / "t.npy", trace)
    result = spa(tmp_path / "t.npy", segments=256, secret=secret, folder=tmp_path / "run")
    assert result.finding == ("inconclusive" if secret.bit_count() == 256 else "none")
