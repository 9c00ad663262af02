"""Simple power analysis. See docs/spa.md."""

from sidelab.campaigns.spa.campaign import finish, spa

__all__ = ["finish", "spa"]
