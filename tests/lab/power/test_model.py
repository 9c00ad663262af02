"""The power model as a setting of the simulated bench."""

import json
from dataclasses import replace

import numpy as np
import pytest

import sidelab as sl
from sidelab.lab.errors import UsageError
from sidelab.lab.power.measurement import Chain, Probe
from sidelab.lab.power.model import DEFAULT_POWER, PowerModel
from support.paths import EXAMPLES


def milliamperes(power, **options):
    bench = sl.open_bench(noise=0, power=power)
    traces = sl.capture(str(EXAMPLES / "aes/aes.toml"), 4, bench=bench, seed=1, jobs=1, **options).traces
    return traces.read() * traces.scale + traces.offset


@pytest.mark.usefixtures("without_plots")
def test_traces_follow_the_model_and_the_manifest_stores_it(tmp_path):
    unfiltered = PowerModel(floor_ma=0, supply_response=(1,))
    plain = milliamperes(unfiltered)
    heavier = PowerModel(3, 12, 24, 48, 6, floor_ma=1, ma_per_weight=0.0006, supply_response=(0.75, 0.25))
    found = milliamperes(heavier, folder=tmp_path / "run")
    assert np.ptp(plain) > 0.1
    assert np.allclose(found[:, 1:], 1 + 6 * (0.75 * plain[:, 1:] + 0.25 * plain[:, :-1]), rtol=0.01)
    assert (milliamperes(replace(unfiltered, register=64)).sum(axis=1) > plain.sum(axis=1)).all()

    stored = json.loads((tmp_path / "run/manifest.json").read_bytes())["experiment"]["bench"]
    assert sl.open_bench(**stored).power == heavier
    del stored["power"]
    assert sl.open_bench(**stored).power == DEFAULT_POWER


def test_numbers_may_be_of_any_type():
    model = PowerModel(logic=3.0, finer_weights={"bus": np.int64(7)}, noise=np.float32(0.5))
    assert json.dumps(model.to_json()) == json.dumps(
        PowerModel(logic=3, finer_weights={"bus": 7}, noise=0.5).to_json()
    )


@pytest.mark.parametrize(
    "power",
    [
        *({"logic": weight} for weight in (0, -1, 257, 1.5, True, "3", float("nan"))),
        *({"supply_response": shares} for shares in ([], [0], [float("inf")], [1] * 65, 3, "x", "12")),
        {"ma_per_weight": 0},
        {"floor_ma": float("nan")},
        {"glitches": 1},
        {"finer_weights": {"bus": 0}},
        {"finer_weights": {"wire": 1}},
        {"finer_weights": [1]},
        {"noise": -1},
        {"noise": 10**400},
        3,
        "nothing",
    ],
)
def test_a_model_that_makes_no_sense_is_refused(power):
    with pytest.raises(UsageError):
        sl.open_bench(power=power)


@pytest.mark.parametrize("power", ["default", "cw305"])
def test_a_coarse_adc_keeps_the_mean_of_a_few_toggles(power):
    """Two shares toggle together or singly, by the secret, and as often in the mean."""
    chain, lanes = Chain(noise=0, power=power), 1 << 16
    means = []
    for toggles in ([0, 16], [8, 8]):
        probe = Probe(chain, 7 * chain.power.ma_per_weight, np.arange(lanes, dtype=np.uint64), 1, is_own=True)
        probe.feed(np.resize(np.array(toggles, np.uint32), (1, lanes)))
        samples, spans = np.zeros((lanes, 1), np.int16), np.zeros((lanes, 5), np.int64)
        spans[:, 0], spans[:, 2] = np.arange(lanes), 1
        probe.sample(spans, samples, 0)
        means.append(samples.mean())
    assert means[0] == pytest.approx(means[1], abs=0.02) and samples.std() > 0.5
