"""The experiments, their reports, and the command line."""
