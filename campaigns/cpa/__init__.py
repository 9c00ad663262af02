"""Correlation attacks on targets and on trace files."""
