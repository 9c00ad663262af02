"""A stored bit or a gate's output keeps a level until the execution ends."""

from sidelab.lab.faults.models.fault import FaultModel

AT_0 = FaultModel("a bit stays 0 to the end", clears=True, toggles=False, lasting=True)
AT_1 = FaultModel("a bit stays 1 to the end", clears=True, toggles=True, lasting=True)
