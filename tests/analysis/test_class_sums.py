"""Every way through the class sums' loops, and the machine code that runs them without Numba."""

import os
import subprocess
import sys

import numpy as np
import pytest

from sidelab.analysis.class_sums import ClassSums
from sidelab.analysis.cpa import ClassCpa, peaks


def check(traces, labels, classes):
    """All these traces are exact in few enough bits for the sums to be exact too."""
    sums = ClassSums(classes, traces.shape[1], labels.shape[1]).update(traces, labels)
    centred = traces.astype(np.float64) - traces[0]
    expected = [centred[column == label].sum(axis=0) for column in labels.T for label in range(classes)]
    assert np.array_equal(np.hstack(sums.sums)[:, : traces.shape[1]], expected)
    assert np.allclose(sums.totals.sums, [centred.sum(axis=0), (centred**2).sum(axis=0)], rtol=1e-13, atol=0)
    assert np.array_equal(sums.counts, [np.bincount(column, minlength=classes) for column in labels.T])


@pytest.mark.parametrize("kind", [np.int16, np.uint16])
@pytest.mark.parametrize(("count", "samples", "classes"), [(1, 1, 2), (70_001, 67, 3), (40_000, 3, 4096)])
def test_the_extremes_of_sixteen_bits_do_not_overflow(rng, kind, count, samples, classes):
    traces = rng.choice(np.array([np.iinfo(kind).min, np.iinfo(kind).max], kind), (count, samples))
    traces[1:, 0], traces[1:, -1] = np.iinfo(kind).min, np.iinfo(kind).max
    check(traces, np.column_stack([np.zeros(count, int), rng.integers(classes, size=count)]), classes)


@pytest.mark.parametrize("odd_one", [0, 2.0**-20, 31.999, 32, -32, -32.001, 2.0**22, -(2.0**40)])
@pytest.mark.parametrize("place", [(5000, 1), (8999, 129)])
def test_a_float_that_no_converter_gave_is_summed_as_it_is(rng, odd_one, place):
    traces = (rng.integers(-512, 512, (9000, 140)) / 1024).astype(np.float32)
    traces[:, 130:], traces[place] = np.nan, odd_one
    check(traces[:, :130], rng.integers(3, size=(9000, 2)), 3)


def test_one_variable_of_long_traces(rng):
    check(rng.integers(-9999, 9999, (99, 1100), np.int16)[:, 3:], rng.integers(4, size=(99, 1)), 5)


def test_the_transform_finds_the_peaks_of_the_matrix_product(rng):
    table = rng.random(256)[np.bitwise_xor.outer(np.arange(256), np.arange(256))]
    traces, known = rng.integers(-99, 99, (300, 131), np.int16), rng.integers(256, size=(300, 2))
    sums = ClassCpa(256, 131, 2).update(traces, known)
    product = sums.correlation(table[:, :255], 1)
    assert np.allclose(sums.correlation(table, 1)[:255], product, rtol=0, atol=1e-12)
    for found, expected in zip(sums.peaks(table, 1), peaks(product), strict=True):
        assert np.allclose(found[:255], expected, rtol=0, atol=1e-12)


def test_a_kept_loop_needs_no_numba_and_a_damaged_one_is_compiled_again(tmp_path):
    program = (
        "import sys, numpy; from sidelab.analysis.repeats import fingerprints;"
        "print(fingerprints(numpy.ones((1, 8), 'u1'))[0], 'numba' in sys.modules)"
    )

    def run():
        environment = {**os.environ, "SIDELAB_CACHE": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split()

    first, compiled = run()
    assert compiled == "True" and run() == [first, "False"]
    (kept,) = (tmp_path / "machine-code").iterdir()
    kept.write_bytes(kept.read_bytes()[:-1])
    assert run() == [first, "True"]
