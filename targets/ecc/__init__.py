"""Scalar multiplication on elliptic curves, by the curve accelerator."""

from sidelab.targets.ecc.target import EccTarget

__all__ = ["EccTarget"]
