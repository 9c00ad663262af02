"""The chosen-ciphertext SPA on ML-KEM's message decoding."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sidelab.analysis.key_correction import CHECKED, Smallness
from sidelab.analysis.templates import TemplateBuilder
from sidelab.targets.attacks.timing import commits_in_phase
from sidelab.targets.fields import Values
from sidelab.targets.lattice import codec, transform
from sidelab.targets.lattice.attacks import chosen
from sidelab.targets.lattice.mlkem_scheme import RING, SEED_BYTES, N, Q, matrix
from sidelab.targets.simple_attacks import Readout, SimpleAttack

if TYPE_CHECKING:
    from sidelab.targets.lattice.mlkem import MlKemTarget

_LEVEL_BITS = 4
_LEVELS = chosen.levels(_LEVEL_BITS)
#: Query × coefficient: the level of v. Each coefficient meets each level twice, in an order of its own,
#: so that what its neighbours leak evens out.
_ORDER = np.random.default_rng(0).permuted(np.tile(np.arange(2 << _LEVEL_BITS)[:, None] // 2, N), axis=0)


class DecodingAttack(SimpleAttack):
    """As v goes through its levels, a message bit turns on and off at levels that spell a coefficient.

    A bit itself flips too few nets to be seen, but the value from which it is decoded flips many. The same
    queries with u = 0 decode v alone, and so show how a turn of the decoding loop looks at each level.
    """

    name = "message-decoding"
    summary = "chosen ciphertexts make the decoded message spell the secret vector"
    operation = "decaps"
    window = "decoding#1"
    max_repeats = 256

    def __init__(self, target: "MlKemTarget") -> None:
        self.target, self.scheme = target, target.scheme
        self.values = chosen.small_values(self.scheme)

    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        return self.target.draw_keys(rng, given)

    def queries(self, rng: np.random.Generator, known: Values) -> Sequence[Values]:
        aims = [*((polynomial, chosen.U) for polynomial in range(self.scheme.rank)), (0, 0)]
        return [
            {"c": chosen.aimed(self.scheme, polynomial, v, u)}
            for polynomial, u in aims
            for v in _LEVELS[_ORDER]
        ]

    def read(self, traces: np.ndarray, known: Values, split: object) -> Readout:
        turns = np.nan_to_num(traces[:, np.minimum(self._turns, traces.shape[1] - 1)])
        # What does not depend on the data, such as the loop's counters, is in the mean over all queries.
        *aimed, calibrating = (turns - turns.mean(axis=0)).reshape(-1, len(_ORDER), *turns.shape[1:])
        # One set for the first coefficient of a pair, and one for the second.
        observed = calibrating.reshape(-1, turns.shape[-1])
        templates = [
            TemplateBuilder(len(_LEVELS), turns.shape[-1]).update(observed, each).templates(len(_LEVELS))
            for each in _ORDER.reshape(-1, 2).T
        ]
        v = _LEVELS[_ORDER, None]
        levels, patterns = chosen.decoded(v, self.values, _LEVEL_BITS), chosen.decoded(v, self.values)
        log_odds, fits = [], list[np.ndarray]()
        for of_polynomial in aimed:
            halves = [each.log_likelihoods(of_polynomial.reshape(observed.shape)) for each in templates]
            by_level = np.stack(halves, axis=1).reshape(len(_ORDER), N, -1)
            scores = np.take_along_axis(by_level, levels, axis=-1).sum(axis=0)
            likelihoods = np.exp(scores - scores.max(axis=-1, keepdims=True))
            ones, zeros = (
                np.log((bits * likelihoods).sum(axis=-1) + 1e-30) for bits in (patterns, 1 - patterns)
            )
            log_odds.append(ones - zeros)
            fits.extend(chosen.spell(ones - zeros, patterns))
        best, (second, first) = self.values[np.argmax(fits, axis=1)], np.sort(fits)[:, -2:].T
        small, tried = self._small_noise(known["ek"]).complete(best, first - second)
        small = best if small is None else small
        key = self.target.secret_key(transform.forward(RING, small.reshape(-1, N)), known["ek"])
        return Readout(np.ravel(log_odds), key, 1 + tried)

    def _small_noise(self, ek: bytes) -> Smallness:
        """The first coefficients of t - A s."""
        row = transform.inverse(RING, matrix(ek[-SEED_BYTES:], self.scheme.rank)[0])
        shifts = np.arange(CHECKED) - np.arange(N)[:, None]
        effects = row[:, shifts] * np.where(shifts < 0, 1, -1)
        offset = transform.inverse(RING, self.scheme.vector(ek)[0])[:CHECKED]
        return Smallness(effects.reshape(-1, CHECKED), offset, Q, self.scheme.eta1)

    def verify(self, secret: Values, known: Values) -> bool:
        return self.target.is_secret_of(secret, known["ek"])

    def true_bits(self, victim: Values, queries: Sequence[Values]) -> np.ndarray:
        secret = self.scheme.vector(victim["dk"])
        messages = (self.scheme.decrypt(secret, query["c"]) for query in queries[: -len(_ORDER)])
        return codec.unpack(b"".join(messages), 1)

    def independent_bits(self, readout: Readout, victim: Values) -> tuple[np.ndarray, np.ndarray]:
        """Which coefficients are positive. Nine message bits in ten can be guessed from v."""
        assert readout.secret
        read, true = (
            transform.centred(transform.inverse(RING, self.scheme.vector(keys["dk"])), Q).ravel() > 0
            for keys in (readout.secret, victim)
        )
        return read, true

    @cached_property
    def _turns(self) -> np.ndarray:
        """The cycles of each turn of the loop. Each keeps its distance from the next instruction to retire,
        so that a turn with a cache miss lines up with the others."""
        cycles, addresses = commits_in_phase(self.target, self.operation, "decoding", "retired")
        instructions, counts = np.unique(addresses, return_counts=True)
        retired = cycles[np.isin(addresses, instructions[counts == N // 2])].reshape(N // 2, -1)
        before, typical = retired[2, -1], retired[3]
        offsets = np.arange(before + 1, typical[-1] + 1)
        following = np.searchsorted(typical, offsets)
        return retired[:, following] - (typical[following] - offsets)
