"""Leakage models, and what they predict: traces × key hypotheses, in forms that need not be held whole."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

#: Traces × hypotheses, or a function that gives some of its rows. `Lookup` and `Product` are such.
Predictions = np.ndarray | Callable[[slice], np.ndarray]
#: Takes public values (traces × elements, by name), the key hypotheses as a column, and the index of a
#: subkey. Gives hypotheses × traces.
ModelFunction = Callable[[Mapping[str, np.ndarray], np.ndarray, int], np.ndarray]

_BYTE_WEIGHTS = np.array([value.bit_count() for value in range(256)], np.uint8)


def hamming_weight(values: np.ndarray) -> np.ndarray:
    """The bits that are set in each element. Negative ones count in the width of their type."""
    values = np.ascontiguousarray(values)
    return _BYTE_WEIGHTS[values[..., None].view(np.uint8)].sum(axis=-1, dtype=np.uint8)


@cache
def shared_weights(modulus: int) -> np.ndarray:
    """For each value, the covariance of the Hamming weights of its two arithmetic shares, scaled to bytes."""
    weights = hamming_weight(np.arange(modulus))
    covariances = np.fft.irfft(np.fft.rfft(weights - weights.mean()) ** 2, modulus)
    return np.interp(covariances, [covariances.min(), covariances.max()], [0, 255]).round().astype(np.uint8)


@dataclass(frozen=True)
class HammingWeight:
    """The leakage model of an intermediate value on a bus: its bits that are set."""

    value: ModelFunction

    def __call__(self, data: Mapping[str, np.ndarray], guess: np.ndarray, index: int) -> np.ndarray:
        return hamming_weight(self.value(data, guess, index))


@dataclass(frozen=True)
class HammingDistance:
    """The leakage model of a register: the bits that flip when one intermediate value overwrites another."""

    before: ModelFunction
    after: ModelFunction

    def __call__(self, data: Mapping[str, np.ndarray], guess: np.ndarray, index: int) -> np.ndarray:
        return hamming_weight(self.before(data, guess, index) ^ self.after(data, guess, index))


def predicted_rows(predictions: Predictions, rows: slice) -> np.ndarray:
    return predictions(rows) if callable(predictions) else predictions[rows]


@dataclass(frozen=True)
class Lookup:
    """table[known[trace], hypothesis]. Traces of one known value are summed first, which is much faster."""

    known: np.ndarray
    #: A `Product` with one entry for each class is worked out only when it is needed.
    table: "np.ndarray | Product"

    def __call__(self, rows: slice) -> np.ndarray:
        return self.table(self.known[rows]) if callable(self.table) else self.table[self.known[rows]]


@dataclass(frozen=True)
class Product:
    """The bits that flip when (hypothesis × known + addend) mod `modulus` overwrites `previous`.

    `known`, `addend` and `previous` hold one integer a trace. Hypotheses run over 0 .. modulus - 1, at
    most 65,535. A constant factor, such as Montgomery's, goes into `known`.
    """

    known: np.ndarray
    modulus: int
    addend: np.ndarray | int = 0
    previous: np.ndarray | int = 0
    #: False: hypothesis × known + addend as it leaves a multiplier, in 32 bits of two's complement.
    reduced: bool = True
    #: A byte for each residue, which is predicted instead of the bits that flip.
    model: np.ndarray | None = None

    def __post_init__(self) -> None:
        if not 1 < self.modulus <= 1 << 16:
            raise ValueError(f"the modulus of a Product must be in 2..65536, not {self.modulus}")
        if self.model is not None and not (self.reduced and self.model.shape == (self.modulus,)):
            raise ValueError("the model of a Product takes a reduced one, and has a byte for each residue")

    @property
    def by_residue(self) -> np.ndarray | None:
        """The prediction for each residue, if that depends on hypothesis × known alone."""
        if not self.reduced or np.any(self.addend) or np.any(self.previous):
            return None
        return hamming_weight(np.arange(self.modulus)) if self.model is None else self.model

    def of(self, rows: slice | np.ndarray, hypotheses: np.ndarray | int) -> np.ndarray:
        """What one hypothesis for each of the rows predicts."""
        known, addend, previous = self._operands(rows)
        values = known * hypotheses + addend
        values = values % self.modulus if self.reduced else values
        return (
            hamming_weight((values ^ previous).astype(np.uint32))
            if self.model is None
            else self.model[values]
        )

    def _operands(self, rows: slice | np.ndarray) -> list[np.ndarray]:
        operands = self.known, self.addend, self.previous
        return [np.broadcast_to(values, len(self.known))[rows].astype(np.int64) for values in operands]

    def __call__(self, rows: slice | np.ndarray) -> np.ndarray:
        from sidelab.analysis._kernels import products

        known, addend, previous = self._operands(rows)
        flips = np.empty((len(known), self.modulus), np.uint8)
        if self.reduced:
            known, addend = known % self.modulus, addend % self.modulus
        if self.model is not None:
            products.reduced_lookups(known, addend, self.model.astype(np.uint8), flips)
        else:
            (products.reduced_flips if self.reduced else products.unreduced_flips)(
                known, addend, previous, flips
            )
        return flips
