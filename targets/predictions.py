"""The leakage models of `analysis.models`, for those who write a target's attack."""

from sidelab.analysis.models import HammingDistance, HammingWeight, Lookup, Product, hamming_weight

__all__ = ["HammingDistance", "HammingWeight", "Lookup", "Product", "hamming_weight"]
