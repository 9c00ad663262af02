"""The parts of the `glitch` campaign."""
