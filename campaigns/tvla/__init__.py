"""Fixed-versus-random leakage tests."""

from sidelab.campaigns.tvla.campaign import tvla

__all__ = ["tvla"]
