"""Scalar multiplication on the Jacobian of a genus-2 curve, by the curve accelerator."""

from sidelab.targets.hecc.target import HeccTarget

__all__ = ["HeccTarget"]
