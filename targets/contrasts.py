"""The two groups of executions that a leakage test compares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sidelab.targets.fields import Field, Role, Values

FIXED, RANDOM = 0, 1


@dataclass(frozen=True)
class Contrast:
    """Fixed against random. The operation draws the fixed inputs once, keeping any that a user gave."""

    name: str
    summary: str
    #: (generator, fixed inputs, group) → one execution's inputs. The operation draws those that are left out.
    inputs: Callable[[np.random.Generator, Values, int], Values]
    #: The window that is tested by default. None: the trigger window.
    phase: str | None = None
    #: False if `inputs` ignores its generator. It is then called once for each group, which is much faster.
    draws: bool = True


class Declassified(NamedTuple):
    """What the constant-time test takes as public in a built-in target, though it comes with the secret."""

    #: The bytes of secret inputs that are public, by field.
    parts: Mapping[str, slice] = {}
    #: Functions that branch on values which follow from the secret and are published.
    functions: tuple[str, ...] = ()
    #: By accelerator, the register to which a store makes it forget all that it was given.
    restarts: Mapping[str, int] = {}


def secret_inputs(fields: tuple[Field, ...]) -> list[str]:
    """Key generation and encapsulation have no secret but their coins."""
    secret, random = ([f.name for f in fields if f.role is role] for role in (Role.SECRET, Role.RANDOM))
    return secret or random


def contrasts_by_role(fields: tuple[Field, ...]) -> tuple[Contrast, ...]:
    """`secret` varies the secret inputs alone, `input` the public ones. Random ones are always fresh."""
    secret, public = secret_inputs(fields), [field.name for field in fields if field.role is Role.PUBLIC]

    def varying(name: str, varied: list[str], held: list[str]) -> Contrast:
        def inputs(rng: np.random.Generator, fixed: Values, group: int) -> Values:
            return {field: fixed[field] for field in (held + varied if group == FIXED else held)}

        same = f", with the same {', '.join(held)} in both groups" if held else ""
        return Contrast(name, f"fixed against random {', '.join(varied)}{same}", inputs, draws=False)

    candidates = ("secret", secret, public), ("input", public, secret)
    return tuple(varying(*candidate) for candidate in candidates if candidate[1])
