"""CKKS from its definition, on FLINT's polynomials. It shares no code with the package."""

from functools import cache
from hashlib import shake_256

from flint import fmpz_mod_poly_ctx, nmod_poly


@cache
def points(n, q):
    """The roots of X^n + 1, in the order of a transform."""
    roots = (pow(base, (q - 1) // (2 * n), q) for base in range(2, q))
    root = next(each for each in roots if pow(each, n, q) == q - 1)
    least = min(pow(root, odd, q) for odd in range(1, 2 * n, 2))
    return [pow(least, 2 * int(f"{i:0{n.bit_length() - 1}b}"[::-1], 2) + 1, q) for i in range(n)]


def values_of(coefficients, q):
    polynomial = fmpz_mod_poly_ctx(q)([int(value) for value in coefficients])
    return [int(value) for value in polynomial.multipoint_evaluate(points(len(coefficients), q))]


def multiply_add(a, b, c, q):
    """a b + c modulo X^n + 1 and q, on coefficients."""
    n = len(a)
    a, b, c = (nmod_poly([int(value) % q for value in each], q) for each in (a, b, c))
    result = (a * b + c) % nmod_poly([1, *[0] * (n - 1), 1], q)
    return [int(result[i]) for i in range(n)]


def _numbers(seed, number, n, size):
    stream = shake_256(seed + bytes([number])).digest(size * n)
    return [int.from_bytes(stream[size * i : size * (i + 1)], "little") for i in range(n)]


def samples(seed, n):
    """u, e0 and e1"""
    u = [3 * word // 2**32 - 1 for word in _numbers(seed, 0, n, 4)]
    e0, e1 = (
        [
            (bits % 2**21).bit_count() - (bits // 2**24 % 2**21).bit_count()
            for bits in _numbers(seed, number, n, 6)
        ]
        for number in (1, 2)
    )
    return u, e0, e1


def known_answers(n, moduli, rng):
    """The fields of one encryption and of the decryption of its ciphertext, whose output is `noisy`."""
    s, e, seed = rng.integers(-1, 2, n).tolist(), rng.integers(-8, 9, n).tolist(), rng.bytes(32)
    u, e0, e1 = samples(seed, n)
    fields = {name: [] for name in ("s", "p0", "p1", "c0", "c1", "m", "noisy")}
    for q in moduli:
        p1, m = rng.integers(q, size=(2, n)).tolist()
        p0 = multiply_add(p1, [-value for value in s], e, q)
        c0 = multiply_add(p0, u, [x + y for x, y in zip(m, e0, strict=True)], q)
        c1 = multiply_add(p1, u, e1, q)
        for name, coefficients in {"s": s, "p0": p0, "p1": p1, "c0": c0, "c1": c1}.items():
            fields[name] += values_of(coefficients, q)
        fields["m"] += m
        fields["noisy"] += multiply_add(c1, s, c0, q)
    return {**fields, "seed": seed}
