"""The t-test on traces of unequal length, and the doubt about an excess of samples near its threshold."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import ttest_ind

from sidelab.analysis.excess import find_excess
from sidelab.analysis.ragged import RaggedHalves
from sidelab.analysis.ttest import Halves, assess, threshold


def summed(traces, lengths, cells, order, batch=150):
    padded, total = np.where(np.arange(traces.shape[1]) < lengths[:, None], traces, 0).astype(np.int16), None
    for first in range(0, len(traces), batch):
        rows = slice(first, first + batch)
        blocks = [
            RaggedHalves.of_block(part, cells[rows], order) for part in np.array_split(padded[rows], 3, 1)
        ]
        more = RaggedHalves.joined(blocks, lengths[rows], cells[rows], order)
        total = total.merge(more) if total else more
    return total


@pytest.mark.parametrize("offset", [0, 20_000])
def test_each_sample_is_tested_on_the_traces_that_have_it(rng, offset):
    traces, cells = rng.integers(-2, 3, (1000, 30)) + offset, rng.integers(4, size=1000)
    lengths = np.sort(rng.integers(0, 29, 1000))
    lengths[-1] = 30
    sums = summed(traces, lengths, cells, 3)
    assessments = sums.assess(3, 90)
    assert 20 < sums.testable < sums.samples == 30
    for sample, t in enumerate(assessments[0].t):
        has = lengths > sample
        fixed, random = (traces[has & (cells & 1 == group), sample] for group in (0, 1))
        scale = assessments[0].threshold / threshold(90, min(len(fixed), len(random)))
        assert t == pytest.approx(scale * ttest_ind(fixed, random, equal_var=False).statistic, abs=1e-9)
        halves = Halves(1, 3).update(traces[has, sample : sample + 1], cells[has])
        third = assess((halves.even, halves.odd), 3, 90)
        assert assessments[2].t[sample] * third.threshold == pytest.approx(
            third.t[0] * assessments[2].threshold
        )


def test_a_late_leak_is_found_and_padding_is_none(rng):
    traces, cells = rng.integers(100, 110, (2000, 12)), rng.integers(4, size=2000)
    traces[cells & 1 == 0, 10] += 4
    lengths = np.where(rng.random(2000) < np.where(cells & 1, 0.2, 0.7), 2, 12)
    assert summed(traces, lengths, cells, 1).assess(1, 12)[0].confirmed.tolist() == [10]


def test_many_peaks_near_the_threshold_are_an_excess_and_correlated_noise_is_not(rng):
    noise = lfilter([np.sqrt(1 - 0.97**2)], [1, -0.97], rng.normal(size=(200, 20_000)))
    assert sum(bool(find_excess(t, 10_000)) for t in noise) <= 1
    t = rng.normal(size=150_000)
    t[5000:5040] = 4.9
    assert not find_excess(t, 512)
    t[::12_000] = 4.9
    assert find_excess(t, 512).peaks >= 13
