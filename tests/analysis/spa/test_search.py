import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from sidelab.analysis.spa.digits import SignedDigits
from sidelab.analysis.spa.reading import Reading
from sidelab.analysis.spa.scoring import association, edit_distance, score
from sidelab.analysis.spa.search import Challenge, edited, search
from sidelab.gateware.curve.recodings import RECODINGS
from support.loops import CURVE, challenge_for, random_bits


class Residues:
    """Integers under addition: a group in which a search costs nothing."""

    order = 2**127 - 1

    def add(self, first, second):
        return ((first or 0) + (second or 0)) % self.order or None

    def multiply(self, scalar, point):
        return scalar * (point or 0) % self.order or None

    multiply_fixed = multiply

    def add_all(self, firsts, seconds):
        return list(map(self.add, firsts, seconds))


def test_a_constant_reading_shows_nothing_of_a_sparse_secret():
    truth = "1000000000000" * 20
    assert score("0" * len(truth), truth).p_value == 1 and score(truth, truth).p_value < 1e-20


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=60))
def test_association_is_fishers_test(pairs):
    table = [[pairs.count((a, b)) for b in (False, True)] for a in (False, True)]
    tails = [fisher_exact(table, side).pvalue for side in ("less", "greater")]
    assert association(*np.array(pairs).T) == pytest.approx(min(1, 2 * min(tails)))


def doubting(bits, places):
    odds = np.full(len(bits), 30.0)
    odds[places] = 1
    return Reading("test", bits, odds)


@given(st.integers(1 << 99, 1 << 100), st.lists(st.sampled_from("fdi"), min_size=1, max_size=3))
def test_wrong_lost_and_extra_bits_are_mended(k, mistakes):
    bits, places = list(f"{k:b}"), [80, 50, 20][: len(mistakes)]
    for place, mistake in zip(places, mistakes, strict=True):
        bits[place] = {"f": "10"[int(bits[place])], "d": "", "i": "1" + bits[place]}[mistake]
    reading = doubting("".join(bits), [len("".join(bits[:place])) for place in places])
    found = search(reading, Challenge(Residues(), 12345, k * 12345 % Residues.order))
    assert found.scalar == k == int(edited(reading.bits, found.edits), 2)


def test_doubt_in_one_place_still_meets_in_the_middle(rng, monkeypatch):
    sums, add = [], Residues.add
    monkeypatch.setattr(Residues, "add", lambda *arguments: sums.append(1) or add(*arguments))
    odds = np.full(120, 400.0)
    odds[60:] = 60
    reading = Reading("test", "1" + random_bits(rng)[:119], odds, regular=True)
    found = search(reading, Challenge(Residues(), 12345, 7), 1 << 20)
    assert found.scalar is None and found.candidates > 1 << 19 and len(sums) < 1 << 13


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), max_size=8))
def test_sums_in_a_batch_are_those_one_by_one(pairs):
    firsts, seconds = ([CURVE.multiply(pair[side], CURVE.generator) for pair in pairs] for side in (0, 1))
    assert CURVE.add_all(firsts, seconds) == [CURVE.multiply(sum(pair), CURVE.generator) for pair in pairs]


def test_six_wrong_bits_among_sixteen_doubtful_on_a_real_curve(rng):
    truth, doubtful = random_bits(rng), np.arange(8, 248, 15)
    bits = "".join("10"[int(bit)] if index in doubtful[::3] else bit for index, bit in enumerate(truth))
    reading = Reading("test", bits, doubting(bits, doubtful).log_odds, regular=True)
    assert search(reading, challenge_for(int(truth, 2))).scalar == int(truth, 2)


def test_the_search_stays_within_its_bound_and_accepts_no_other_key(rng):
    found = search(doubting(random_bits(rng), range(0, 256, 9)), challenge_for(99), 5000)
    assert found.scalar is None
    assert 4000 < found.candidates <= 5000


@given(st.text("01", max_size=24), st.text("01", max_size=24))
def test_edit_distance_is_levenshteins(first, second):
    row = list(range(len(second) + 1))
    for count, bit in enumerate(first, 1):
        above, row = row, [count]
        for index, other in enumerate(second):
            row.append(min(above[index + 1] + 1, row[-1] + 1, above[index] + (bit != other)))
    assert edit_distance(first, second) == row[-1]


def test_a_score_allows_for_an_extra_first_segment(rng):
    truth = random_bits(rng)
    assert score("0" + truth, truth)[:3] == (256, 256, 1)
    assert score("", truth)[:3] == (0, 256, 256)


@pytest.mark.parametrize("name", ["naf", "naf3", "naf5", "fixed3", "fixed4"])
@given(k=st.integers(1, 1 << 20))
def test_the_digits_of_a_recoding_are_among_those_searched(name, k):
    recoding = RECODINGS[name]
    pattern = "".join("1" if digit else "0" for digit in recoding.digits(k))
    digits = SignedDigits(recoding.width, recoding.fixed)
    found = digits.search(pattern, Challenge(Residues(), 7, 7 * k), 1 << 24)
    assert found.scalar == k
    assert found.candidates == 2 ** digits.entropy(pattern)
