"""The cost and the security of a target's variants, side by side. See docs/countermeasures.md."""

from sidelab.campaigns.compare.campaign import compare
from sidelab.campaigns.compare.result import CompareResult

__all__ = ["CompareResult", "compare"]
