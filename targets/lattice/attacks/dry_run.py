"""How much each cycle near a product tells of it, from a simulation with keys of the attacker's own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from sidelab.analysis.regression import fit_steady_weights
from sidelab.analysis.single_sample import centre_groups
from sidelab.targets.attacks.timing import noiseless_traces
from sidelab.targets.fields import Values
from sidelab.targets.lattice.attacks.product_leaks import OPERATION, PHASE, WEIGHT, ProductLeaks, Step
from sidelab.targets.predictions import hamming_weight

#: Where a value may leak, counted from the cycle in which it is ready.
SPAN = range(-8, 7)
_STEPS, _TRACES = 48, 512


def cycles_near(ready: Sequence[int]) -> np.ndarray:
    return np.unique(np.add.outer(ready, SPAN))


class DryRun:
    """All weights are for `cycles_near`. With `sparse`, half of the ciphertexts' factors are zero."""

    def __init__(self, device: ProductLeaks, sparse: bool) -> None:
        self.device, self.target, self.sparse = device, device.target, sparse

    @cached_property
    def mean(self) -> np.ndarray:
        return self._with_one_key.mean(axis=0)

    @cached_property
    def weights(self) -> dict[tuple[int, int, str], np.ndarray]:
        """By polynomial, part and model."""
        traces, guesses = self._with_one_key, self.device.guesses(self._keys)
        fits = defaultdict(list)
        for step in self._steps():
            for name, (table, ready) in self.device.models(step, self._factors, guesses).items():
                rows = np.flatnonzero(table.known)
                predicted = table.of(rows, guesses[step.polynomial, step.point, :, None])
                centred = predicted - predicted.mean(axis=1, keepdims=True)
                fits[step.polynomial, step.part, name].append(
                    centred @ traces[np.ix_(rows, cycles_near(ready))]
                )
        return {
            key: fit_steady_weights(np.array(each), key[1], self.device.ridge) for key, each in fits.items()
        }

    @cached_property
    def share_weights(self) -> dict[tuple[int, int], np.ndarray]:
        """By polynomial and part, for the weight of a share's sum. A fresh uniform key plays the share.

        A product of two samples has no use for their mean, so all that varies in one trace is noise.
        """
        target, ring, rng = self.target, self.device.ring, np.random.default_rng(1)
        vectors = rng.integers(ring.q, size=(_TRACES, target.rank, ring.n))
        traces = self._simulate([target.secret_key(each, self._keys[target.public_name]) for each in vectors])
        shares = target.reordered(vectors).reshape(_TRACES, target.rank, ring.points, ring.parts)
        sums, guesses = np.cumsum(shares.transpose(3, 1, 2, 0) * self._factors, axis=1) % ring.q, shares[0]
        columns = defaultdict(list)
        for step in self._steps():
            _, ready = self.device.models(step, self._factors, guesses)[WEIGHT]
            groups = hamming_weight(self._factors[step.polynomial, step.point])
            value = hamming_weight(sums[step.part, step.polynomial, step.point])
            both = np.column_stack([value, traces[:, cycles_near(ready)]])
            columns[step.polynomial, step.part].append(
                np.apply_along_axis(centre_groups, 0, both, groups)[groups > 0]
            )
        stacked = {key: np.vstack(each) for key, each in columns.items()}
        return {key: np.linalg.lstsq(each[:, 1:], each[:, 0], rcond=1e-6)[0] for key, each in stacked.items()}

    def _steps(self) -> Iterator[Step]:
        for polynomial, part in np.ndindex(self.target.rank, self.device.ring.parts):
            steps = [step for step in self.device.steps if (step.polynomial, step.part) == (polynomial, part)]
            yield from steps[:_STEPS]

    @cached_property
    def _keys(self) -> Values:
        return self.target.draw_keys(np.random.default_rng(0), {})

    @cached_property
    def _ciphertexts(self) -> list[bytes]:
        draw = self.device.ciphertext if self.sparse else self.target.probing_ciphertext
        return [draw(rng) for rng in np.random.default_rng(0).spawn(_TRACES)]

    @cached_property
    def _factors(self) -> np.ndarray:
        return self.device.factors(self._ciphertexts)

    @cached_property
    def _with_one_key(self) -> np.ndarray:
        return self._simulate([self._keys] * _TRACES)

    def _simulate(self, keys: Sequence[Values]) -> np.ndarray:
        name = self.target.ciphertext_name
        inputs = [{**key, name: each} for key, each in zip(keys, self._ciphertexts, strict=True)]
        return noiseless_traces(self.target, OPERATION, PHASE, inputs)
