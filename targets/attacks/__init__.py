"""How a target offers an attack, and the attacks that need no particular target."""

from sidelab.targets.attacks.base import Attack
from sidelab.targets.attacks.correlation import CorrelationAttack, Evidence, Leak, Part, Phases, Ranking

__all__ = ["Attack", "CorrelationAttack", "Evidence", "Leak", "Part", "Phases", "Ranking"]
