"""The monic polynomial that `polymul` reduces by: its written forms, and products modulo it."""

import re
from collections import Counter
from itertools import combinations
from math import prod

import numpy as np

from sidelab.lab.errors import UsageError

#: No cyclotomic polynomial of a higher order has a degree that `polymul` takes.
_MAX_ORDER = 200_000
_TERM = r"([+-])(?:(\d{1,400})\*?)?x(?:\^(n|\d{1,9}))?|([+-])(\d{1,400})"


def cyclotomic(order: int) -> list[int]:
    """Its coefficients, least first: the product of (1 - x^(order/d))^μ(d), as a power series."""
    primes, rest = [], order
    for divisor in range(2, order + 1):
        if rest % divisor == 0:
            primes.append(divisor)
        while rest % divisor == 0:
            rest //= divisor
    series = np.zeros(order // prod(primes) * prod(p - 1 for p in primes) + 1, object)
    series[0] = 1 if primes else -1
    for count in range(len(primes) + 1):
        for step in (order // prod(chosen) for chosen in combinations(primes, count)):
            if count % 2 == 0:
                series[step:] = series[step:] - series[: max(0, len(series) - step)]
            else:
                for start in range(min(step, len(series))):
                    series[start::step] = np.cumsum(series[start::step])
    return series.tolist()


def parse_monic(written: str, degree: int) -> dict[int, int]:
    """The terms below x^degree, by power, of `cyclotomic:ORDER` or of a sum such as `x^n - 3x^2 + 1`."""
    text, terms = "".join(written.split()).lower(), Counter[int]()
    if match := re.fullmatch(r"cyclotomic:(\d{1,9})", text):
        if not 1 <= int(match[1]) <= _MAX_ORDER:
            raise UsageError(f"the order of a cyclotomic modulus must be from 1 to {_MAX_ORDER}")
        terms.update(dict(enumerate(cyclotomic(int(match[1])))))
    elif re.fullmatch(f"(?:{_TERM})+", text := text if text.startswith(("+", "-")) else f"+{text}"):
        for sign, factor, power, constant_sign, constant in re.findall(_TERM, text):
            if constant:
                terms[0] += int(constant_sign + constant)
            else:
                terms[degree if power == "n" else int(power or 1)] += int(sign + (factor or "1"))
    else:
        raise UsageError(f"modulus takes a sum such as x^n-3x^2+1, or cyclotomic:ORDER, not {written!r:.60}")
    nonzero = {power: factor for power, factor in sorted(terms.items()) if factor}
    top = max(nonzero, default=0)
    if nonzero.pop(top, 0) != 1:
        raise UsageError(f"the modulus {written:.60} is not monic: its leading coefficient must be 1")
    if top != degree:
        raise UsageError(
            f"the modulus {written:.60} has degree {top}, not {degree}; add `settings=` degree={top}"
        )
    return nonzero


def multiply(a: list[int], b: list[int], lower_terms: dict[int, int], q: int) -> list[int]:
    """a × b modulo q and the monic polynomial, by Kronecker's substitution."""
    degree = len(a)
    size = (degree * q * q).bit_length() // 8 + 1
    left, right = (int.from_bytes(b"".join(c.to_bytes(size, "little") for c in p), "little") for p in (a, b))
    data = (left * right).to_bytes(2 * degree * size, "little")
    sums = [int.from_bytes(data[start : start + size], "little") for start in range(0, len(data), size)]
    for shift in reversed(range(degree)):
        top = sums.pop() % q
        for power, factor in lower_terms.items():
            sums[shift + power] -= top * factor
    return [value % q for value in sums]
