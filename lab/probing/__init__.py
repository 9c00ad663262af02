"""The robust probing model: what probes see, and proofs that this hides the secret."""
