"""Fixed secrets that a uniform draw would seldom give, and that maskings are known to fail on.

A multiplicative mask leaves zero as it is, so it leaks where a byte of the key equals that of the plaintext.
"""

import numpy as np

from sidelab.targets.fields import Role, Values
from sidelab.targets.ranged_fields import Ranged
from sidelab.targets.target import Operation

_WORD = 4
#: A longer secret is never special as a whole: a design may rightly refuse a key of zeros.
_SHORT = 8


def special_secrets(operation: Operation, drawn: Values, turn: int, rng: np.random.Generator) -> Values:
    """The secrets, with about half of their words zero, all ones, or those of a public input, by `turn`."""
    if operation.complete:
        return {}
    publics = [f.encoding.pack(drawn[f.name]) for f in operation.inputs if f.role is Role.PUBLIC]
    patterns = [b"\0", *publics, b"\xff", *publics]
    pattern, special = np.frombuffer(patterns[turn % len(patterns)], np.uint8), {}
    for field in operation.inputs:
        if field.role is Role.SECRET and isinstance(field.encoding, Ranged):
            special[field.name] = field.encoding.with_extreme(drawn[field.name], turn, rng)
        elif field.role is Role.SECRET and (free := field.encoding.free_bits()):
            words = -(-len(free) // _WORD)
            chosen = np.repeat(rng.permutation(words) < (words + 1) // 2, _WORD)[: len(free)]
            uniform = np.frombuffer(field.encoding.pack(drawn[field.name]), np.uint8)
            mixed = np.where(chosen | (len(free) <= _SHORT), np.resize(pattern, len(free)), uniform)
            special[field.name] = field.encoding.unpack((mixed & np.frombuffer(free, np.uint8)).tobytes())
    return special
