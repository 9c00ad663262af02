import numpy as np
import pytest
from scipy.stats import hypergeom

from sidelab.analysis.probing import Sets, assess_sets, bounds, parities, smallest_leaking_subset, tables
from sidelab.analysis.significance import FALSE_ALARM

ALARM = np.log(FALSE_ALARM)


def pack(bits):
    return np.packbits(np.ascontiguousarray(bits, bool), axis=1, bitorder="little").view(np.uint64)


def coins(rng, rows, simulations, chance=0.5):
    return rng.random((rows, simulations), np.float32) < chance


def secret_bit(rng, simulations):
    return coins(rng, 1, simulations)[0] & (np.arange(simulations) >= simulations // 2)


def assess(bits):
    return assess_sets(pack(bits), Sets.from_lists([range(len(bits))]))


def plant_parity(rng, bits, weight, noise=0.0):
    """The XOR of some rows becomes the secret, or its complement with the chance `noise`."""
    rows = np.sort(rng.choice(len(bits), weight, replace=False))
    flips = coins(rng, 1, bits.shape[1], noise)[0]
    bits[rows[0]] = np.logical_xor.reduce(bits[rows[1:]]) ^ secret_bit(rng, bits.shape[1]) ^ flips
    return tuple(rows)


@pytest.mark.parametrize(("width", "words"), [(1, 2), (3, 7), (8, 33), (11, 70)])
def test_tables_equal_those_of_numpy(width, words):
    rng, size = np.random.default_rng(width), 64 * words
    for weight in range(1, min(width, 3) + 1):
        bits = coins(rng, width, 2 * size, 0.4)
        plant_parity(rng, bits, weight, 0.1)
        values = (1 << np.arange(width)) @ bits
        fixed, random = (np.bincount(half, minlength=1 << width) for half in values.reshape(2, -1))
        terms = ((fixed - random) ** 2 / np.maximum(1, fixed + random))[fixed + random > 1]
        cells = np.arange(1 << width)
        largest = abs((np.bitwise_count(cells[:, None] & cells) % 2) @ (fixed - random)).max()
        expected = min(
            bounds.bound_table(terms.sum(), len(terms), size),
            bounds.bound_largest_cell(int(terms.max()), len(terms)),
            bounds.bound_parities(largest, width, size),
        )
        log_p, _ = tables.compare_values(pack(bits), Sets.from_lists([range(width)]), ALARM)
        assert log_p == pytest.approx([expected])


@pytest.mark.parametrize("total", [1, 5, 40, 300, 590])
def test_bounds_lie_above_the_exact_tail(total):
    size = 300
    fixed = np.arange((total + 1) // 2, min(total, size) + 1)
    exact = np.minimum(0, np.log(2) + hypergeom.logsf(fixed - 1, 2 * size, total, size))
    difference = 2 * fixed - total
    statistic = difference**2 * (1 / total + 1 / (2 * size - total))
    assert (bounds.bound_event(np.stack([fixed, total - fixed], axis=1), size) >= exact).all()
    assert (bounds.bound_parities(difference, 0, size) >= exact).all()
    assert (bounds.bound_table(statistic, 2, size) >= exact).all()


def test_sound_sets_raise_no_alarm_on_100_seeds():
    log_p = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        bits = coins(rng, 60, 4096 + 128 * (seed % 5), rng.choice([0.5, 0.5, 0.1, 0.002], (60, 1)))
        bits[40:50], bits[50:55] = bits[:10] & bits[10:20], bits[:5] ^ bits[5:10]
        sets = [rng.choice(60, width, replace=False) for width in (1, 2, 4, 8, 11, 12, 16, 24, 33)]
        log_p += assess_sets(pack(bits), Sets.from_lists(sets)).log_p.tolist()
    for level in (0.1, 0.01, 0.001):
        assert np.mean(np.array(log_p) < np.log(level)) <= level


@pytest.mark.parametrize(
    ("weight", "noise"), [(1, 0.4), (2, 0), (2, 0.3), (3, 0.2), (4, 0.05), (7, 0), (150, 0)]
)
def test_a_parity_in_200_bits_is_found_and_named(weight, noise):
    rng = np.random.default_rng(weight)
    bits = coins(rng, 200, 1 << 14)
    rows = plant_parity(rng, bits, weight, noise)
    found = assess(bits)
    assert found.log_p[0] < ALARM
    assert not found.tabulated[0]
    assert found.distance[0] == 1
    assert smallest_leaking_subset(pack(bits), range(200)) == rows


def test_a_relation_that_differs_between_two_fixed_secrets_is_found():
    bits = coins(np.random.default_rng(0), 70, 4096)
    bits[69] = np.logical_xor.reduce(bits[:69:3]) ^ (np.arange(4096) < 2048)
    assert smallest_leaking_subset(pack(bits), range(70)) == (*range(0, 69, 3), 69)


def test_a_slight_bias_of_many_bits_shows_in_their_weight():
    rng = np.random.default_rng(0)
    bits = np.hstack([coins(rng, 200, 8192, 0.51), coins(rng, 200, 8192)])
    assert tables.compare_digests(pack(bits), Sets.from_lists([range(200)]))[0] < 2 * ALARM


def test_a_wide_set_of_few_values_shows_in_their_hashes():
    rng = np.random.default_rng(0)
    codes = rng.permuted(np.tile(np.arange(80) < 40, (1 << 14, 1)), axis=1)
    bits = codes[np.append(rng.integers(1 << 13, size=1 << 14), rng.integers(1 << 14, size=1 << 14))].T
    assert tables.compare_digests(pack(bits), Sets.from_lists([range(80)]))[0] < 2 * ALARM


def test_a_leak_in_no_single_parity_is_narrowed_to_its_bits():
    rng = np.random.default_rng(0)
    bits = coins(rng, 14, 1 << 16)
    bits[10] = np.logical_xor.reduce(bits[:10:2] & bits[1:10:2]) ^ secret_bit(rng, 1 << 16)
    assert assess(bits).log_p[0] < ALARM
    assert smallest_leaking_subset(pack(bits), range(14))[-1] == 10


def test_copies_constants_and_sums_do_not_widen_a_set():
    rng = np.random.default_rng(0)
    base = coins(rng, 6, 4096)
    bits = np.vstack([base, ~base, base & False, base | True, rng.integers(2, size=(40, 6)) @ base % 2 > 0])
    found = assess(bits)
    assert found.tabulated[0]
    assert found.distance == pytest.approx(assess(base).distance)


def test_a_row_that_seldom_breaks_a_relation_is_kept():
    bits = coins(np.random.default_rng(0), 3, 4096)
    bits[2] = bits[0] ^ bits[1]
    sets = Sets.from_lists([range(3)])
    assert parities.find_relations(pack(bits), sets, 8)[1].tolist() == [False, False, True]
    bits[2, -1] ^= True
    assert not parities.find_relations(pack(bits), sets, 8)[1].any()


@pytest.mark.parametrize("width", [2, 10, 40])
def test_the_stated_bias_is_found_nine_times_in_ten(width):
    rng, found = np.random.default_rng(width), 0
    bias = assess(coins(rng, width, 8192)).detectable[0]
    for _ in range(30):
        bits = coins(rng, width, 8192)
        plant_parity(rng, bits, 2, 0.5 - bias)
        found += assess(bits).log_p[0] < ALARM
    assert bias < 0.15
    assert found >= 26


@pytest.mark.parametrize("width", [4, 10])
def test_the_stated_distance_is_found_nine_times_in_ten(width):
    rng, size, found = np.random.default_rng(width), 1 << 14, 0
    distance = assess(coins(rng, width, 2 * size)).distance[0]
    for _ in range(30):
        tilt = distance * rng.permutation(np.resize([1, -1], 1 << width))
        values = np.hstack(
            [rng.choice(1 << width, size, p=(1 + sign * tilt) / (1 << width)) for sign in (1, -1)]
        )
        found += assess(values >> np.arange(width)[:, None] & 1).log_p[0] < ALARM
    assert distance < 0.15
    assert found >= 26


def test_too_few_simulations_for_a_set_are_no_power():
    assert assess(coins(np.random.default_rng(0), 300, 1024)).detectable[0] == 1


def test_no_sets_and_empty_sets():
    planes = np.zeros((2, 4), np.uint64)
    assert not len(assess_sets(planes, Sets.from_lists([])).log_p)
    assert assess_sets(planes, Sets.from_lists([[], [0, 1]])).log_p.tolist() == [0, 0]
    assert assess_sets(planes[:0], Sets.from_lists([[]])).log_p.tolist() == [0]


@pytest.mark.parametrize(
    ("words", "sets", "message"),
    [
        (5, ([0, 1], [0]), "even"),
        (2, ([0, 1], [0]), "256"),
        (4, ([0, 2], [0]), "starts"),
        (4, ([0, 1], [2]), "2 planes"),
    ],
)
def test_bad_arrays_are_refused(words, sets, message):
    with pytest.raises(ValueError, match=message):
        assess_sets(np.zeros((2, words), np.uint64), sets)
