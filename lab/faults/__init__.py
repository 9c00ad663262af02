"""Fault injection into a simulated design."""
