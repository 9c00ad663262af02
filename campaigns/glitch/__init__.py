"""Clock and voltage glitch sweeps."""

from sidelab.campaigns.glitch.campaign import finish, glitch

__all__ = ["finish", "glitch"]
