"""Finds the registers, cycles and source lines whose activity depends on the secret."""

from sidelab.campaigns.locate.campaign import locate
from sidelab.campaigns.locate.result import LocateResult

__all__ = ["LocateResult", "locate"]
