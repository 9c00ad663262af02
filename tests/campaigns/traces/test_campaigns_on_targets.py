"""`cpa`, `tvla`, `snr` and `template` on small simulated targets, each with a case that must find nothing."""

import json
import shutil

import numpy as np
import pytest

from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.resume import resume
from sidelab.campaigns.snr import snr
from sidelab.campaigns.template import template
from sidelab.campaigns.tvla import tvla
from sidelab.lab.bench import open_bench
from sidelab.targets.registry import BUILT_IN
from support.command_line import sidelab, sidelab_json
from support.products import ProductAttack
from support.software import SoftwareTarget

KEY = [1235, 2901, 77, 3003]
QUIET, DEAF = open_bench("sim", noise=0.1), open_bench("sim", noise=50)


@pytest.fixture(autouse=True)
def products(monkeypatch):
    monkeypatch.setitem(BUILT_IN, "products", "support.products:ProductsTarget")


def on_products(campaign, *arguments, seed=1, bench=QUIET, **options):
    return campaign("products", *arguments, bench=bench, seed=seed, jobs=1, **options)


def without_folder(result):
    return {name: value for name, value in json.loads(result.json_text()).items() if name != "folder"}


def test_cpa_adds_traces_until_the_key_verifies(plots):
    result = on_products(cpa, inputs=[{"key": KEY}])
    assert (result.key, result.verified, result.finding) == (KEY, True, "found")
    assert ProductAttack.first_traces < result.traces < 2 * result.traces_to_disclosure + 1
    assert on_products(cpa, result.traces_to_disclosure, inputs=[{"key": KEY}]).verified
    assert cpa(result.folder).findings == result.findings


def test_a_mask_defeats_cpa_only_while_its_generator_runs():
    masked = on_products(cpa, protect=["mask"])
    assert (masked.verified, masked.finding, masked.traces_to_disclosure) == (False, "none", None)
    assert "Not broken by the attack product with 512 traces" in masked.report().verdict
    assert on_products(cpa, protect=["mask"], generator=False).verified


def test_some_parts_are_scored_but_not_verified():
    result = sidelab_json("cpa", "products", "--parts", 2, "--noise", 0.1, "--seed", 1, "--jobs", 1)
    assert (result["key"], result["verified"], result["parts_correct"]) == (None, None, 2)


def test_the_attack_is_shown_no_secret(monkeypatch):
    def recover(self, evidence, parts):
        with pytest.raises(ValueError, match=r"known values are: .*text"):
            evidence.public("key")
        assert evidence.mean(range(-2, 5)).shape == (7,)
        seen.append(evidence.count)

    seen = []
    monkeypatch.setattr(ProductAttack, "recover", recover)
    assert on_products(cpa, 100).finding == "inconclusive"
    assert sorted(set(seen)) == [10, 20, 40, 80, 100]


def test_cpa_finds_its_phase_in_a_whole_capture():
    folder = sidelab_json("capture", "products", "-n", 512, "--noise", 0.1, "--seed", 2, "--jobs", 1)[
        "folder"
    ]
    assert cpa(folder).verified
    fresh = sidelab_json("capture", "products", "-n", 9, "--fresh-secrets", "--jobs", 1)["folder"]
    assert "key differs between the traces" in sidelab("cpa", fresh).stderr


def test_tvla_finds_the_key_and_nothing_behind_the_mask():
    bare = on_products(tvla, 1024, window="product")
    assert bare.leaks and bare.max_t > bare.values()["threshold"]
    masked = on_products(tvla, 1024, protect=["mask"], window="product")
    assert (masked.leaks, masked.finding) == (False, "none")
    assert on_products(tvla, 1024, protect=["mask"], window="product", generator=False).leaks
    assert on_products(tvla, 1024, protect=["mask"], window="product", contrast="input").leaks


def test_tvla_sums_equal_those_of_stored_traces_and_a_given_key_is_only_the_fixed_one():
    summed = on_products(tvla, 700, order=2, inputs=[{"key": [4095] * 4}])
    stored = on_products(tvla, 700, order=2, inputs=[{"key": [4095] * 4}], keep_traces=True)
    assert summed.leaks and {phase["name"] for phase in summed.phases()} == {"split", "product", "finish"}
    np.testing.assert_array_equal(summed.assessments[0].t, stored.assessments[0].t)
    np.testing.assert_allclose(summed.t, tvla(stored.folder, order=2).t)


def test_a_duration_that_depends_on_the_secret_is_a_finding(plots):
    result = tvla(SoftwareTarget(), 256, inputs=[{"exponent": 3}], bench=DEAF, seed=1, jobs=1)
    assert list(result.outcome_leaks) == ["duration"] and result.leaks
    assert not len(result.assessments[0].confirmed)


def test_snr_finds_every_product_and_nothing_in_noise(plots):
    assert [peak.leaks for peak in on_products(snr, 512).peaks] == [True] * 4
    assert on_products(snr, 512, bench=DEAF).finding == "none"
    assert on_products(snr, 1024, field="text:1").finding == "found"


def test_templates_from_a_second_device_recover_the_key_but_not_a_masked_one():
    assert on_products(template, inputs=[{"key": KEY}]).key == KEY
    masked = on_products(template, 512, protect=["mask"])
    assert masked.finding == "none"


def test_summed_leaks_are_pooled_into_one_ratio_and_one_template():
    result = on_products(cpa, model="summed", inputs=[{"key": KEY}])
    assert result.key == KEY
    assert 0 <= result.timeline.first_sample + result.timeline.curves.argmax() < 12
    (peak,) = on_products(snr, model="summed").peaks
    assert peak.leaks and "4 values" in peak.name
    assert on_products(template, model="summed", profile_traces=256, inputs=[{"key": KEY}]).key == KEY
    assert on_products(template, 160, model="summed", profile_traces=256, bench=DEAF).finding == "none"


def test_without_an_attack_the_labels_come_from_an_input(plots):
    options = {"operation": "reverse", "window": "0:150", "seed": 1, "jobs": 1}
    assert snr(SoftwareTarget(), **options).strongest.name == "weight of data[0]"
    assert template(SoftwareTarget(), 600, bench=DEAF, **options).finding == "none"


@pytest.mark.parametrize(
    ("campaign", "options"),
    [
        (cpa, {}),
        (tvla, {}),
        (snr, {}),
        (snr, {"field": "key"}),
        (template, {"n": 128, "profile_traces": 256}),
    ],
)
def test_an_interrupted_run_resumes_to_the_same_result(campaign, options, tmp_path):
    unbroken = on_products(campaign, **options)
    broken = shutil.copytree(unbroken.folder, tmp_path / "broken")
    (broken / "result.json").unlink()
    min(broken.glob("*/*.h5")).unlink()
    assert without_folder(resume(broken, jobs=1)) == without_folder(unbroken)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cpa products --model nothing", "valid: product, summed, aes-sbox"),
        ("cpa products --model aes-sbox", "128 bits"),
        ("cpa products --parts 5", "between 1 and 4"),
        ("cpa products --window split", "chooses its own window"),
        ("cpa products --groups x.npy", "is for trace files"),
        ("tvla products --contrast nothing", "valid: secret, input"),
        ("tvla products -n 5", "at least 32"),
        ("snr products --field key:4", "has 4 elements"),
        ("template products --profile elsewhere", "second device"),
    ],
)
def test_wrong_usage_is_named_and_leaves_no_folder(arguments, message, tmp_path):
    result = sidelab(*arguments.split())
    assert result.exit_code == 2 and message in result.stderr
    assert not list(tmp_path.iterdir())
