"""The current that each instruction draws. See docs/instructions.md."""

from sidelab.campaigns.instructions.campaign import instructions
from sidelab.campaigns.instructions.result import InstructionsResult

__all__ = ["InstructionsResult", "instructions"]
