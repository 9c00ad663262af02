"""The fault models by name. Each is a module of this package."""

from sidelab.lab.faults.models import flip, force, skip, stuck, zero
from sidelab.lab.faults.models.fault import WORD_BITS, Fault, FaultModel, Storage

MODELS = {
    "flip": flip.FLIP,
    "set": force.SET,
    "reset": force.RESET,
    "stuck-0": stuck.AT_0,
    "stuck-1": stuck.AT_1,
    "zero": zero.ZERO,
    "skip": skip.SKIP,
}

__all__ = ["MODELS", "WORD_BITS", "Fault", "FaultModel", "Storage"]
