"""Accelerators for homomorphic encryption: `ckks`, `ssa` and `polymul`."""
