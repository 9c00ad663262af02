"""First-order masked gadgets, and the NTT core that has them. See docs/masking.md."""
