"""Writing a design out for other tools."""

from sidelab.campaigns.build.campaign import build

__all__ = ["build"]
