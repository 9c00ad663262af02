"""Attacks on the curve accelerator."""
