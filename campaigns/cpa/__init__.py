"""Correlation power analysis."""

from sidelab.campaigns.cpa.campaign import cpa, finish

__all__ = ["cpa", "finish"]
