"""Fits a power model to measured traces of a known design, or checks one against them."""

from sidelab.campaigns.calibrate.campaign import calibrate

__all__ = ["calibrate"]
