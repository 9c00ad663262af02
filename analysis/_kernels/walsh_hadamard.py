"""CPA for tables of the form model[known ^ hypothesis], by the Walsh-Hadamard transform.

It takes 2 × 8 additions for each of 256 hypotheses where a matrix product takes 256 multiplications. A few
samples are transformed at a time, as vectors, so that their 256 rows stay in the first-level cache.
"""

# Callers of an intrinsic leave out its first parameter, which mypy cannot know.
# mypy: disable-error-code="call-arg, var-annotated"

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from sidelab._jit import compiled
from sidelab.analysis._kernels import BLOCK
from sidelab.analysis._kernels.vectors import DOUBLE, Code

_ROWS, _RADIX, _WIDTH = 256, 16, 8
_MAGNITUDE, _ONE = (1 << 63) - 1, 0x3FF << 52


def _transformed(builder: Any, rows: list[Any]) -> list[Any]:
    if len(rows) == 1:
        return rows
    half = len(rows) // 2
    pairs = list(zip(_transformed(builder, rows[:half]), _transformed(builder, rows[half:]), strict=True))
    return [operation(*pair) for operation in (builder.fadd, builder.fsub) for pair in pairs]


@intrinsic
def _step_in(
    typing_context: Any, sums: Any, left: Any, by_row: Any, by_sample: Any, work: Any, top: Any
) -> Any:
    """Centres 16 neighbouring rows of sums, and transforms them into `work`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Code(context, builder, signature, arguments)
        source, column, counts, samples, target, first = code.values
        centre, remainder = (
            code.load(code.at(code.at(samples, column), k * BLOCK), DOUBLE, _WIDTH) for k in (0, 1)
        )
        source, counts, rows = code.at(code.at(source, first, BLOCK), column), code.at(counts, first), []
        for row in range(_RADIX):
            count = code.spread(builder.load(code.at(counts, row)), _WIDTH)
            centred = builder.fsub(
                code.load(code.at(source, row * BLOCK), DOUBLE, _WIDTH), builder.fmul(count, centre)
            )
            rows.append(builder.fsub(centred, builder.fmul(count, remainder)))
        for row, values in enumerate(_transformed(builder, rows)):
            code.store(values, code.at(code.at(target, first, _WIDTH), row * _WIDTH))

    return types.void(sums, types.intp, by_row, by_sample, work, types.intp), generate


@intrinsic
def _step_across(typing_context: Any, spectrum: Any, work: Any, top: Any) -> Any:
    """Ends the transform of every 16th row, multiplies by the spectrum, and begins the way back."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Code(context, builder, signature, arguments)
        factors, target, first = code.values
        places = [code.at(code.at(target, first, _WIDTH), row * _RADIX * _WIDTH) for row in range(_RADIX)]
        rows = _transformed(builder, [code.load(place, DOUBLE, _WIDTH) for place in places])
        for row in range(_RADIX):
            factor = builder.load(code.at(code.at(factors, first), row * _RADIX))
            rows[row] = builder.fmul(rows[row], code.spread(factor, _WIDTH))
        for place, values in zip(places, _transformed(builder, rows), strict=True):
            code.store(values, place)

    return types.void(spectrum, work, types.intp), generate


@intrinsic
def _step_out(
    typing_context: Any, work: Any, top: Any, by_row: Any, scale: Any, left: Any, found: Any
) -> Any:
    """Ends the way back for 16 neighbouring rows, and scales them into the columns of `found` from `left`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Code(context, builder, signature, arguments)
        source, first, factors, scales, column, target = code.values
        source, target = code.at(source, first, _WIDTH), code.at(code.at(target, first, BLOCK), column)
        by_sample = code.load(code.at(scales, column), DOUBLE, _WIDTH)
        rows = [code.load(code.at(source, row * _WIDTH), DOUBLE, _WIDTH) for row in range(_RADIX)]
        for row, values in enumerate(_transformed(builder, rows)):
            factor = code.spread(builder.load(code.at(code.at(factors, first), row)), _WIDTH)
            code.store(builder.fmul(builder.fmul(values, factor), by_sample), code.at(target, row * BLOCK))

    return types.void(work, types.intp, by_row, scale, types.intp, found), generate


@compiled(error_model="numpy")
def correlate(
    sums: np.ndarray,
    first_row: int,
    by_row: np.ndarray,
    by_sample: np.ndarray,
    samples: int,
    scratch: np.ndarray,
    correlation: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """Fills `correlation`, or if that has no rows, `peaks` with each hypothesis's height and place.

    `by_row` is (count, the model's spectrum, a hypothesis's scale), and `by_sample` for each block (centre,
    mean - centre, scale). `scratch` has two blocks of 256 rows, and `peaks` starts as 0.
    """
    work, found = scratch[0], scratch[1]
    for block in range(len(sums)):
        own, width = by_sample[block], min(BLOCK, samples - block * BLOCK)
        for left in range(0, width, _WIDTH):
            for top in range(0, _ROWS, _RADIX):
                _step_in(sums[block, first_row:], left, by_row[0], own, work, top)
            for top in range(_RADIX):
                _step_across(by_row[1], work, top)
            for top in range(0, _ROWS, _RADIX):
                _step_out(work, top, by_row[2], own[2], left, found)
        for row in range(len(correlation)):
            line = correlation[row, block * BLOCK :]
            for i in range(width):
                line[i] = min(max(found[row, i], -1.0), 1.0)
        for row in range(0 if len(correlation) else _ROWS):
            # Floats without a sign are ordered as their bits are, and a maximum of integers is vectorised.
            highest: Any = 0
            for i in range(width):
                highest = max(highest, np.float64(found[row, i]).view(np.int64) & _MAGNITUDE)
            if min(np.int64(highest).view(np.float64), 1.0) > abs(peaks[0, row]):
                for i in range(width):
                    if np.float64(found[row, i]).view(np.int64) & _MAGNITUDE >= min(highest, _ONE):
                        peaks[0, row], peaks[1, row] = min(max(found[row, i], -1.0), 1.0), block * BLOCK + i
                        break
