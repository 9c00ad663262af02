"""Euclidean addition chains, as firmware/ecc/chain.c finds them.

From the pair (1, 1), each bit d adds element d to the other one. Element 0 ends as k. Read backwards, that is
Euclid's algorithm by subtractions on k and some g, which is short for a g near k/φ.
"""

from math import isqrt


def longest_chain(scalar_bits: int) -> int:
    """Nearly half of all g give a chain within this length."""
    return 4 * max(scalar_bits, 16)


def inverse_golden_ratio(bits: int) -> int:
    return isqrt(5 << 2 * bits) - (1 << bits) >> 1


def find_chain(k: int, word_bits: int, limit: int) -> str:
    """The first within `limit`, from g = k/φ upwards, with 1/φ cut to `word_bits`."""
    g = k * inverse_golden_ratio(word_bits) >> word_bits
    while True:
        g += 1
        pair, bits = [k, g], ""
        while pair[0] != pair[1] and len(bits) < limit:
            kept = int(pair[0] > pair[1])
            pair[1 - kept] -= pair[kept]
            bits = f"{kept}{bits}"
        if pair == [1, 1]:
            return bits


def chain_scalar(bits: str) -> int:
    pair = [1, 1]
    for kept in map(int, bits):
        pair[1 - kept] += pair[kept]
    return pair[0]
