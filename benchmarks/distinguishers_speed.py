"""The distinguishers beside SCALib, scared and lascar: CPU seconds on one core with AVX2 alone.

    pip install scalib scared matplotlib progressbar2 psutil    # in an environment of their own
    pip install --no-deps lascar                                # it would bring Keras
    python benchmarks/distinguishers_speed.py [PART OF A CASE'S NAME]

Each job goes from traces in memory to the scores of one key byte. The answers are compared.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache
from types import SimpleNamespace

os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "SCALIB_NUM_THREADS"], "1"))
os.environ.update(NUMBA_NUM_THREADS="1", NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="")
os.environ.update(OPENBLAS_CORETYPE="Haswell", NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR")


import numpy as np
import scared
from lascar.engine.lra_engine import LraEngine
from scalib.metrics import MTtest

from sidelab.analysis.bivariate import BivariateTTest
from sidelab.analysis.class_sums import ClassSums
from sidelab.analysis.information import Histograms
from sidelab.analysis.models import Lookup, hamming_weight
from sidelab.analysis.regression import ClassRegression
from sidelab.analysis.second_order import Block, track_peaks
from sidelab.analysis.ttest import TTest
from sidelab.targets.attacks.aes import SBOX

Job = Callable[[], np.ndarray]
VALUES = SBOX[np.bitwise_xor.outer(np.arange(256), np.arange(256))]
WEIGHTS = hamming_weight(VALUES)
BATCH = 1024


def make_traces(count: int, samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Each byte occurs equally often: only then does lascar's regression, on class means, equal ours."""
    rng = np.random.default_rng(1)
    return rng.integers(-128, 128, (count, samples), np.int16), rng.permutation(count).astype(np.uint8)


def second_order(traces: np.ndarray, texts: np.ndarray) -> tuple[Job, Job]:
    def ours() -> np.ndarray:
        block, peaks = (
            Block.of(np.arange(traces.shape[1]), traces),
            track_peaks(Lookup(texts, WEIGHTS), len(texts)),
        )
        peaks.include(block, block, block.sum_squared_products(block))
        return np.sqrt(peaks.squared_correlations)

    def theirs() -> np.ndarray:
        product, sums = (
            scared.preprocesses.high_order.CenteredProduct(mean=traces.mean(axis=0)),
            scared.CPADistinguisher(),
        )
        for top in range(0, len(traces), BATCH):
            sums.update(product(traces[top : top + BATCH]), WEIGHTS[texts[top : top + BATCH]])
        return np.abs(sums.compute()).max(axis=1)

    return ours, theirs


def bivariate(traces: np.ndarray, texts: np.ndarray) -> tuple[Job, Job]:
    groups, pairs = (texts & 1).astype(np.uint16), np.triu_indices(traces.shape[1])

    def ours() -> np.ndarray:
        first = TTest(traces.shape[1]).update(traces, groups)
        means, scales = (
            np.array([first.zeros.mean(), first.ones.mean()]),
            (first.zeros.squares() / len(traces)) ** -0.5,
        )
        return BivariateTTest(means, scales).update(traces, groups).statistic()[pairs]

    def theirs() -> np.ndarray:
        sums = MTtest(2, np.array(pairs, np.uint32))
        sums.fit_u(traces, groups)
        return sums.get_ttest()

    return ours, theirs


@cache
def lascar_engine() -> LraEngine:
    """Its tables take seconds, which are not counted."""
    return LraEngine("lra", lambda value: value[0], 256, lambda known, key: VALUES[known, key], range(256))


def regression(traces: np.ndarray, texts: np.ndarray) -> tuple[Job, Job]:
    engine, means = lascar_engine(), np.array([traces[texts == value].mean(axis=0) for value in range(256)])
    between = means.var(axis=0) / traces.var(axis=0)
    engine._session = SimpleNamespace(leakage_shape=traces.shape[1:])
    engine._initialize()

    def ours() -> np.ndarray:
        return ClassRegression(VALUES, 8).explained(ClassSums(256, traces.shape[1]).update(traces, texts))

    def theirs() -> np.ndarray:
        # Initializing again would compile again.
        engine._acc_x_by_partition[:], engine._partition_count[:] = 0, 0
        for top in range(0, len(traces), 4 * BATCH):
            rows = slice(top, top + 4 * BATCH)
            engine._update(SimpleNamespace(values=texts[rows, None], leakages=traces[rows]))
        # It scores what the fit leaves of the class means.
        return between - (1 - engine._finalize()) * len(traces) / 256

    return ours, theirs


def information(traces: np.ndarray, texts: np.ndarray) -> tuple[Job, Job]:
    edges = np.linspace(-128.5, 127.5, 9)

    def ours() -> np.ndarray:
        inner = np.repeat(edges[1:-1, None], traces.shape[1], axis=1)
        return Histograms(inner, 256).update(traces, texts).information(WEIGHTS)

    def theirs() -> np.ndarray:
        sums = scared.MIADistinguisher(bin_edges=edges, partitions=range(9))
        sums.update(traces, WEIGHTS[texts])
        return sums.compute()

    return ours, theirs


CASES = [
    ("second-order CPA", "scared", second_order, [(5120, 192), (51_200, 64)]),
    ("bivariate t-test", "SCALib", bivariate, [(10_240, 512), (102_400, 128)]),
    ("regression", "lascar", regression, [(5120, 4000), (51_200, 2000)]),
    ("mutual information", "scared", information, [(5120, 1000), (51_200, 128)]),
]


def timed(job: Job) -> tuple[float, np.ndarray]:
    """The faster of two runs, as the first may compile."""
    seconds = []
    for _ in range(2):
        start, answer = time.process_time(), job()
        seconds.append(time.process_time() - start)
    return min(seconds), answer


def rows(wanted: str) -> Iterator[str]:
    for name, peer, make_jobs, shapes in CASES:
        for count, samples in shapes if wanted in name else ():
            (ours, answer), (theirs, other) = map(timed, make_jobs(*make_traces(count, samples)))
            error = np.abs(answer - other).max() / np.abs(other).max()
            times = f"{ours:.3f} | {peer} {theirs:.2f} | {theirs / ours:.1f}"
            yield f"| {name} | {count:,} × {samples:,} | {times} | {error:.0e} |"


if __name__ == "__main__":
    print(
        "| Job | Traces × samples | sidelab, s | Peer, s | Ratio | Largest difference |\n" + "|---" * 6 + "|"
    )
    for row in rows("".join(sys.argv[1:])):
        print(row, flush=True)
