"""Compiled loops. Import one only where it is used: Numba is slow to load."""
