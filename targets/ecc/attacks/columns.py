"""The accelerator's arithmetic on all traces at once.

A column holds one field element for each trace, or one for all, in Montgomery's form: traces × 32-bit words.
"""

# Callers of an intrinsic leave out its first parameter, which mypy cannot know.
# mypy: disable-error-code="call-arg, var-annotated"

from collections.abc import Iterable

import numpy as np
from numba import uint32, uint64

from sidelab._jit import compiled, popcount
from sidelab.gateware.curve.config import Config, bus_words
from sidelab.gateware.curve.fields import FiniteField

_WORD, _LOW = np.uint64(32), np.uint64(0xFFFF_FFFF)


class Columns:
    def __init__(self, field: FiniteField, config: Config) -> None:
        self.field, self.config = field, config
        self._modulus = np.array(bus_words(field.modulus, config.element_bits), np.uint64)
        self._factor = np.uint64(field.montgomery_factor(32))

    def of(self, values: Iterable[int]) -> np.ndarray:
        config = self.config
        rows = [bus_words(config.to_montgomery(self.field, value), config.element_bits) for value in values]
        return np.array(rows, np.uint32)

    def add(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a ^ b if self.field.binary else _sums(a, b, self._modulus, 1)

    def subtract(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a ^ b if self.field.binary else _sums(a, b, self._modulus, -1)

    def multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self.field.binary:
            return _carryless_products(a, b, self._modulus)
        return _products(a, b, self._modulus, self._factor)[0]

    def ones(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Traces × rows: the ones in the words of `b` and of the quotient that a multiplier holds.

        A binary field's modulus is too sparse for the quotient to matter.
        """
        ones = _weights(b, self.config.words)
        if self.field.binary:
            return ones
        return ones + _weights(_products(a, b, self._modulus, self._factor)[1], self.config.words)


@compiled()
def _weights(column: np.ndarray, rows: int) -> np.ndarray:
    ones, each = np.zeros((len(column), rows), np.uint16), column.shape[1] // rows
    for trace in range(len(column)):
        for row in range(rows):
            for word in range(row * each, (row + 1) * each):
                ones[trace, row] += popcount(uint32(column[trace, word]))
    return ones


@compiled()
def _sums(a: np.ndarray, b: np.ndarray, modulus: np.ndarray, sign: int) -> np.ndarray:
    """a + sign × b. A sum loses the modulus at once, so that either kind is mended by adding it."""
    words = len(modulus)
    sums = np.empty((max(len(a), len(b)), words), np.uint32)
    for trace in range(len(sums)):
        left, right, carry = min(trace, len(a) - 1), min(trace, len(b) - 1), 0
        for word in range(words):
            carry += a[left, word] + sign * b[right, word] - np.int64(modulus[word]) * (sign > 0)
            sums[trace, word], carry = uint32(carry), carry >> 32
        negative, carry = carry < 0, 0
        for word in range(words):
            carry += sums[trace, word] + np.int64(modulus[word]) * negative
            sums[trace, word], carry = uint32(carry), carry >> 32
    return sums


@compiled()
def _products(a: np.ndarray, b: np.ndarray, modulus: np.ndarray, factor: np.uint64) -> np.ndarray:
    """Montgomery's products, and their quotients."""
    words = len(modulus)
    found, total = np.empty((2, max(len(a), len(b)), words), np.uint32), np.empty(words + 1, np.uint64)
    for trace in range(found.shape[1]):
        left, right = min(trace, len(a) - 1), min(trace, len(b) - 1)
        total[:] = 0
        for row in range(words):
            held = uint64(b[right, row])
            product = total[0] + uint64(a[left, 0]) * held
            quotient = uint64(product * factor & _LOW)
            reduced = (product & _LOW) + modulus[0] * quotient
            for word in range(1, words):
                product = (product >> _WORD) + total[word] + uint64(a[left, word]) * held
                reduced = (reduced >> _WORD) + (product & _LOW) + modulus[word] * quotient
                total[word - 1] = reduced & _LOW
            top = total[words] + (product >> _WORD) + (reduced >> _WORD)
            total[words - 1], total[words], found[1, trace, row] = top & _LOW, top >> _WORD, quotient
        borrow = np.int64(0)
        for word in range(words):
            borrow += np.int64(total[word]) - np.int64(modulus[word])
            found[0, trace, word], borrow = uint32(borrow), borrow >> 32
        if borrow + np.int64(total[words]) < 0:
            for word in range(words):
                found[0, trace, word] = total[word]
    return found


@compiled()
def _carryless_products(a: np.ndarray, b: np.ndarray, modulus: np.ndarray) -> np.ndarray:
    """Montgomery's products, a bit at a time. The traces run innermost, where they fill vectors."""
    count, words = max(len(a), len(b)), len(modulus)
    left, right = np.empty((words, count), np.uint32), np.empty((words, count), np.uint32)
    left[:], right[:] = a.T, b.T
    total = np.zeros((words + 1, count), np.uint32)
    adds, reduces = np.empty(count, np.uint32), np.empty(count, np.uint32)
    for bit in range(32 * words):
        for trace in range(count):
            adds[trace] = -(np.int64(right[bit >> 5, trace]) >> (bit & 31) & 1)
            reduces[trace] = -((total[0, trace] ^ left[0, trace] & adds[trace]) & 1)
        for word in range(words):
            for trace in range(count):
                total[word, trace] ^= left[word, trace] & adds[trace] ^ uint32(modulus[word]) & reduces[trace]
        for word in range(words):
            for trace in range(count):
                total[word, trace] = uint32(total[word, trace] >> 1) | uint32(total[word + 1, trace] << 31)
    return np.ascontiguousarray(total[:words].T)
