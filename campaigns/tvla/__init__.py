"""Fixed-versus-random leakage tests."""

from sidelab.campaigns.tvla.campaign import finish, tvla

__all__ = ["finish", "tvla"]
