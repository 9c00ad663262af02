"""The loops of `Product`. Every step is cut to 32 bits, so that the compiler fills whole vectors."""

# Callers of an intrinsic leave out its first parameter, which mypy cannot know.
# mypy: disable-error-code="call-arg, var-annotated"

from typing import Any

import numpy as np
from numba import uint32
from numba.extending import intrinsic

from sidelab._jit import compiled, popcount


@intrinsic
def _almost_reduced(typing_context: Any, hypothesis: Any, factor: Any, scaled: Any, modulus: Any) -> Any:
    """Shoup's product, below 2 × modulus, with scaled = factor × 2^16 // modulus."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        hypothesis, factor, scaled, modulus = arguments
        quotient = builder.lshr(builder.mul(hypothesis, scaled), hypothesis.type(16))
        return builder.sub(builder.mul(hypothesis, factor), builder.mul(quotient, modulus))

    return uint32(uint32, uint32, uint32, uint32), generate


@intrinsic
def _lowered(typing_context: Any, value: Any, modulus: Any) -> Any:
    """The residue of a value below 2 × modulus."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        reached = builder.icmp_unsigned(">=", arguments[0], arguments[1])
        return builder.select(reached, builder.sub(arguments[0], arguments[1]), arguments[0])

    return uint32(uint32, uint32), generate


@compiled()
def reduced_flips(known: np.ndarray, addend: np.ndarray, previous: np.ndarray, flips: np.ndarray) -> None:
    hypotheses = np.arange(flips.shape[1]).astype(np.uint32)
    modulus = uint32(len(hypotheses))
    for trace in range(len(known)):
        factor, offset, before = uint32(known[trace]), uint32(addend[trace]), uint32(previous[trace])
        scaled = uint32((known[trace] << 16) // len(hypotheses))
        for index in range(len(hypotheses)):
            value = _almost_reduced(hypotheses[index], factor, scaled, modulus)
            value = _lowered(uint32(_lowered(value, modulus) + offset), modulus)
            flips[trace, index] = popcount(uint32(value ^ before))


@compiled()
def reduced_lookups(known: np.ndarray, addend: np.ndarray, model: np.ndarray, found: np.ndarray) -> None:
    modulus = uint32(len(model))
    for trace in range(len(known)):
        factor, value = uint32(known[trace]), uint32(addend[trace])
        for index in range(len(model)):
            found[trace, index] = model[value]
            value = _lowered(uint32(value + factor), modulus)


@compiled()
def unreduced_flips(known: np.ndarray, addend: np.ndarray, previous: np.ndarray, flips: np.ndarray) -> None:
    hypotheses = np.arange(flips.shape[1]).astype(np.uint32)
    for trace in range(len(known)):
        factor, offset, before = uint32(known[trace]), uint32(addend[trace]), uint32(previous[trace])
        for index in range(len(hypotheses)):
            flips[trace, index] = popcount(uint32((hypotheses[index] * factor + offset) ^ before))
