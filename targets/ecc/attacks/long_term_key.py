"""What the attacks on a device's long-term scalar share: the victim, and how a guess is checked."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from sidelab.gateware.curve.rehearsal import Rehearsal
from sidelab.targets.ecc.curves import public_key
from sidelab.targets.fields import Values

if TYPE_CHECKING:
    from sidelab.targets.ecc.accelerated import AcceleratedTarget

#: The firmware starts the accelerator within this many cycles of the start of the loop's phase.
LATEST_START = 128


class ScalarAttack:
    operation = "mul"

    def __init__(self, target: "AcceleratedTarget") -> None:
        self.target, self.loop = target, target.scalar_loop()
        self.published = [field.name for field in target.operation().published]

    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        drawn = self.target.operation().draw(rng, given)
        return {name: drawn[name] for name in (self.loop.secret, *self.published)}

    def _timing(self) -> Rehearsal:
        """A rehearsal without values."""
        return Rehearsal(self.target.multiplication.listing, defaultdict(lambda: lambda a, b: None), {})

    def _matches(self, k: int, published: Iterable[int]) -> bool:
        return public_key(self.loop.group, k) == tuple(published)

    def _first_match(self, candidates: Iterable[int], published: list[int]) -> Values | None:
        """A blinded scalar counts modulo the order."""
        scalars = (candidate % self.loop.group.order for candidate in candidates)
        return next(({self.loop.secret: k} for k in scalars if self._matches(k, published)), None)
