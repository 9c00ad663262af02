"""From the outcomes of faults to a key, and whether those outcomes depend on a secret."""
