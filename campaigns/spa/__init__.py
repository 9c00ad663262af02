"""Simple power analysis. See docs/spa.md."""

from sidelab.campaigns.spa.campaign import spa

__all__ = ["spa"]
