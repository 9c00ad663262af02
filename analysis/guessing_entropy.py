"""An attack's success against the number of traces, over many orderings of the same traces.

An ordering is a random permutation of blocks of neighbouring traces. So a correlation needs each block's sums
only once, and files are read in runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sidelab.analysis.accumulator import inverse_root
from sidelab.analysis.distinguishers.subkeys import cut_rows, rows_at_once
from sidelab.analysis.key_rank import correlation_log_likelihood, estimate_ranks
from sidelab.analysis.models import Predictions, predicted_rows

_BLOCKS, _COUNTS, _RESAMPLES = 96, 12, 400
#: All intervals are of 95%.
_QUANTILES, _DEVIATIONS = (0.025, 0.975), 1.96


class Orderings:
    """Of the first `traces` traces, less a remainder that fills no block. Ordering i has the seed i."""

    def __init__(self, traces: int, count: int) -> None:
        self.size = max(1, traces // _BLOCKS)
        blocks = traces // self.size
        #: Ordering × place: which block stands there.
        self.blocks = np.array([np.random.default_rng(at).permutation(blocks) for at in range(count)])
        fewest = min(blocks, max(2, -(-4 // self.size)))
        #: The traces after which an attack is scored.
        self.counts = np.unique(np.geomspace(fewest, blocks, _COUNTS).round().astype(int)) * self.size

    def rows(self, ordering: int) -> np.ndarray:
        return (self.blocks[ordering, :, None] * self.size + np.arange(self.size)).ravel()

    def correlate(self, values: np.ndarray, predictions: Predictions) -> np.ndarray:
        """Ordering × count × hypothesis: the log-likelihood of the peak correlation with traces × points."""
        total, points = int(self.counts[-1]), values.shape[1]
        values = values[:total] - values[:total].mean(axis=0, dtype=np.float64)
        pivot = predicted_rows(predictions, slice(0, 1)).astype(np.float64)
        # For each block and hypothesis: the products with each point, the sum, and the squares.
        sums = np.zeros((self.blocks.shape[1], points + 2, pivot.size))
        padded = np.column_stack([values, np.ones(total)])
        step = rows_at_once(4 * pivot.size)
        step = step // self.size * self.size or step
        for outer in cut_rows(range(total), max(step, self.size)):
            for rows in cut_rows(range(outer.start, outer.stop), step):
                length, first = min(self.size, rows.stop - rows.start), rows.start // self.size
                predicted = (predicted_rows(predictions, rows) - pivot).reshape(-1, length, pivot.size)
                into = sums[first : first + len(predicted)]
                into[:, :-1] += padded[rows].reshape(-1, length, points + 1).transpose(0, 2, 1) @ predicted
                into[:, -1] += np.einsum("btg,btg->bg", predicted, predicted)
        taken = np.argsort(self.blocks, axis=1)[:, None] < (self.counts // self.size)[:, None]

        def add_up(by_block: np.ndarray) -> np.ndarray:
            flat = taken.reshape(-1, len(by_block)).astype(np.float64) @ by_block.reshape(len(by_block), -1)
            return flat.reshape(taken.shape[:2] + by_block.shape[1:])

        counts, blocks = self.counts[:, None], values.reshape(-1, self.size, points)
        means, predicted = add_up(blocks.sum(axis=1)) / counts, add_up(sums[:, -2])
        scales = inverse_root(add_up(np.square(blocks).sum(axis=1)) - counts * np.square(means))
        peaks = np.zeros(predicted.shape)
        for point in range(points):
            covariance = add_up(sums[:, point]) - means[..., point, None] * predicted
            np.maximum(peaks, np.abs(covariance) * scales[..., point, None], out=peaks)
        peaks *= inverse_root(add_up(sums[:, -1]) - np.square(predicted) / counts)
        # Rounded, so that hypotheses that few traces cannot tell apart tie.
        return correlation_log_likelihood(peaks.round(9), 1) * counts


@dataclass(frozen=True)
class SuccessCurves:
    """Each curve has three rows: the estimate, and the ends of its interval. Ranks count from 1."""

    traces: np.ndarray
    orderings: int
    #: Which samples the attack was given.
    samples: str
    #: The median of log₂ of the key's rank, and what 95% of the orderings lie between.
    rank_log2: np.ndarray
    #: log₂ of the mean rank, with a bootstrap interval.
    guessing_entropy_log2: np.ndarray
    #: The share of orderings in which the key ranks first, with Wilson's interval.
    success_rate: np.ndarray
    #: Subkey × count: the mean rank of the right hypothesis.
    subkey_guessing_entropy: np.ndarray

    @classmethod
    def of(
        cls, likelihoods: Sequence[np.ndarray], right: Sequence[int], traces: np.ndarray, samples: str
    ) -> Self:
        """`likelihoods` has for each subkey an array of orderings × counts × hypotheses."""
        pairs = zip(likelihoods, right, strict=True)
        places = np.array([(each >= each[..., hypothesis, None]).sum(axis=-1) for each, hypothesis in pairs])
        first, ranks = (places == 1).all(axis=0), np.ones(places.shape[1:])
        ranks[~first] = np.maximum(2, estimate_ranks([each[~first] for each in likelihoods], right))
        count, share = len(ranks), first.mean(axis=0)
        resampled = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES) / count
        entropy = np.log2([ranks.mean(axis=0), *np.quantile(resampled @ ranks, _QUANTILES, axis=0)])
        pull = _DEVIATIONS**2 / count
        reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        rate = np.array([share, *((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))])
        spread = np.quantile(np.log2(ranks), (0.5, *_QUANTILES), axis=0)
        return cls(traces, count, samples, spread, entropy.clip(0), rate.clip(0, 1), places.mean(axis=1))
