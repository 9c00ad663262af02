import json
from difflib import SequenceMatcher

import numpy as np
import pytest

from sidelab.analysis.spa.attack import attack
from sidelab.analysis.spa.loop import Loop
from sidelab.analysis.spa.scoring import score
from support.loops import challenge_for, double_and_add, random_bits, smooth_shape, swapping_ladder


def sure_bits(trace, bits, segments=256):
    """Of the bits that get 99%, whether each is right, the way round that fits best."""
    attempt = attack(trace.ravel(), Loop(256, True, segments), None, "cluster")
    wrong = min((score(each.bits, bits).wrong for each in attempt.tried["cluster"][:2]), key=np.sum)
    return ~wrong[attempt.reading.confidence >= 0.99]


@pytest.mark.parametrize("width", [5000, pytest.param(25_000, marks=pytest.mark.slow)])
def test_a_swap_in_one_sample_gives_the_key_from_an_uncut_trace(rng, width):
    bits = random_bits(rng)
    swaps = [int(bit != before) for bit, before in zip(bits, "0" + bits, strict=False)]
    iterations = swapping_ladder(rng, swaps, 8, width, shared=8, carries=1)
    trace = np.r_[rng.normal(size=2 * width), iterations.ravel(), rng.normal(size=width)]
    attempt = attack(trace, Loop(256, True), challenge_for(int(bits, 2)))
    assert attempt.found.scalar == int(bits, 2)


def test_misread_changes_are_searched_as_such(rng):
    bits = random_bits(rng)
    swaps = np.array([float(bit != before) for bit, before in zip(bits, "0" + bits, strict=False)])
    swaps[[30, 100, 200]] = 0.55 - 0.1 * swaps[[30, 100, 200]]
    iterations = rng.normal(size=(256, 20))
    iterations[:, 7] = 8 * swaps + np.where(swaps % 1, 0, iterations[:, 7].clip(-2, 2))
    attempt = attack(iterations.ravel(), Loop(256, True, 256), challenge_for(int(bits, 2)))
    assert attempt.found.scalar == int(bits, 2)
    assert attempt.reading.confidence[-1] < 0.99


@pytest.mark.parametrize(("width", "repeats"), [(200, 1), pytest.param(3000, 4, marks=pytest.mark.slow)])
def test_ladder_bits_that_get_99_per_cent_are_right(rng, width, repeats):
    right = []
    for noise in [{}, {"shared": 5}, {"carries": 2}, {"skewed": True}] * repeats:
        for separation in (0, 2, 3, 4, 5, 8):
            iterations = swapping_ladder(rng, bits := random_bits(rng), separation, width, **noise)
            right.append(sure_bits(iterations, bits))
    assert sum(map(len, right)) > 1000
    assert np.concatenate(right).mean() >= 0.99


@pytest.mark.parametrize("flaw", ["drift", "step", "hum", "flicker", "uniform"])
def test_what_is_not_the_key_earns_no_confidence(rng, flaw):
    iterations, time = rng.normal(size=(256, 100)), np.arange(256)[:, None]
    iterations += {
        "drift": time / 10,
        "step": 9 * (time > 100),
        "hum": 9 * np.sin(time * 0.7 + np.arange(100) * 0.05),
        "flicker": 0,
        "uniform": rng.uniform(0, 30, (256, 1)),
    }[flaw]
    if flaw == "flicker":
        iterations = np.rint(iterations * np.where(np.arange(100) == 5, 0.05, 3) + 0.5)
    assert not len(sure_bits(iterations, random_bits(rng)))


@pytest.mark.parametrize(("name", "segments"), [("fpga_random", 257), ("mcu_ladder", 255)])
def test_measured_bits_that_get_99_per_cent_are_right(shared_data, rng, name, segments):
    traces, known = np.load(shared_data / f"ecc/{name}.npy"), (shared_data / f"ecc/{name}.json").read_text()
    scalar = json.loads(known).get("processed_scalar") or json.loads(known)["k"]
    means = [rng.permutation(traces)[:count].mean(axis=0) for count in (1, 1, 2, 3, 5, 10, 20, 40)]
    right = np.concatenate([sure_bits(mean, f"{int(scalar, 16):0256b}", segments) for mean in means])
    assert len(right) > 200
    assert right.mean() >= 0.99


@pytest.mark.slow
@pytest.mark.parametrize("method", ["pattern", "threshold"])
def test_operations_that_get_99_per_cent_are_right(rng, method):
    right = []
    for noise in (0.1, 0.2, 1, 2, 3, 4, 5, 6, 8, 12, 30):
        bits, double, add = random_bits(rng), smooth_shape(rng, 160), smooth_shape(rng, 220) + 1
        reading = attack(
            double_and_add(rng, bits, double, add, noise), Loop(256, False), None, method
        ).reading
        matched = np.zeros(len(reading.bits), bool)
        for first, _, size in SequenceMatcher(None, reading.bits, bits, autojunk=False).get_matching_blocks():
            # Short stretches match by chance.
            matched[first : first + size] = size > 8
        right.append(matched[reading.confidence >= 0.99])
    sure = np.concatenate(right)
    assert len(sure) > 1000 or method == "threshold"  # which doubts itself more than it errs
    assert np.count_nonzero(~sure) <= 0.02 * len(sure)
