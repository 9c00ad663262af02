"""A stored bit is inverted once, or a gate's output for one cycle."""

from sidelab.lab.faults.models.fault import FaultModel

FLIP = FaultModel("a bit is inverted", clears=False, toggles=True)
