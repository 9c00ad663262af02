"""Scalar multiplication on elliptic curves, by the curve accelerator."""
