"""The chosen-ciphertext SPA on ML-KEM's message decoding."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sidelab.targets.fields import Values
from sidelab.targets.lattice import chosen, codec, transform
from sidelab.targets.lattice.mlkem_scheme import RING, N, Q
from sidelab.targets.lattice.schedule import commits_in_decaps
from sidelab.targets.simple_attacks import Readout, SimpleAttack, Splitter

if TYPE_CHECKING:
    from sidelab.targets.lattice.mlkem import MlKemTarget

_PAIRS = N // 2
_LEVEL_BITS = 4
#: What the calibrating queries decode: with u = 0, it is v. Fixed, so that `read` knows it too.
_KNOWN_LEVELS = np.random.default_rng(0).integers(1 << _LEVEL_BITS, size=(6, N))
_REFINEMENTS = 8


class DecodingAttack(SimpleAttack):
    """Three ciphertexts spell each polynomial of the secret, and six more show what decoding looks like.

    A bit itself flips too few nets to be seen, but the value from which it is decoded flips many. So each
    turn of the decoding loop is matched with the mean turn for every pair of values that it can hold.
    """

    name = "message-decoding"
    summary = "chosen ciphertexts make the decoded message spell the secret vector"
    operation = "decaps"
    window = "decoding#1"
    max_repeats = 4096

    def __init__(self, target: "MlKemTarget") -> None:
        self.target, self.scheme = target, target.scheme
        self.values = chosen.small_values(self.scheme)

    @cached_property
    def spelling(self) -> np.ndarray:
        return chosen.spelling_queries(self.scheme)

    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        return self.target.draw_keys(rng, given)

    def queries(self, rng: np.random.Generator, known: Values) -> Sequence[Values]:
        scheme = self.scheme
        spelling = [(polynomial, u, v) for polynomial in range(scheme.rank) for u, v in self.spelling]
        calibrating = [(0, 0, v) for v in chosen.levels(_LEVEL_BITS)[_KNOWN_LEVELS]]
        return [{"c": chosen.aimed(scheme, *query)} for query in spelling + calibrating]

    def read(self, traces: np.ndarray, known: Values, split: Splitter) -> Readout:
        u, v = self.spelling.T[:, :, None]
        turns = traces[:, np.minimum(self._turns, traces.shape[1] - 1)]
        posterior = _classify(np.nan_to_num(turns), codec.compress(v - u * self.values, _LEVEL_BITS, Q))
        patterns = chosen.decoded(u, v, self.values)
        ones, zeros = (np.log(bits @ posterior + 1e-30) for bits in (patterns, 1 - patterns))
        secret = transform.forward(RING, self.values[chosen.spell(ones - zeros, patterns)])
        return Readout((ones - zeros).ravel(), self.target.secret_key(secret, known["ek"]))

    def verify(self, secret: Values, known: Values) -> bool:
        return self.target.is_secret_of(secret, known["ek"])

    def true_bits(self, victim: Values, queries: Sequence[Values]) -> np.ndarray:
        secret = self.scheme.vector(victim["dk"])
        messages = (self.scheme.decrypt(secret, query["c"]) for query in queries[: -len(_KNOWN_LEVELS)])
        return codec.unpack(b"".join(messages), 1)

    @cached_property
    def _turns(self) -> np.ndarray:
        """The cycles of each turn of the loop, counted back from the branch that ends it."""
        cycles, addresses = commits_in_decaps(self.target, "decoding", "retired")
        instructions, counts = np.unique(addresses, return_counts=True)
        ends = cycles[addresses == instructions[counts == _PAIRS].max()]
        return ends[:, None] - np.arange(int(np.median(np.diff(ends))))


def _classify(turns: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Probabilities (polynomial × value × coefficient), from turns (query × pair × cycle).

    `levels` (spelling query × value) gives the nearest calibrated level of what is decoded. The means
    start from those of the calibration, and are then fitted to the spelling queries' own turns.
    """
    calibrating, cycles = turns[-len(_KNOWN_LEVELS) :], turns.shape[-1]
    spelling = turns[: -len(_KNOWN_LEVELS)].reshape(-1, len(levels), _PAIRS, cycles)
    values = levels.shape[1]
    # Rows of indicators: the class of a pair's first coefficient, then of its second.
    known = np.eye(1 << _LEVEL_BITS)[_KNOWN_LEVELS].reshape(-1, 2 << _LEVEL_BITS)
    pairs = np.stack(np.divmod(np.arange(values**2), values), axis=1)
    candidates = np.eye(values)[pairs].reshape(len(pairs), -1)

    # What does not depend on the data, such as the loop's counters.
    baseline = turns.mean(axis=0) - turns.mean(axis=(0, 1))
    effects, residuals = _fit(known, (calibrating - baseline).reshape(-1, cycles))
    means = np.eye(1 << _LEVEL_BITS)[levels[:, pairs]].reshape(len(levels), len(pairs), -1) @ effects
    for _ in range(_REFINEMENTS):
        observed = (spelling - baseline).swapaxes(0, 1).reshape(len(levels), -1, cycles)
        covariance = np.cov(residuals.T)
        weighted = means @ np.linalg.inv(covariance + np.eye(cycles) * (1e-4 * covariance.trace() + 1e-12))
        scores = (observed @ weighted.swapaxes(1, 2) - (weighted * means).sum(axis=-1)[:, None] / 2).sum(
            axis=0
        )
        likelihoods = np.exp(scores - scores.max(axis=1, keepdims=True))
        indicators = likelihoods / likelihoods.sum(axis=1, keepdims=True) @ candidates
        fits = [_fit(indicators, each) for each in observed]
        means = np.array([candidates @ effects for effects, _ in fits])
        residuals = np.concatenate([residuals for _, residuals in fits])
        baseline = baseline + residuals.reshape(-1, _PAIRS, cycles).mean(axis=0)
    return indicators.reshape(-1, N, values).swapaxes(1, 2)


def _fit(indicators: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What each class adds to a turn, and what that leaves unexplained."""
    effects = np.linalg.solve(
        indicators.T @ indicators + 1e-3 * np.eye(indicators.shape[1]), indicators.T @ observed
    )
    return effects, observed - indicators @ effects
