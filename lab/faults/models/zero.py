"""A whole word is cleared, as by a glitch on its load."""

from sidelab.lab.faults.models.fault import FaultModel

ZERO = FaultModel("a word of up to 32 bits becomes 0", clears=True, toggles=False, whole_word=True)
