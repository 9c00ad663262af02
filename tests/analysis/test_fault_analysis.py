import numpy as np
import pytest
from scipy.stats import fisher_exact

from sidelab.analysis.ciphers.aes import Aes
from sidelab.analysis.fault_analysis import differential, ineffective
from sidelab.analysis.fault_analysis.dependence import dependence_chances
from sidelab.analysis.fault_analysis.differential import Faulty
from sidelab.targets.attacks.aes import encrypted
from support import faulty_aes


def test_the_faulty_cipher_is_aes(rng):
    key, blocks = rng.bytes(24), faulty_aes.draw_blocks(rng, 2)
    assert (ciphertexts := faulty_aes.run(key, blocks)).tobytes() == encrypted(key, blocks.tobytes())
    assert (faulty_aes.run(key, ciphertexts, decrypts=True) == blocks).all()


@pytest.mark.parametrize("decrypts", [False, True])
@pytest.mark.parametrize(("size", "lefts"), [(16, [2, 2]), (24, [2, 2, 3, 3]), (32, [2, 2, 3, 3])])
def test_two_faults_give_each_round_key(size, lefts, decrypts, rng):
    for _ in range(3):
        key = rng.bytes(size)
        faulty = Faulty(*faulty_aes.corrupt(rng, key, lefts, decrypts=decrypts))
        assert differential.recover_key(faulty, decrypts) == key
        useful = differential.useful_columns(Aes(size, not decrypts), key, faulty.right, faulty.wrong)
        assert (useful.sum(axis=0) >= 2).all()


@pytest.mark.parametrize("places", [[0, 4, 8, 12] * 2, [0, 4, 8, 12, 0, 4]])
def test_faults_in_the_last_round_but_one_give_a_column_each(places, rng):
    key = rng.bytes(16)
    faulty = Faulty(*faulty_aes.corrupt(rng, key, [1] * len(places), places))
    assert differential.recover_key(faulty, False) == key


@pytest.mark.parametrize("one_input", [False, True])
def test_two_useful_faults_are_found_among_thousands(one_input, rng):
    key, lefts = rng.bytes(16), rng.permutation([2, 2, *rng.choice([0, 3, 4, 5, 8], 2500)])
    inputs = np.repeat(faulty_aes.draw_blocks(rng, 1), len(lefts), axis=0) if one_input else None
    assert differential.recover_key(Faulty(*faulty_aes.corrupt(rng, key, lefts, inputs=inputs)), False) == key


def test_rows_of_several_keys_give_one_of_them(rng):
    keys = [rng.bytes(16) for _ in range(20)]
    inputs = np.zeros((3, 16), np.uint8)
    parts = [faulty_aes.corrupt(rng, key, [2, 2, 5], inputs=inputs) for key in keys]
    assert differential.recover_key(Faulty(*map(np.vstack, zip(*parts, strict=True))), False) in keys


@pytest.mark.parametrize("lefts", [[0] * 50, [5] * 200, [2], [1, 1, 1], []])
def test_too_few_useful_faults_give_no_key(lefts, rng):
    assert differential.recover_key(Faulty(*faulty_aes.corrupt(rng, rng.bytes(16), lefts)), False) is None


def unchanged(rng, key, faults, count, named=True, **options):
    inputs, right, faulty, which = faulty_aes.clear(rng, key, faults, count, **options)
    kept = (right == faulty).all(axis=1)
    return inputs[kept], right[kept], which[kept] * named


LAST_ROUND = [(0, place) for place in range(16)]
LAST_TWO_ROUNDS = [*LAST_ROUND, *((1, place) for place in range(16))]


@pytest.mark.parametrize(
    ("size", "faults", "count", "options"),
    [
        (16, LAST_ROUND, 64, {}),
        (16, LAST_ROUND, 150, {"named": False}),
        (16, LAST_ROUND, 1500, {"missing": 0.5}),
        (16, LAST_ROUND, 2500, {"mask": 255}),
        (24, LAST_TWO_ROUNDS, 64, {}),
        pytest.param(32, LAST_TWO_ROUNDS, 64, {}, marks=pytest.mark.slow),
    ],
)
def test_unchanged_outputs_give_the_key(size, faults, count, options, rng):
    key = rng.bytes(size)
    assert ineffective.recover_key(*unchanged(rng, key, faults, count, **options)) == key


def test_a_constant_bit_behind_mix_columns_gives_a_column(rng):
    key, inputs = rng.bytes(16), faulty_aes.draw_blocks(rng, 600)
    outputs, cipher = faulty_aes.run(key, inputs), Aes(16, True)
    before = cipher.peel(outputs, list(cipher.round_keys(key, 1))).known
    column = np.arange(600) % 4
    kept = before[np.arange(600), 4 * column + 1] & 8 == 0
    assert ineffective.recover_key(inputs[kept], outputs[kept], column[kept]) == key


def test_unbiased_outputs_give_no_key(rng):
    assert ineffective.recover_key(*unchanged(rng, rng.bytes(16), LAST_ROUND[:2], 40, mask=0)) is None


def test_the_chances_of_dependence_are_fishers(rng):
    first, harmless = rng.random((20, 12)) < 0.4, rng.integers(4, size=(20, 12))
    first[0], first[1], harmless[2] = True, False, 0
    for part, counts, chance in zip(first, harmless, dependence_chances(first, harmless, 3), strict=True):
        table = [[counts[side].sum(), (3 - counts[side]).sum()] for side in (part, ~part)]
        assert chance == pytest.approx(fisher_exact(table, "greater").pvalue)


def test_outcomes_that_follow_the_masks_alone_keep_the_false_alarm_rate(rng):
    rates = rng.random((4000, 1))
    chances = dependence_chances(rng.random((4000, 64)) < rates, rng.binomial(4, rates, (4000, 64)), 4)
    assert (chances < 0.01).mean() < 0.01
