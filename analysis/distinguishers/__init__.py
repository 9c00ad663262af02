"""Distinguishers: they score the key hypotheses of a subkey on traces that come as batches of arrays."""
