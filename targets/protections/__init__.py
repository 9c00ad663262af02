"""Countermeasures that serve every target."""
