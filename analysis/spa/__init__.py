"""Simple power analysis: from one trace to the bits of a scalar. Nothing here knows any device's timing."""
