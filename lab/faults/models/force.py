"""A stored bit is given a level once, or a gate's output for one cycle."""

from sidelab.lab.faults.models.fault import FaultModel

SET = FaultModel("a bit becomes 1", clears=True, toggles=True)
RESET = FaultModel("a bit becomes 0", clears=True, toggles=False)
