"""How a target offers an attack, and the attacks that need no particular target."""

from sidelab.analysis.distinguishers.subkeys import Leak, Part, Ranking
from sidelab.targets.attacks.base import Attack
from sidelab.targets.attacks.correlation import CorrelationAttack, Evidence, Phases

__all__ = ["Attack", "CorrelationAttack", "Evidence", "Leak", "Part", "Phases", "Ranking"]
