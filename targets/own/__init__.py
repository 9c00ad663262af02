"""Users' own designs: bare cores and C functions, described in a `.toml` file or in Python."""

from sidelab.targets.own.core import CoreTarget
from sidelab.targets.own.function import FunctionTarget

__all__ = ["CoreTarget", "FunctionTarget"]
