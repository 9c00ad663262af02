"""A processor leaves out one instruction."""

from sidelab.lab.design import HARNESS, Design
from sidelab.lab.errors import UsageError
from sidelab.lab.faults.models.fault import FaultModel, FixedSite


def _instruction(design: Design) -> FixedSite:
    patterns = design.architecture.instruction
    if not patterns:
        raise UsageError(
            "the model skip needs a processor, and this design has none; [processor] describes one"
        )
    in_harness = any(name.startswith(HARNESS) for name in patterns)
    name = "the next instruction fetched" if in_harness else "the instruction in decode"
    return FixedSite(name, patterns, design.architecture.nop)


SKIP = FaultModel(
    "the instruction in decode becomes a NOP", clears=True, toggles=False, whole_word=True, site=_instruction
)
