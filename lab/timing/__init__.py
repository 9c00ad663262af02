"""Simulation with gate delays: glitches, several samples a cycle, and cycles that are cut short."""
