"""Clock and voltage glitch sweeps."""

from sidelab.campaigns.glitch.campaign import glitch

__all__ = ["glitch"]
