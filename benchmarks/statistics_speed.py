"""The accumulators beside SCALib and scared: CPU seconds on one core, from traces in memory to the result.

    pip install scalib scared    # in an environment of their own: they are AGPL and LGPL
    python benchmarks/statistics_speed.py [PATTERN FOR THE CASES' NAMES]

Each contender's answer is compared with ours, so that all are known to do the same job. SCALib is built for
AVX2, so all others are held to that too.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator

os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "SCALIB_NUM_THREADS"], "1"))
os.environ.update(
    NUMBA_CPU_NAME="haswell",
    NUMBA_CPU_FEATURES="+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt,+f16c,+movbe",
    OPENBLAS_CORETYPE="Haswell",
    NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR",
)

import numpy as np
import scared
from scalib.attacks import Cpa as ScalibCpa
from scalib.metrics import SNR, Ttest

from sidelab.analysis.cpa import ClassCpa, Cpa
from sidelab.analysis.snr import Snr
from sidelab.analysis.ttest import TTest
from sidelab.targets.attacks.aes import SBOX
from sidelab.targets.predictions import Product, hamming_weight

Job = Callable[[], np.ndarray]
Case = tuple[str, Job, str, Job]

SHAPES = [
    (50_000, 5_000, "int16"),
    (500, 500_000, "int16"),
    (2_000_000, 50, "int16"),
    (50_000, 5_000, "float32"),
    # Floats that are no multiples of a power of two, as after a filter. SCALib gets them rounded.
    (50_000, 5_000, "float32, filtered"),
]
WEIGHTS = hamming_weight(SBOX).astype(np.float64)
TABLE = WEIGHTS[np.bitwise_xor.outer(np.arange(256), np.arange(256))]


def cases(traces: np.ndarray, rng: np.random.Generator) -> Iterator[Case]:
    count, samples = traces.shape
    # Sixteen bytes' sums of very long traces would not fit in memory, for anybody.
    width = 16 if samples <= 5_000 else 1
    texts = rng.integers(256, size=(count, width), dtype=np.uint16)
    first, groups = texts[:, :1].copy(), texts[:, 0] & 1

    def as_integers() -> np.ndarray:
        """SCALib takes nothing but int16, so its users convert."""
        return traces.astype(np.int16, copy=False)

    def our_cpa() -> np.ndarray:
        sums = ClassCpa(256, samples, width).update(traces, texts)
        return [sums.correlation(TABLE, byte) for byte in range(width)].pop()

    models = np.tile(WEIGHTS[None, :, None], (width, 1, samples))

    def scalib_cpa() -> np.ndarray:
        sums = ScalibCpa(256, ScalibCpa.Xor)
        sums.fit_u(as_integers(), texts)
        return sums.get_correlation(models)[-1]

    def scalib_t(order: int) -> np.ndarray:
        sums = Ttest(order)
        sums.fit_u(as_integers(), groups)
        return sums.get_ttest()[-1]

    def scalib_snr(labels: np.ndarray) -> np.ndarray:
        sums = SNR(256)
        sums.fit_u(as_integers(), labels)
        return sums.get_snr()

    yield f"CPA, {width} × 256 guesses", our_cpa, "SCALib", scalib_cpa
    for order in 1, 3:
        yield (
            f"t-test, order {order}",
            lambda order=order: TTest(samples, order).update(traces, groups).statistic(order),
            "SCALib",
            lambda order=order: scalib_t(order),
        )
    for labels in (texts, first)[width == 1 :]:
        yield (
            f"SNR, {labels.shape[1]} × 256 classes",
            lambda labels=labels: Snr(256, samples, labels.shape[1]).update(traces, labels).ratio(),
            "SCALib",
            lambda labels=labels: scalib_snr(labels),
        )
    if (count, samples, traces.dtype.name) == SHAPES[0]:
        yield from product_cases(traces, rng)


def product_cases(traces: np.ndarray, rng: np.random.Generator) -> Iterator[Case]:
    known = rng.integers(3329, size=len(traces))
    table = Product(np.arange(3329), 3329)(slice(None))

    def in_batches(sums: Cpa | scared.CPADistinguisher, samples: slice) -> None:
        for top in range(0, len(traces), 2500):
            sums.update(traces[top : top + 2500, samples], table[known[top : top + 2500]])

    def scared_cpa(samples: slice) -> np.ndarray:
        in_batches(sums := scared.CPADistinguisher(), samples)
        return sums.compute()

    def ours_on_a_few_samples() -> np.ndarray:
        in_batches(sums := Cpa(3329, 8), slice(8))
        return sums.correlation()

    def ours() -> np.ndarray:
        return ClassCpa(3329, traces.shape[1]).update(traces, known).correlation(table)

    yield "CPA, 3,329 guesses", ours, "scared", lambda: scared_cpa(slice(None))
    yield (
        "CPA, 3,329 guesses, 8 samples, no table",
        ours_on_a_few_samples,
        "scared",
        lambda: scared_cpa(slice(8)),
    )


def timed(job: Job) -> tuple[float, np.ndarray]:
    """The best of up to five runs. The first one compiles."""
    times: list[float] = []
    while len(times) < 5 and sum(times[1:]) < 1 and sum(times) < 8:
        result = None  # its memory serves the next run
        start = time.process_time()
        result = job()
        times.append(time.process_time() - start)
    return min(times), result


def main(wanted: str = "") -> None:
    rng = np.random.default_rng(0)
    # The guess 0 predicts a constant, by whose variance scared divides.
    np.seterr(invalid="ignore")
    print("| Traces | Statistic | sidelab | Other | Ratio | Agreement |\n|---|---|---|---|---|---|")
    for count, samples, dtype in SHAPES:
        traces = rng.integers(-2048, 2048, (count, samples), np.int16)
        traces = traces.astype(dtype.partition(",")[0], copy=False)
        if "filtered" in dtype:
            traces *= 0.9
        for name, ours, other_name, other in cases(traces, rng):
            label = f"{count:,} × {samples:,} {dtype} | {name}"
            if re.search(wanted, label):
                (our_time, our_result), (other_time, other_result) = timed(ours), timed(other)
                agreement = np.corrcoef(*(np.atleast_2d(each)[-1] for each in (our_result, other_result)))[
                    0, 1
                ]
                times = f"{our_time:.3f} s | {other_name} {other_time:.3f} s | {other_time / our_time:.1f}"
                print(f"| {label} | {times} | {agreement:.4f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
