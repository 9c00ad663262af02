"""Users' own designs: bare cores, C functions, programs and processors, in a `.toml` file or in Python."""

from sidelab.targets.own.core import CoreTarget
from sidelab.targets.own.function import FunctionTarget
from sidelab.targets.own.prebuilt import PrebuiltTarget
from sidelab.targets.own.processor import ProcessorTarget

__all__ = ["CoreTarget", "FunctionTarget", "PrebuiltTarget", "ProcessorTarget"]
