"""The two groups of executions that a leakage test compares."""

from collections.abc import Callable
from dataclasses import dataclass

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


def contrasts_by_role(fields: tuple[Field, ...]) -> tuple[Contrast, ...]:
    """`secret` varies the secret inputs alone, `input` the public ones. Random ones are always fresh."""
    secret, public, random = (
        [field.name for field in fields if field.role is role]
        for role in (Role.SECRET, Role.PUBLIC, Role.RANDOM)
    )
    if not secret:
        # Key generation and encapsulation have no secret but their coins.
        secret = random

    def varying(name: str, varied: list[str], held: list[str]) -> Contrast:
        def inputs(rng: np.random.Generator, fixed: Values, group: int) -> Values:
            return {field: fixed[field] for field in (held + varied if group == FIXED else held)}

        same = f", with the same {', '.join(held)} in both groups" if held else ""
        return Contrast(name, f"fixed against random {', '.join(varied)}{same}", inputs, draws=False)

    candidates = ("secret", secret, public), ("input", public, secret)
    return tuple(varying(*candidate) for candidate in candidates if candidate[1])
