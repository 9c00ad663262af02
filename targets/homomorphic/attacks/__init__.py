"""Attacks on `ckks`, `ssa` and `polymul`."""
