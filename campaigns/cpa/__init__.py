"""Correlation power analysis."""

from sidelab.campaigns.cpa.campaign import cpa

__all__ = ["cpa"]
