"""The loops of `Product`. Every step is cut to 32 bits, so that the compiler fills whole vectors."""

from typing import Any

import numpy as np
from numba import njit, uint32
from numba.extending import intrinsic


@intrinsic
def _weight(typing_context: Any, value: Any) -> Any:
    return uint32(uint32), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@njit(cache=True, nogil=True)
def reduced_flips(
    known: np.ndarray,
    addend: np.ndarray,
    previous: np.ndarray,
    negative_from: int,
    mask: int,
    flips: np.ndarray,
) -> None:
    guesses = np.arange(flips.shape[1]).astype(np.uint32)
    modulus, limit, kept = uint32(len(guesses)), uint32(negative_from), uint32(mask)
    for trace in range(len(known)):
        factor, offset, before = uint32(known[trace]), uint32(addend[trace]), uint32(previous[trace])
        # Shoup's multiplication: the estimated quotient is at most one too small, so value < 2 × modulus.
        scaled = uint32((known[trace] << 16) // len(guesses))
        for index in range(len(guesses)):
            quotient = uint32(uint32(guesses[index] * scaled) >> uint32(16))
            value = uint32(guesses[index] * factor - quotient * modulus)
            value = uint32(min(value, uint32(value - modulus)) + offset)
            value = min(value, uint32(value - modulus))
            value = uint32(value - modulus) if value >= limit else value
            flips[trace, index] = _weight(uint32((value ^ before) & kept))


@njit(cache=True, nogil=True)
def unreduced_flips(
    known: np.ndarray,
    addend: np.ndarray,
    previous: np.ndarray,
    negative_from: int,
    mask: int,
    flips: np.ndarray,
) -> None:
    guesses = np.arange(flips.shape[1]).astype(np.uint32)
    guesses[negative_from:] -= uint32(len(guesses))
    for trace in range(len(known)):
        factor, offset, before = uint32(known[trace]), uint32(addend[trace]), uint32(previous[trace])
        for index in range(len(guesses)):
            flips[trace, index] = _weight(
                uint32(((guesses[index] * factor + offset) ^ before) & uint32(mask))
            )
